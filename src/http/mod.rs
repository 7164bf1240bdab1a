//! Requests, retries and the cache of verified downloads. sifready itself reaches the network only through here.

pub mod cache;
pub mod download;
pub mod file_download;
pub mod login;
pub mod partial_blob;
mod proxy;
pub mod retry;
pub mod settings;
pub mod tls;
pub mod transport;
pub mod url_download;

//! Pulls an image from a registry into the cache. The only code that uses the network.

mod auth_file;
pub mod cache;
mod challenge;
mod client;
mod credentials;
mod download;
mod endpoint;
mod fetcher;
pub mod file_download;
mod intake;
mod mirrors;
mod pacing;
mod proxy;
mod pull;
mod reference;
mod retry;
pub mod settings;
pub mod tls;
mod transport;

pub use pull::{open, resolve};

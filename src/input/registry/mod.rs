//! Pulls an image from a registry into the cache.

mod auth_file;
mod challenge;
mod client;
mod credentials;
mod endpoint;
mod fetcher;
mod mirrors;
mod pacing;
mod pull;
mod reference;

pub use pull::{fetch_sif, open, resolve};

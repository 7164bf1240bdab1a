//! An image's documents: manifest, config, Env and platform. Nothing here reads a file.

pub mod config;
pub mod digest;
pub mod env;
pub mod manifest;
pub mod platform;

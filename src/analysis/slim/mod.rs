//! What makes an image large, and what `--slim` can leave out of it.

mod caches;
pub mod kept_gpus;
mod links;
pub mod other_gpus;
pub mod plan;
pub mod size;
mod table;

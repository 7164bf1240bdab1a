//! What every part uses: errors, limits, text, byte ranges and threads. Nothing here knows about images.

pub mod blob;
mod deserialize;
pub mod error;
pub mod globs;
pub mod limits;
pub mod process_limits;
pub mod resources;
pub mod text;
pub mod version;

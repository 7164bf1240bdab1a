//! What every part uses: errors, limits, text, byte ranges and threads. Nothing here knows about images.

pub mod blob;
pub mod bytes;
pub mod child;
pub mod cleanup;
mod deserialize;
pub mod error;
pub mod globs;
pub mod in_progress;
pub mod limits;
pub mod parallel;
pub mod process_limits;
pub mod progress;
pub mod resources;
pub mod stash;
pub mod table;
pub mod text;
pub mod version;
pub mod workers;

//! What pip reads and writes: its arguments, requirements files, lock files, and the records of an install.

pub mod arguments;
pub mod compatibility;
pub mod configuration;
pub mod entry_points;
pub mod pylock;
pub mod record;
pub mod requirement;
pub mod requirements_file;

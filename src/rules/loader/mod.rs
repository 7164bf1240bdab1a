//! What the dynamic loader will not find.

pub mod missing_library;
pub mod missing_version;

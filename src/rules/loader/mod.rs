//! What the dynamic loader will not find.

mod causes;
pub mod missing_library;
pub mod missing_version;

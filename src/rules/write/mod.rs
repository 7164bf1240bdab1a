//! A read-only image, and the host's home folder.

pub mod at_start;
pub mod cache;
pub mod home_leak;

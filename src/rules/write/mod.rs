//! A read-only image, and what the host lets in: its home folder and its variables.

pub mod at_start;
pub mod cache;
pub mod home_leak;
pub mod host_variables;

//! A read-only image, and what the host lets in: its home folder, variables and shell functions.

pub mod at_start;
pub mod by_tool;
pub mod cache;
pub mod home_leak;
pub mod host_functions;
pub mod host_variables;

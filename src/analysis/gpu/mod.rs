//! The image's GPU software.

pub mod host_libraries;
pub mod software;
pub mod toolkit;

//! The image's GPU software.

pub mod carriers;
pub mod frameworks;
pub mod host_libraries;
mod in_place;
pub mod side_files;
pub mod software;
pub mod toolkit;

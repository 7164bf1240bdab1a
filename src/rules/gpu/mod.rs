//! GPU code, drivers, and the libraries that the host brings.

pub mod driver_hidden;
pub mod driver_window;
pub mod host_libraries;
pub mod no_code;
mod other_vendor;
pub mod slimmed;

//! GPU code, drivers, and the libraries that the host brings.

pub mod cpu_only;
pub mod driver_hidden;
pub mod driver_window;
pub mod host_libraries;
pub mod no_code;
mod other_vendor;
pub mod ptx;
pub mod slimmed;
pub mod triton_libcuda;

//! ELF files, as far as the dynamic loader and a GPU read them.

mod bytes;
mod dynamic;
pub mod error;
pub mod fatbin;
pub mod file;
pub mod gpu_code;
pub mod numpy_api;
mod offload_bundle;
pub mod parse;
mod segments;
mod symbols;
mod versions;
pub mod window;

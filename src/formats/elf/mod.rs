//! ELF files, as far as the dynamic loader and a GPU read them.

pub mod banner;
mod bytes;
mod dynamic;
pub mod error;
pub mod fatbin;
pub mod file;
pub mod gpu_code;
mod hash_table;
pub mod instructions;
pub mod jemalloc;
pub mod linkage;
pub mod notes;
pub mod numpy_api;
mod offload_bundle;
pub mod parse;
mod relocations;
mod seam;
mod segments;
mod symbols;
mod versions;
pub mod window;
mod x86;

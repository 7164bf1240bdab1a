//! The cluster that an image is meant for: its hardware, runtime, advice and policy.

pub mod built_in;
pub mod cpu;
pub mod driver;
pub mod gpu;
pub mod load;
pub mod mpi;
pub mod page_size;
mod policy;
pub mod probe;
mod profile;
pub mod runtime;
pub mod site;
mod toml_reader;
pub mod vendor;

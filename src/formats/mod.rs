//! Bytes to values and back. A format that is both read and written has one layout for both.

pub mod block_index;
pub mod bytecode;
pub mod compression;
pub mod conda_file;
pub mod definition;
pub mod elf;
pub mod entry;
pub mod java;
pub mod kpack;
pub mod libc;
pub mod loader_cache;
pub mod oci;
pub mod package_file;
pub mod perl;
pub mod pip;
pub mod python;
pub mod shell;
pub mod sif;
pub mod squashfs;
pub mod tar;
pub mod wheel;
pub mod wheel_tag;

//! ELF files, as far as the dynamic loader and a GPU read them.

pub mod gpu_code;
pub mod parse;
pub mod window;

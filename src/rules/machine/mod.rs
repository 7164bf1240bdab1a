//! The processor and the kernel of the compute nodes.

pub mod instructions;
pub mod isa_level;
pub mod kernel;
pub mod page_size;

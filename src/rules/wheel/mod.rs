//! Binary packages against the C library, processor and Python that they meet.

pub mod false_tag;
pub mod host_glibc;
pub mod needs_newer_libc;
pub mod python_abi;
mod wording;
pub mod wrong_architecture;
pub mod wrong_libc;

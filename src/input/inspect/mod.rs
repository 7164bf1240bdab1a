//! Turns the bytes of a file into the few facts that rules need, as the bytes stream past.

pub mod blocks;
mod elf;
pub mod facts;
pub mod inspector;
pub mod interest;
pub mod wheel;

//! The image as a whole.

pub mod architecture;
pub mod dead_weight;

//! The image as a whole.

pub mod architecture;

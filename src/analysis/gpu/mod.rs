//! The image's GPU software.

pub mod software;

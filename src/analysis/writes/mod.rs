//! What will try to write into the image.

pub mod commands;
pub mod startup;
pub mod table;

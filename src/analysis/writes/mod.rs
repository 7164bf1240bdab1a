//! What will try to write into the image.

pub mod commands;
mod environments;
pub mod startup;
pub mod table;
pub mod tool_write;
pub mod tools;

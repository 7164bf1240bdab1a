//! What will try to write into the image.

pub mod place;
pub mod startup;
pub mod table;

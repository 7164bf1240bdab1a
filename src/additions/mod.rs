//! Puts the user's own files and packages into an image, as further layers that every rule then sees.

mod copy;
mod layer;
mod listing;
pub mod plan;
pub mod request;
pub mod sparing;
mod workbench;

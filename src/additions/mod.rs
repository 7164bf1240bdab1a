//! Puts the user's own files and packages into an image, as further layers that every rule then sees.

pub mod bytecode;
mod conda;
mod copy;
pub mod definition;
pub mod last_step;
mod layer;
mod listing;
mod locks;
mod packages;
pub mod plan;
mod python;
pub mod request;
pub mod sparing;
pub mod system;
pub mod transaction;

pub use python::releases::{Pick, Releases};
pub use python::request::{Renewal, Wanted};

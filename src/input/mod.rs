//! Where an image's bytes come from, and the one pass over them.

pub mod inspect;
pub mod layer;
mod looks;
pub mod name;
pub mod oci;
pub mod open;
pub mod recipe;
pub mod registry;
mod saved;
pub mod scan;
pub mod search;
pub mod select;
mod sif;
pub mod source;
pub mod stamp;
mod store;

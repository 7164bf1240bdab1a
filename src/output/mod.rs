//! Writers for an image, and the formats of a report. They change nothing in what they are given.

pub mod archive;
pub mod atomic;
pub mod definition;
pub mod hidden_name;
pub mod place;
pub mod report;
pub mod request;
pub mod sif;
mod squashfs;

//! The merged file system, as metadata only: names point into a table of inodes.
//!
//! Paths here are paths inside the image. Nothing in this module touches the disk.

mod edit;
mod merge;
mod resolve;
pub mod tree;
pub mod whiteout;

//! Writes a SquashFS 4. File data comes first and names last, so the tree need not be known while data is written.

mod appender;
mod codec;
pub mod destination;
mod directory;
mod ids;
pub mod location;
mod metadata;
pub mod packer;
mod pool;
pub mod tables;
mod tree;
pub mod xattrs;

//! Writes a SquashFS 4. File data comes first and names last, so the tree need not be known while data is written.

mod appender;
pub mod codec;
pub mod destination;
mod directory;
mod flusher;
mod ids;
pub mod location;
mod metadata;
pub mod old_blocks;
pub mod packer;
pub mod pool;
mod sweep;
pub mod tables;
mod tree;
pub mod xattrs;

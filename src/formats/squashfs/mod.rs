//! SquashFS 4: its layout, and a reader. The crates that read it drop xattrs and hard links, which a SIF must keep.

pub mod block;
pub mod decompress;
mod file;
mod inode;
pub mod layout;
mod read_ahead;
mod volume;
pub mod walk;
pub mod xattrs;

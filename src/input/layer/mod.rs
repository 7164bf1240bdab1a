//! Walks one layer as a stream of entries, whether it is a tar, a SquashFS or a folder.

mod entry_limits;
mod folder;
mod read_ahead;
mod verified_tar;

use std::io::Read;
use std::path::PathBuf;

use crate::common::blob::Blob;
use crate::common::error::Result;
use crate::common::resources::Resources;
use crate::formats::entry::{Entry, Visit};
use crate::formats::oci::digest::Digest;
use crate::formats::squashfs::block::CurrentBlock;
use crate::formats::squashfs::walk::walk_squashfs;
use entry_limits::EntryLimits;
use verified_tar::StatedDigests;
pub use verified_tar::{Verified, sniff_compression};

/// Where a layer's entries are, and in which format.
#[derive(Clone, Debug)]
pub enum Storage {
    /// A tar, plain or compressed.
    Tar(Blob),
    SquashFs(Blob),
    Folder(PathBuf),
}

/// One set of entries to merge into the root file system. A SIF or sandbox is an image with a single layer.
#[derive(Clone, Debug)]
pub struct Layer {
    pub content: Storage,
    /// What the stored bytes must hash to.
    pub digest: Option<Digest>,
    /// What the decompressed tar must hash to.
    pub diff_id: Option<Digest>,
    /// An earlier conversion found that bytes with this digest have this diff id, so only the digest is checked.
    pub is_diff_id_known: bool,
    /// The media type that the manifest states.
    pub media_type: Option<String>,
    pub dialect: Dialect,
}

/// Which names in a layer are instructions rather than files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// No name is: a SIF, sandbox or flat tar is a whole file system.
    Literal,
    /// Whiteouts, which begin with `.wh.`.
    Oci,
    /// Whiteouts, and eStargz's table of contents.
    Estargz,
}

impl Layer {
    /// Makes a layer that is a whole file system, with no whiteouts and no digest to check.
    pub fn literal(content: Storage) -> Self {
        Self {
            content,
            digest: None,
            diff_id: None,
            is_diff_id_known: false,
            media_type: None,
            dialect: Dialect::Literal,
        }
    }

    pub fn has_digest(&self) -> bool {
        self.digest.is_some() || self.diff_id.is_some()
    }

    /// Whether it comes from a registry, and so may still be arriving.
    pub fn is_downloaded(&self) -> bool {
        matches!(&self.content, Storage::Tar(blob) if blob.is_checked_on_arrival())
    }

    pub fn stored_size(&self) -> u64 {
        match &self.content {
            Storage::Tar(blob) | Storage::SquashFs(blob) => blob.size,
            Storage::Folder(_) => 0,
        }
    }

    /// Visits each entry, in the same order on every walk.
    /// A tar's digests are checked at its end, and returned; other layers return `None`.
    pub fn walk(&self, resources: &Resources, visit: &mut Visit) -> Result<Option<Verified>> {
        self.walk_showing_blocks(resources, &CurrentBlock::default(), visit)
    }

    /// Walks the layer as `walk` does.
    /// While a file of a SquashFS is read, `current` holds the block that its last bytes came from.
    pub fn walk_showing_blocks(
        &self,
        resources: &Resources,
        current: &CurrentBlock,
        visit: &mut Visit,
    ) -> Result<Option<Verified>> {
        let mut limits = EntryLimits::default();
        let mut visit_within_limits = |entry: Entry, body: &mut dyn Read| {
            limits.admit(&entry)?;
            visit(entry, body)
        };
        match &self.content {
            Storage::Tar(blob) => {
                let stated = StatedDigests {
                    digest: self.digest.as_ref(),
                    diff_id: self.diff_id.as_ref(),
                    is_diff_id_known: self.is_diff_id_known,
                };
                verified_tar::walk(blob, stated, resources, &mut visit_within_limits).map(Some)
            }
            Storage::SquashFs(blob) => {
                walk_squashfs(blob, resources, current, &mut visit_within_limits)?;
                Ok(None)
            }
            Storage::Folder(root) => {
                folder::walk(root, &mut visit_within_limits)?;
                Ok(None)
            }
        }
    }
}

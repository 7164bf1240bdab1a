//! Finds the compressed blocks of earlier SIFs, and lists this one's for a later conversion.

use std::path::Path;
use std::sync::Arc;

use zerocopy::IntoBytes;

use crate::common::blob::Blob;
use crate::common::error::ResultExt;
use crate::common::progress::Progress;
use crate::formats::block_index;
use crate::formats::sif::{self, Relations, SifObject};
use crate::input::source::Source;
use crate::model::output::SifCompression;
use crate::output::squashfs::codec::compressor_name;
use crate::output::squashfs::location::DataLayout;
use crate::output::squashfs::old_blocks::OldBlocks;
use crate::output::squashfs::pool::EarlierSifs;

/// A SIF that cannot be reused costs only time, and a warning.
pub fn earlier_sifs(
    source: &Source,
    reused: Option<&Path>,
    compression: SifCompression,
    progress: &Progress,
) -> EarlierSifs {
    let mut earlier = EarlierSifs::default();
    if let Source::Built(built) = source
        && let Some(file) = &built.sif
    {
        earlier.input = OldBlocks::open(file, compression).ok().map(Arc::new);
    }
    if let Some(path) = reused {
        let opened = Blob::open(path)
            .and_then(|file| OldBlocks::open(&file, compression).with_context(|| path.display()));
        match opened {
            Ok(old) => earlier.reused = Some(Arc::new(old)),
            Err(error) => progress.warn(&format!("going on without --reuse: {error}")),
        }
    }
    earlier
}

pub fn index_object(data: &DataLayout, compression: SifCompression) -> SifObject {
    let header = block_index::header(&compressor_name(compression));
    SifObject {
        kind: sif::GENERIC,
        name: block_index::OBJECT_NAME.into(),
        extra: Vec::new(),
        relations: Relations::default(),
        data: Blob::of_bytes([&header, data.block_index().as_bytes()].concat()),
    }
}

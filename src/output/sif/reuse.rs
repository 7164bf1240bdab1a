//! Finds the compressed blocks of earlier SIFs, and lists this one's for a later conversion.

use std::path::Path;
use std::sync::Arc;

use crate::common::blob::Blob;
use crate::common::error::{Error, ResultExt};
use crate::common::progress::Progress;
use crate::formats::block_index::{self, LayerMark, layer_mark};
use crate::formats::compression::Compression;
use crate::formats::sif::{self, Relations, SifObject};
use crate::image::Image;
use crate::input::source::Source;
use crate::model::output::SifCompression;
use crate::output::request::OutputRequest;
use crate::output::squashfs::codec::compressor_name;
use crate::output::squashfs::location::DataLayout;
use crate::output::squashfs::old_blocks::OldBlocks;
use crate::output::squashfs::pool::EarlierSifs;

/// Opens the block indexes of the input, and of the `--reuse` SIF or else of the one that the output replaces.
/// A `--reuse` SIF that cannot be used gives a warning, and costs only time.
pub fn earlier_sifs(source: &Source, request: OutputRequest, progress: &Progress) -> EarlierSifs {
    let compression = request.compression;
    let open = |path: &Path| {
        let file = Blob::open(path)?;
        OldBlocks::open(&file, compression)
            .map(Arc::new)
            .with_context(|| path.display())
    };
    let mut earlier = EarlierSifs::default();
    if let Source::Built(built) = source
        && let Some(file) = &built.file
    {
        earlier.input = OldBlocks::open(file, compression).ok().map(Arc::new);
    }
    if let Some(path) = request.reuse {
        let warn = |error: &Error| progress.warn(&format!("going on without --reuse: {error}"));
        earlier.reused = open(path).inspect_err(warn).ok();
    } else if request.path.is_file() && !request.replaces_its_input {
        earlier.reused = open(request.path).ok();
    }
    earlier
}

/// Marks the layers that the reused SIF was made from, so that their tars are not hashed again.
/// Their stored bytes are still checked, so a false mark can hide a config's wrong diff id but can change no file.
pub fn mark_known_layers(source: &mut Source, earlier: &EarlierSifs) {
    if let Some(old) = &earlier.reused
        && let Source::Layered(image) = source
    {
        for layer in image.layers.iter_mut().flatten() {
            if let (Some(digest), Some(diff_id)) = (&layer.digest, &layer.diff_id) {
                layer.is_diff_id_known = old.layer_marks.contains(&layer_mark(digest, diff_id));
            }
        }
    }
}

/// Returns a mark for each compressed layer that a manifest lists. An edited SIF keeps its own marks.
fn layer_marks(image: &Image, earlier: &EarlierSifs) -> Vec<LayerMark> {
    if let Some(input) = &earlier.input {
        return input.layer_marks.clone();
    }
    let mut marks = Vec::new();
    for (layer, verified) in image.source.layers().iter().zip(&image.verified) {
        if layer.media_type.is_some() && verified.compression != Compression::None {
            marks.push(layer_mark(&verified.digest, &verified.diff_id));
        }
    }
    marks
}

/// Makes the SIF object that lists this conversion's blocks and layer marks.
pub fn index_object(
    image: &Image,
    earlier: &EarlierSifs,
    data: &DataLayout,
    compression: SifCompression,
) -> SifObject {
    let marks = layer_marks(image, earlier);
    let bytes = block_index::encode(&compressor_name(compression), &marks, &data.block_index());
    SifObject {
        kind: sif::GENERIC,
        name: block_index::OBJECT_NAME.into(),
        extra: Vec::new(),
        relations: Relations::default(),
        data: Blob::of_bytes(bytes),
    }
}

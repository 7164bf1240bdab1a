//! Writes a SIF: the SquashFS is streamed to its place first, and the header and metadata follow.

mod container;
mod contents;
mod metadata;
mod reuse;

use std::path::Path;

use container::{DESCRIPTOR_COUNT, PARTITION_OFFSET, write_container};
use contents::SifContents;

use super::atomic::Partial;
use super::request::{OutputRequest, Staged};
use super::squashfs::destination::Destination;
use super::squashfs::pool::EarlierSifs;
use super::squashfs::tables::write_tables;
use super::squashfs::xattrs::unsupported_xattrs;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::resources::Resources;
use crate::common::text::count;
use crate::formats::sif::{self, Relations, SifObject};
use crate::image::Image;
use crate::input::layer::Dialect;
use crate::input::scan::Sink;
use crate::input::source::Source;
use crate::model::output::SifCompression;

/// A SIF that is being written. It is made before the scan, so that files are compressed as their layers pass.
pub struct SifWriter {
    // Declared before `partial`, so that its threads stop before the file is removed.
    contents: SifContents,
    partial: Partial,
    earlier: EarlierSifs,
}

impl SifWriter {
    pub fn new(request: OutputRequest, source: &mut Source, resources: &Resources) -> Result<Self> {
        let earlier = reuse::earlier_sifs(source, request, &resources.progress);
        reuse::mark_known_layers(source, &earlier);
        let partial = Partial::file(request.path, 0o777, request.inputs)?;
        let destination = Destination {
            file: partial.file.try_clone()?.into(),
            offset: PARTITION_OFFSET,
            compression: request.compression,
            error_context: partial.cannot_write(),
        };
        Ok(Self {
            contents: SifContents::new(destination, &earlier, resources.jobs)?,
            partial,
            earlier,
        })
    }

    /// Returns the sink that the scan gives the files' contents to.
    pub fn sink(&mut self) -> &mut dyn Sink {
        &mut self.contents
    }

    /// Names the files that will probably be removed, so that they are not compressed.
    /// One that stays after all is read again.
    pub fn expect_to_lose(&mut self, will_go: impl Fn(&Path) -> bool + 'static) {
        self.contents.will_probably_go = Box::new(will_go);
    }

    /// Returns the error that stopped the writing, if any.
    pub fn failure(&mut self) -> Option<Error> {
        self.contents.failure()
    }

    /// Completes the SquashFS, and writes the SIF's objects and header around it.
    fn write(
        self,
        image: &Image,
        mut objects: Vec<SifObject>,
        resources: &Resources,
    ) -> Result<Staged> {
        resources.progress.begin_stage("writing the SIF", 0);
        let time = creation_time(image);
        let destination = self.contents.destination().clone();
        let (data, locations) = self.contents.complete(image, resources)?;
        let file_system = write_tables(&destination, &image.rootfs, &data, &locations, time)?;
        // The partition takes a descriptor too.
        if objects.len() + 1 < DESCRIPTOR_COUNT {
            objects.push(reuse::index_object(
                image,
                &self.earlier,
                &data,
                destination.compression,
            ));
        }
        let root_relations = match &image.source {
            Source::Built(built) => built.root_relations,
            _ => Relations::default(),
        };
        let architecture = image.architecture();
        write_container(
            &self.partial.file,
            architecture,
            &file_system,
            root_relations,
            &objects,
            time.into(),
        )
        .with_context(|| self.partial.cannot_write())?;

        let mut details = Vec::new();
        let blocks = data.block_counts();
        if blocks.copied > 0 || self.earlier.reused.is_some() {
            details.push(format!(
                "copied {} of its {}",
                blocks.copied,
                count(blocks.compressed, "compressed block")
            ));
        }
        Ok(Staged {
            files: vec![self.partial],
            notes: Vec::new(),
            details,
        })
    }
}

/// Completes the SIF, and returns it staged with its notes.
/// Without a writer, as in a dry run, only the notes are returned.
pub fn finish(
    writer: Option<SifWriter>,
    request: OutputRequest,
    image: &Image,
    resources: &Resources,
) -> Result<Staged> {
    let objects = metadata::objects(image);
    // The partition takes a descriptor too.
    if objects.len() >= DESCRIPTOR_COUNT {
        bail!("the SIF has more than the {DESCRIPTOR_COUNT} objects that can be written");
    }
    let mut staged = match writer {
        Some(writer) => writer.write(image, objects, resources)?,
        None => Staged::default(),
    };
    staged.notes.extend(notes(image, request.compression));
    Ok(staged)
}

/// Returns the image's own creation time, so that the same input gives the same bytes.
/// Returns 0 if there is none, or SquashFS cannot hold it.
fn creation_time(image: &Image) -> u32 {
    let Some(created) = image.config.created() else {
        return 0;
    };
    u32::try_from(created.as_second()).unwrap_or(0)
}

/// Lists what the user should know about the SIF: what it lacks, and what can run it.
fn notes(image: &Image, compression: SifCompression) -> Vec<String> {
    let source = &image.source;
    let mut notes = Vec::new();
    if source
        .sif_objects()
        .iter()
        .any(|object| object.kind == sif::SIGNATURE)
    {
        notes.push(
            "the original's signatures no longer hold and were left out; sign it again".into(),
        );
    }
    if compression == SifCompression::Zstd {
        notes.push("only Apptainer 1.4 and later can run a zstd SIF".into());
    }
    if source
        .layers()
        .iter()
        .any(|layer| layer.dialect == Dialect::Estargz)
    {
        notes.push(
            "the index for lazy pulling (eStargz) was left out, since a SIF has no use for it"
                .into(),
        );
    }
    let lost_xattrs = unsupported_xattrs(&image.rootfs);
    if lost_xattrs > 0 {
        notes.push(format!(
            "left out {} that a SIF cannot hold, such as access control lists",
            count(lost_xattrs, "extended file attribute")
        ));
    }
    notes
}

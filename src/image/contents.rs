//! Gets the bytes of a few of an image's files, most of which the scan did not keep.

use std::collections::HashMap;
use std::io::Read;
use std::path::PathBuf;

use super::Image;
use super::rootfs::tree::{Content, Kind};
use crate::common::error::{Result, bail};
use crate::common::resources::Resources;
use crate::common::stash::Stashed;
use crate::input::scan::reread;

/// Receives a file's index in the list, and its bytes.
pub type VisitFile<'a> = dyn FnMut(usize, &mut dyn Read) -> Result<()> + 'a;

/// Visits these files. Each layer that holds some which were not kept is walked once.
///
/// Of several names of such a file, only the first is visited.
pub fn read_files(
    image: &Image,
    paths: &[PathBuf],
    resources: &Resources,
    visit: &mut VisitFile,
) -> Result<()> {
    let mut in_layers = HashMap::new();
    for (index, path) in paths.iter().enumerate() {
        let kind = image.rootfs.get(path).map(|inode| &inode.kind);
        let Some(Kind::File { content, facts, .. }) = kind else {
            bail!("{} is not a file in the image", path.display())
        };
        if let Some(stashed) = facts.get::<Stashed>() {
            visit(index, &mut &stashed.read()?[..])?;
            continue;
        }
        match content {
            Content::Memory { bytes, .. } => visit(index, &mut &bytes[..])?,
            Content::Local(blob) => visit(index, &mut blob.reader())?,
            Content::Layer(position) => {
                in_layers.entry(*position).or_insert(index);
            }
        }
    }
    reread(
        image.source.layers(),
        in_layers,
        resources,
        |index, _, body| visit(index, body),
    )
}

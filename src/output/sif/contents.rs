//! Decides whose bytes go into the SquashFS while the layers are still being scanned.
//!
//! Layers come newest first, and a file is stored unless a newer path seems to hide it. That is a guess; the merged
//! tree decides. A file that was wrongly skipped is read again. One that was wrongly stored could be a deleted
//! secret, so it is swept out at the end.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use crate::common::bytes::read_fully;
use crate::common::error::{Error, Result, bail};
use crate::common::resources::Resources;
use crate::formats::entry::{Entry, EntryKind};
use crate::formats::squashfs::block::DataBlock;
use crate::formats::squashfs::layout::BLOCK_BYTES;
use crate::image::Image;
use crate::image::launcher::paths::FOLDER;
use crate::image::rootfs::tree::{Content, Id, Kind, Rootfs};
use crate::image::rootfs::whiteout::Role;
use crate::input::layer::Dialect;
use crate::input::scan::{EntryPosition, ScannedEntry, Sink, reread};
use crate::output::squashfs::destination::Destination;
use crate::output::squashfs::location::{DataLayout, Location, Locations};
use crate::output::squashfs::packer::Packer;
use crate::output::squashfs::pool::EarlierSifs;

/// The files' contents on their way from the scan into the SquashFS.
pub struct SifContents {
    destination: Destination,
    packer: Packer,
    newer_paths: NewerPaths,
    pub will_probably_go: Box<dyn Fn(&Path) -> bool>,
    /// The files that were stored on a guess, and where.
    guessed: Vec<(EntryPosition, Location)>,
    /// The file whose blocks are arriving.
    current: Option<EntryPosition>,
}

impl Sink for SifContents {
    fn begin(&mut self, position: EntryPosition, entry: &Entry, dialect: Dialect) -> bool {
        let EntryKind::File { size: size @ 1.. } = entry.kind else {
            return false;
        };
        let path = &entry.path;
        // The launcher's files are in memory anyway, and most are about to be replaced.
        let is_wanted = matches!(Role::of_entry(path, &entry.kind, dialect), Role::Content)
            && !path.starts_with(FOLDER)
            && !self.newer_paths.hide(path)
            && !(self.will_probably_go)(path);
        if is_wanted {
            self.current = Some(position);
            self.packer.begin_file(size);
        }
        is_wanted
    }

    fn block(&mut self, bytes: &[u8], origin: Option<&Arc<DataBlock>>) -> Result<()> {
        if let Some(location) = self.packer.add_block(bytes, origin)?
            && let Some(position) = self.current
        {
            self.guessed.push((position, location));
        }
        Ok(())
    }

    fn end_layer(&mut self, layer: u32, records: &[ScannedEntry]) -> Result<()> {
        // The oldest layer has nothing to hide.
        if layer > 0 {
            for record in records {
                self.newer_paths.add(&record.entry);
            }
        }
        // Close the fragment, so that a layer's blocks are the same whatever is above it.
        self.packer.close_fragment()
    }
}

impl SifContents {
    pub fn new(destination: Destination, earlier: &EarlierSifs, jobs: usize) -> Result<Self> {
        Ok(Self {
            packer: Packer::start(&destination, earlier, jobs)?,
            destination,
            newer_paths: NewerPaths::default(),
            will_probably_go: Box::new(|_| false),
            guessed: Vec::new(),
            current: None,
        })
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    pub fn failure(&mut self) -> Option<Error> {
        self.packer.failure()
    }

    /// Stores what the guess missed, and returns where each file of the final tree has its bytes.
    pub fn complete(self, image: &Image, resources: &Resources) -> Result<(DataLayout, Locations)> {
        let files = files_with_data(&image.rootfs);
        store_files(self.packer, self.guessed, &files, image, resources)
    }
}

/// What the layers that have been scanned so far seem to hide in older ones.
#[derive(Default)]
struct NewerPaths {
    /// By the hash of each path, whether it hides what is below it too. A collision only spoils the guess.
    hides_below: HashMap<u64, bool>,
}

impl NewerPaths {
    fn add(&mut self, entry: &Entry) {
        let path = &entry.path;
        let (hash, hides_below) = match Role::of_entry(path, &entry.kind, Dialect::Oci) {
            Role::Content => (hash_of(path), entry.kind != EntryKind::Directory),
            Role::Whiteout(name) => (hash_of(&path.with_file_name(name)), true),
            Role::Opaque => (hash_of(path.parent().unwrap_or(path)), true),
            Role::Bookkeeping => return,
        };
        *self.hides_below.entry(hash).or_default() |= hides_below;
    }

    /// Whether a newer layer seems to hide this path, by replacing or deleting it or a folder above it.
    fn hide(&self, path: &Path) -> bool {
        if self.hides_below.is_empty() {
            return false;
        }
        if self.hides_below.contains_key(&hash_of(path)) {
            return true;
        }
        let mut folders = path.ancestors().skip(1);
        folders.any(|folder| self.hides_below.get(&hash_of(folder)) == Some(&true))
    }
}

fn hash_of(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(path.as_os_str().as_encoded_bytes());
    hasher.finish()
}

/// Lists each file that has a name and is not empty, once.
fn files_with_data(rootfs: &Rootfs) -> Vec<Id> {
    let mut files = Vec::new();
    rootfs.walk_all(|_, id| {
        if rootfs[id].file_size().is_some_and(|size| size > 0) {
            files.push(id);
        }
    });
    files.sort_unstable();
    files.dedup();
    files
}

/// Stores those of `files` that the packer does not have yet, and finishes the data area.
fn store_files(
    mut packer: Packer,
    mut guessed: Vec<(EntryPosition, Location)>,
    files: &[Id],
    image: &Image,
    resources: &Resources,
) -> Result<(DataLayout, Locations)> {
    guessed.sort_by_key(|(position, _)| *position);
    let mut locations = vec![None; image.rootfs.all_inodes().len()];
    let mut missed = HashMap::new();
    let mut buffer = vec![0; BLOCK_BYTES];
    for &id in files {
        let Kind::File { size, content, .. } = &image.rootfs[id].kind else {
            continue;
        };
        if let Some(location) = guessed_location(&guessed, content) {
            locations[id as usize] = Some(location);
            continue;
        }
        let location = match content {
            Content::Memory { bytes, .. } => store(&mut packer, *size, &bytes[..], &mut buffer)?,
            Content::Local(file) => store(&mut packer, *size, file.reader(), &mut buffer)?,
            Content::Layer(position) => {
                missed.insert(*position, id);
                continue;
            }
        };
        locations[id as usize] = Some(location);
    }
    drop(guessed);

    let layers = image.source.layers();
    let result = reread(layers, missed, resources, |id, size, body| {
        locations[id as usize] = Some(store(&mut packer, size, body, &mut buffer)?);
        Ok(())
    });
    // If writing failed, that is the cause, and the layer is not at fault.
    result.map_err(|error| packer.failure().unwrap_or(error))?;
    let data = packer.finish(&mut locations)?;
    Ok((data, locations))
}

/// Returns where a file was stored during the scan, if it was. `guessed` must be sorted by position.
fn guessed_location(guessed: &[(EntryPosition, Location)], content: &Content) -> Option<Location> {
    let wanted = content.position()?;
    let index = guessed
        .binary_search_by_key(&wanted, |(position, _)| *position)
        .ok()?;
    let (_, location) = guessed[index];
    Some(location)
}

/// Stores one file through the packer, and returns its location. `buffer` must have the size of a block.
fn store(
    packer: &mut Packer,
    size: u64,
    mut body: impl Read,
    buffer: &mut [u8],
) -> Result<Location> {
    packer.begin_file(size);
    loop {
        let length = read_fully(&mut body.by_ref().take(size), buffer)?;
        if length == 0 {
            bail!("a file is shorter than its stated size");
        }
        if let Some(location) = packer.add_block(&buffer[..length], None)? {
            return Ok(location);
        }
    }
}

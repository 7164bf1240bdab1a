//! Decides whose bytes go into the SquashFS while the layers are still being scanned.
//!
//! Layers come newest first, and a file is stored unless a newer path seems to hide it. That is a guess; the merged
//! tree decides. A file that was wrongly skipped is read again. One that was wrongly stored could be a deleted
//! secret, so then everything is written afresh.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::io::Read;
use std::path::Path;

use crate::common::blob::read_fully;
use crate::common::error::{Error, Result, bail};
use crate::common::resources::Resources;
use crate::formats::entry::{Entry, EntryKind};
use crate::formats::squashfs::layout::BLOCK_BYTES;
use crate::image::Image;
use crate::image::launcher::paths::FOLDER;
use crate::image::rootfs::tree::{Content, Id, Kind};
use crate::image::rootfs::whiteout::Role;
use crate::input::layer::Dialect;
use crate::input::scan::{EntryPosition, ScannedEntry, Sink, reread};
use crate::output::squashfs::destination::Destination;
use crate::output::squashfs::packer::Packer;
use crate::output::squashfs::stored::{Data, Stored, StoredById};

pub struct SifContents {
    target: Destination,
    packer: Packer,
    /// Hashes of newer paths, and whether each hides what is below it too. A collision only spoils the guess.
    hidden: HashMap<u64, bool>,
    stored: Vec<(EntryPosition, Stored)>,
    current: Option<EntryPosition>,
}

fn key(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(path.as_os_str().as_encoded_bytes());
    hasher.finish()
}

impl Sink for SifContents {
    fn begin(&mut self, place: EntryPosition, entry: &Entry, dialect: Dialect) -> bool {
        let EntryKind::File { size: size @ 1.. } = entry.kind else {
            return false;
        };
        let path = &entry.path;
        let is_hidden = || {
            self.hidden.contains_key(&key(path))
                || path
                    .ancestors()
                    .skip(1)
                    .any(|above| self.hidden.get(&key(above)) == Some(&true))
        };
        // The launcher's files are in memory anyway, and most are about to be replaced.
        let is_wanted = matches!(Role::of_entry(path, &entry.kind, dialect), Role::Content)
            && !path.starts_with(FOLDER)
            && (self.hidden.is_empty() || !is_hidden());
        if is_wanted {
            self.current = Some(place);
            self.packer.begin_file(size);
        }
        is_wanted
    }

    fn block(&mut self, bytes: &[u8]) -> Result<()> {
        self.stored
            .extend(self.current.zip(self.packer.add_block(bytes)?));
        Ok(())
    }

    fn end_layer(&mut self, layer: u32, records: &[ScannedEntry]) {
        for Entry { path, kind, .. } in records
            .iter()
            .map(|record| &record.entry)
            .filter(|_| layer > 0)
        {
            let (hides, below) = match Role::of_entry(path, kind, Dialect::Oci) {
                Role::Content => (key(path), *kind != EntryKind::Directory),
                Role::Whiteout(name) => (key(&path.with_file_name(name)), true),
                Role::Opaque => (key(path.parent().unwrap_or(path)), true),
                Role::Bookkeeping => continue,
            };
            *self.hidden.entry(hides).or_default() |= below;
        }
    }
}

impl SifContents {
    pub fn new(target: Destination, jobs: usize) -> Result<Self> {
        Ok(Self {
            packer: Packer::start(&target, jobs)?,
            target,
            hidden: HashMap::new(),
            stored: Vec::new(),
            current: None,
        })
    }

    pub fn failure(&mut self) -> Option<Error> {
        self.packer.failure()
    }

    /// Stores what the guess missed, and returns where each file of the final tree has its bytes.
    pub fn complete(
        self,
        image: &Image,
        resources: &Resources,
    ) -> Result<(Destination, Data, StoredById)> {
        let Self {
            target,
            packer,
            stored: guessed,
            ..
        } = self;
        let mut live = Vec::new();
        image.rootfs.walk_all(|_, id| {
            live.extend(
                image.rootfs[id]
                    .file_size()
                    .filter(|&size| size > 0)
                    .map(|_| id),
            )
        });
        live.sort_unstable();
        live.dedup();
        let (data, stored) = fill(packer, guessed, &live, image, resources)?;
        if data.holds_only(stored.iter().flatten()) {
            return Ok((target, data, stored));
        }
        drop((data, stored));
        target.discard()?;
        let (data, stored) = fill(
            Packer::start(&target, resources.jobs)?,
            Vec::new(),
            &live,
            image,
            resources,
        )?;
        Ok((target, data, stored))
    }
}

fn fill(
    mut packer: Packer,
    mut guessed: Vec<(EntryPosition, Stored)>,
    live: &[Id],
    image: &Image,
    resources: &Resources,
) -> Result<(Data, StoredById)> {
    guessed.sort_by_key(|(place, _)| *place);
    let guess = |place| {
        guessed
            .binary_search_by_key(&place, |(place, _)| *place)
            .ok()
            .map(|index| guessed[index].1)
    };
    let (mut stored, mut missed, mut block) = (
        vec![None; image.rootfs.all_inodes().len()],
        HashMap::new(),
        vec![0; BLOCK_BYTES],
    );
    let mut store = |packer: &mut Packer, size: u64, body: &mut dyn Read| {
        packer.begin_file(size);
        while let length @ 1.. = read_fully(&mut body.take(size), &mut block)? {
            if let Some(done) = packer.add_block(&block[..length])? {
                return Ok(done);
            }
        }
        bail!("a file is shorter than its stated size")
    };
    for &id in live {
        let inode = &image.rootfs[id];
        let Kind::File { size, content, .. } = &inode.kind else {
            continue;
        };
        stored[id as usize] = match content {
            Content::Layer(position)
            | Content::Memory {
                position: Some(position),
                ..
            } if guess(*position).is_some() => guess(*position),
            Content::Layer(position) => {
                missed.insert(*position, id);
                None
            }
            Content::Memory { bytes, .. } => Some(store(&mut packer, *size, &mut &bytes[..])?),
            Content::Local(file) => Some(store(&mut packer, *size, &mut file.reader())?),
        };
    }
    drop(guessed);
    let read = reread(
        &image.source.layers(),
        missed,
        resources,
        |id, size, body| {
            store(&mut packer, size, body).map(|done| stored[id as usize] = Some(done))
        },
    );
    read.map_err(|error| packer.failure().unwrap_or(error))?;
    Ok((packer.finish()?, stored))
}

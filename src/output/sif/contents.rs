//! Decides whose bytes go into the SquashFS while the layers are still being scanned.
//!
//! Layers come newest first, and a file is stored unless a newer path seems to hide it. That is a guess; the merged
//! tree decides. A file that was wrongly skipped is read again. One that was wrongly stored could be a deleted
//! secret, so then everything is written afresh.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::io::Read;
use std::path::Path;

use crate::blob::read_fully;
use crate::error::{Error, Result, bail};
use crate::facts::BLOCK_BYTES;
use crate::launcher::FOLDER;
use crate::layer::{Dialect, Entry, EntryKind};
use crate::output::squashfs::{Data, Packer, Stored, StoredById, Target};
use crate::resources::Resources;
use crate::rootfs::{Id, Kind, Role};
use crate::scan::{Place, Record, Sink, reread};
use crate::subject::Subject;

pub struct Contents {
    target: Target,
    packer: Packer,
    /// Hashes of newer paths, and whether each hides what is below it too. A collision only spoils the guess.
    hidden: HashMap<u64, bool>,
    stored: Vec<(Place, Stored)>,
    current: Option<Place>,
}

fn key(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(path.as_os_str().as_encoded_bytes());
    hasher.finish()
}

impl Sink for Contents {
    fn begin(&mut self, place: Place, entry: &Entry, dialect: Dialect) -> bool {
        let EntryKind::File { size: size @ 1.. } = entry.kind else { return false };
        let path = &entry.path;
        let is_hidden = || {
            self.hidden.contains_key(&key(path))
                || path.ancestors().skip(1).any(|above| self.hidden.get(&key(above)) == Some(&true))
        };
        // The launcher's files are in memory anyway, and most are about to be replaced.
        let is_wanted = matches!(Role::of(path, &entry.kind, dialect), Role::Content)
            && !path.starts_with(FOLDER)
            && (self.hidden.is_empty() || !is_hidden());
        if is_wanted {
            self.current = Some(place);
            self.packer.begin_file(size);
        }
        is_wanted
    }

    fn block(&mut self, bytes: &[u8]) -> Result<()> {
        self.stored.extend(self.current.zip(self.packer.add_block(bytes)?));
        Ok(())
    }

    fn end_layer(&mut self, layer: u32, records: &[Record]) {
        for Entry { path, kind, .. } in records.iter().map(|record| &record.entry).filter(|_| layer > 0) {
            let (hides, below) = match Role::of(path, kind, Dialect::Oci) {
                Role::Content => (key(path), *kind != EntryKind::Directory),
                Role::Whiteout(name) => (key(&path.with_file_name(name)), true),
                Role::Opaque => (key(path.parent().unwrap_or(path)), true),
                Role::Bookkeeping => continue,
            };
            *self.hidden.entry(hides).or_default() |= below;
        }
    }
}

impl Contents {
    pub fn new(target: Target, jobs: usize) -> Result<Self> {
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
    pub fn complete(self, subject: &Subject, resources: &Resources) -> Result<(Target, Data, StoredById)> {
        let Self { target, packer, stored: guessed, .. } = self;
        let mut live = Vec::new();
        subject
            .rootfs
            .walk_all(|_, id| live.extend(subject.rootfs[id].file_size().filter(|&size| size > 0).map(|_| id)));
        live.sort_unstable();
        live.dedup();
        let (data, stored) = fill(packer, guessed, &live, subject, resources)?;
        if data.holds_only(stored.iter().flatten()) {
            return Ok((target, data, stored));
        }
        drop((data, stored));
        target.discard()?;
        let (data, stored) = fill(Packer::start(&target, resources.jobs)?, Vec::new(), &live, subject, resources)?;
        Ok((target, data, stored))
    }
}

fn fill(
    mut packer: Packer,
    mut guessed: Vec<(Place, Stored)>,
    live: &[Id],
    subject: &Subject,
    resources: &Resources,
) -> Result<(Data, StoredById)> {
    guessed.sort_by_key(|(place, _)| *place);
    let guess = |place| guessed.binary_search_by_key(&place, |(place, _)| *place).ok().map(|index| guessed[index].1);
    let (mut stored, mut missed, mut block) =
        (vec![None; subject.rootfs.all_inodes().len()], HashMap::new(), vec![0; BLOCK_BYTES]);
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
        let inode = &subject.rootfs[id];
        let Kind::File { size, place, .. } = inode.kind else { continue };
        match (place.and_then(guess), inode.bytes()) {
            (known @ Some(_), _) => stored[id as usize] = known,
            (None, Some(mut bytes)) => stored[id as usize] = Some(store(&mut packer, size, &mut bytes)?),
            (None, None) => missed.extend(place.map(|place| (place, id))),
        }
    }
    drop(guessed);
    let read = reread(&subject.source.layers, missed, resources, |id, size, body| {
        store(&mut packer, size, body).map(|done| stored[id as usize] = Some(done))
    });
    read.map_err(|error| packer.failure().unwrap_or(error))?;
    Ok((packer.finish()?, stored))
}

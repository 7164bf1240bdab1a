//! Walks a SquashFS 4 file system as one layer.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};
use std::path::PathBuf;
use std::rc::Rc;

use super::inode::{Body, FileData, Inode, Listing};
use super::layout::{DATA_IS_PLAIN, NO_INDEX};
use super::volume::Volume;
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::limits;
use crate::common::resources::Progress;
use crate::formats::entry::{Entry, EntryKind, Meta, Visit, path_of};

pub fn walk_squashfs(blob: &Blob, progress: &Progress, visit: &mut Visit) -> Result<()> {
    let mut volume = Volume::open(blob, progress)?;
    let mut first_names: HashMap<u64, PathBuf> = HashMap::new();
    let (mut files, mut links, mut folders) = (Vec::new(), Vec::new(), HashSet::new());
    let mut waiting = vec![(PathBuf::from("/"), volume.root)];
    let (mut entries, mut path_bytes) = (0, 0);
    while let Some((path, reference)) = waiting.pop() {
        let Inode {
            meta,
            links: link_count,
            body,
        } = Inode::read(&mut volume, reference)?;
        if link_count > 1 && !matches!(body, Body::Directory(_)) {
            let first = first_names.entry(reference).or_insert_with(|| path.clone());
            if *first != path {
                path_bytes += first.as_os_str().len() as u64;
                ensure_within_limits(entries, path_bytes)?;
                links.push(Entry {
                    path,
                    kind: EntryKind::Hardlink(first.clone()),
                    meta: Meta::default(),
                });
                continue;
            }
        }
        match body {
            Body::File(data) => files.push((data.fragment, data.start, path, reference)),
            Body::Other(kind) => visit(Entry { path, kind, meta }, &mut io::empty())?,
            Body::Directory(listing) => {
                if !folders.insert(reference) {
                    bail!("the folder {} contains itself", path.display());
                }
                visit(
                    Entry {
                        path: path.clone(),
                        kind: EntryKind::Directory,
                        meta,
                    },
                    &mut io::empty(),
                )?;
                each_child(&mut volume, listing, |name, child| {
                    let child_path = path.join(path_of(name));
                    entries += 1;
                    path_bytes += child_path.as_os_str().len() as u64;
                    ensure_within_limits(entries, path_bytes)?;
                    waiting.push((child_path, child));
                    Ok(())
                })?;
            }
        }
    }
    // In the order of the data, so that each fragment block is decompressed once.
    files.sort();
    for (_, _, path, reference) in files {
        let Inode {
            meta,
            body: Body::File(data),
            ..
        } = Inode::read(&mut volume, reference)?
        else {
            continue;
        };
        let entry = Entry {
            path,
            kind: EntryKind::File { size: data.size },
            meta,
        };
        visit(
            entry,
            &mut FileReader {
                volume: &mut volume,
                data,
                block: Rc::default(),
                unread: 0..0,
            },
        )?;
    }
    links
        .into_iter()
        .try_for_each(|entry| visit(entry, &mut io::empty()))
}

/// Names wait here before the scan sees them, so its limits must hold here too.
fn ensure_within_limits(entries: u64, path_bytes: u64) -> Result<()> {
    if entries > limits::ENTRIES || path_bytes > limits::METADATA_BYTES {
        bail!(
            "it exceeds the limit of {} entries or 1 GiB of names",
            limits::ENTRIES
        );
    }
    Ok(())
}

fn each_child(
    volume: &mut Volume,
    listing: Listing,
    mut visit: impl FnMut(&[u8], u64) -> Result<()>,
) -> Result<()> {
    let Listing {
        mut cursor,
        mut size,
    } = listing;
    while size > 0 {
        let [count, inode_block, _] = volume.numbers(&mut cursor, [4, 4, 4])?;
        if count > 255 {
            bail!("a folder's listing is corrupt");
        }
        size = size.saturating_sub(12);
        for _ in 0..=count {
            let [inode_offset, _, _, name_length] = volume.numbers(&mut cursor, [2, 2, 2, 2])?;
            let name = volume.bytes(&mut cursor, name_length as usize + 1)?;
            if name.contains(&b'/') || name == b"." || name == b".." {
                bail!(
                    "a folder lists the impossible name `{}`",
                    path_of(&name).display()
                );
            }
            size = size.saturating_sub(8 + name.len() as u64);
            visit(&name, inode_block << 16 | inode_offset)?;
        }
    }
    Ok(())
}

struct FileReader<'a, 'v> {
    volume: &'a mut Volume<'v>,
    /// What is left of the file after `block`.
    data: FileData,
    block: Rc<Vec<u8>>,
    unread: std::ops::Range<usize>,
}

impl FileReader<'_, '_> {
    fn load_next_block(&mut self) -> Result<()> {
        let (volume, data) = (&mut *self.volume, &mut self.data);
        let length = data.size.min(volume.block_size as u64) as usize;
        let mut start = 0;
        if length < volume.block_size && data.fragment != NO_INDEX {
            self.block = volume.fragment(data.fragment)?;
            start = data.fragment_offset;
        } else {
            let [stored] = volume.numbers(&mut data.block_sizes, [4])?;
            self.block = Rc::new(if stored == 0 {
                vec![0; length]
            } else {
                volume.data_block(data.start, stored as u32)?
            });
            data.start += stored & u64::from(!DATA_IS_PLAIN);
        }
        if start + length > self.block.len() {
            bail!("a block of file data is shorter than its file says");
        }
        data.size -= length as u64;
        self.unread = start..start + length;
        Ok(())
    }
}

impl Read for FileReader<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && self.data.size > 0 {
            self.load_next_block().map_err(io::Error::other)?;
        }
        let length = (&self.block[self.unread.clone()]).read(buffer)?;
        self.unread.start += length;
        Ok(length)
    }
}

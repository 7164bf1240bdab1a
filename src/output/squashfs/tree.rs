//! Encodes the merged tree as inodes, directory listings and xattrs.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::metadata::Table;
use super::stored::{Data, Stored, StoredById};
use crate::common::error::{Result, bail};
use crate::formats::entry::Special;
use crate::formats::squashfs::layout::{BLOCK_BYTES, NO_INDEX, XATTR_PREFIXES};
use crate::image::rootfs::tree::{Id, Kind, ROOT, Rootfs};
use crate::model::output::SifCompression;

/// Each basic type has an extended one, seven further on, with room for links, xattrs and large sizes.
const EXTENDED: u16 = 7;
const MOST_NAMES_PER_HEADER: usize = 256;

pub struct Encoded {
    pub inodes: Table,
    pub directories: Table,
    pub xattrs: Table,
    pub xattr_rows: Vec<u8>,
    pub ids: Vec<u32>,
    pub root: u64,
    pub inode_count: u32,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    number: u32,
    names: u32,
    reference: Option<u64>,
}

struct Encoder<'a> {
    rootfs: &'a Rootfs,
    data: &'a Data,
    stored: &'a StoredById,
    slots: Vec<Slot>,
    id_indexes: HashMap<u32, u16>,
    xattr_indexes: HashMap<Vec<u8>, u32>,
    out: Encoded,
}

/// Little-endian fields, each with its width in bytes.
fn fields(numbers: &[(u64, usize)]) -> Vec<u8> {
    numbers
        .iter()
        .flat_map(|&(number, width)| number.to_le_bytes().into_iter().take(width))
        .collect()
}

/// SquashFS stores a name's prefix as a number, and knows three.
fn split_xattr<'a>(name: &'a [u8], value: &[u8]) -> Option<(u64, &'a [u8])> {
    let fits = name.len() <= 255 && value.len() <= 1 << 16;
    (0..).zip(XATTR_PREFIXES).find_map(|(kind, prefix)| {
        Some((
            kind,
            name.strip_prefix(prefix.as_bytes())
                .filter(|rest| fits && !rest.is_empty())?,
        ))
    })
}

pub fn unsupported_xattrs(rootfs: &Rootfs) -> usize {
    let mut count = 0;
    rootfs.walk_all(|_, id| {
        count += rootfs[id]
            .meta
            .xattrs
            .iter()
            .filter(|(name, value)| split_xattr(name, value).is_none())
            .count()
    });
    count
}

pub fn encode(
    rootfs: &Rootfs,
    data: &Data,
    stored: &StoredById,
    compression: SifCompression,
) -> Result<Encoded> {
    let table = || Table::new(compression);
    let out = Encoded {
        inodes: table()?,
        directories: table()?,
        xattrs: table()?,
        xattr_rows: Vec::new(),
        ids: Vec::new(),
        root: 0,
        inode_count: 0,
    };
    let slots = vec![Slot::default(); rootfs.all_inodes().len()];
    let mut encoder = Encoder {
        rootfs,
        data,
        stored,
        slots,
        id_indexes: HashMap::new(),
        xattr_indexes: HashMap::new(),
        out,
    };
    encoder.number(ROOT);
    encoder.out.root = encoder.inode(ROOT, encoder.out.inode_count + 1)?;
    Ok(encoder.out)
}

fn basic_type(kind: &Kind) -> u16 {
    match kind {
        Kind::Directory(_) => 1,
        Kind::File { .. } => 2,
        Kind::Symlink(_) => 3,
        Kind::Special(Special::Block { .. }) => 4,
        Kind::Special(Special::Character { .. }) => 5,
        Kind::Special(Special::Fifo) => 6,
        Kind::Special(Special::Socket) => 7,
    }
}

impl Encoder<'_> {
    /// Children before their folder, as they are written, so that neighbours get neighbouring numbers.
    fn number(&mut self, id: Id) {
        self.rootfs
            .children(id)
            .for_each(|(_, child)| self.number(child));
        let slot = &mut self.slots[id as usize];
        slot.names += 1;
        if slot.names == 1 {
            self.out.inode_count += 1;
            slot.number = self.out.inode_count;
        }
    }

    /// Writes an inode unless another of its names did, and returns where it is.
    fn inode(&mut self, id: Id, parent_number: u32) -> Result<u64> {
        let (inode, slot) = (&self.rootfs[id], self.slots[id as usize]);
        if let Some(reference) = slot.reference {
            return Ok(reference);
        }
        let xattrs = self.xattr_index(id);
        let (links, has_xattrs) = ((slot.names.into(), 4), xattrs != NO_INDEX);
        let simple = |body: Vec<u8>| {
            (
                has_xattrs,
                [
                    body,
                    if has_xattrs {
                        xattrs.to_le_bytes().to_vec()
                    } else {
                        Vec::new()
                    },
                ]
                .concat(),
            )
        };
        let (is_extended, body) = match &inode.kind {
            Kind::Directory(_) => self.directory(id, parent_number, xattrs)?,
            Kind::File { size, .. } => self.file(id, *size, xattrs),
            Kind::Symlink(target) => simple(
                [
                    &fields(&[links, (target.as_os_str().len() as u64, 4)]),
                    target.as_os_str().as_bytes(),
                ]
                .concat(),
            ),
            Kind::Special(
                Special::Block { major, minor } | Special::Character { major, minor },
            ) => simple(fields(&[
                links,
                (Special::join_device(*major, *minor).into(), 4),
            ])),
            Kind::Special(_) => simple(fields(&[links])),
        };
        let kind = basic_type(&inode.kind) + if is_extended { EXTENDED } else { 0 };
        let (uid, gid, reference) = (
            self.id_index(inode.meta.uid)?,
            self.id_index(inode.meta.gid)?,
            self.out.inodes.reference(),
        );
        self.out.inodes.add(
            &[kind, inode.meta.mode, uid, gid]
                .map(u16::to_le_bytes)
                .concat(),
        );
        self.out.inodes.add(
            &[inode.meta.mtime, slot.number]
                .map(u32::to_le_bytes)
                .concat(),
        );
        self.out.inodes.add(&body);
        self.slots[id as usize].reference = Some(reference);
        Ok(reference)
    }

    fn file(&self, id: Id, size: u64, xattrs: u32) -> (bool, Vec<u8>) {
        let (start, sizes, fragment, offset) = match self.stored[id as usize] {
            Some(Stored::Fragment { index, offset }) => (0, &[][..], index, offset),
            Some(Stored::Blocks(file)) => (
                self.data.run(file).start,
                &self.data.run(file).sizes[..],
                NO_INDEX,
                0,
            ),
            None => (0, &[][..], NO_INDEX, 0),
        };
        // mksquashfs keeps this below the size, so that `du` never shows a file with data as empty.
        let in_holes = (sizes.iter().filter(|&&size| size == 0).count() as u64
            * BLOCK_BYTES as u64)
            .min(size.saturating_sub(1));
        let (links, fragment, offset) = (
            self.slots[id as usize].names,
            (fragment.into(), 4),
            (offset.into(), 4),
        );
        let is_extended =
            links > 1 || xattrs != NO_INDEX || in_holes > 0 || start.max(size) > u32::MAX.into();
        let mut body = match is_extended {
            true => fields(&[
                (start, 8),
                (size, 8),
                (in_holes, 8),
                (links.into(), 4),
                fragment,
                offset,
                (xattrs.into(), 4),
            ]),
            false => fields(&[(start, 4), fragment, offset, (size, 4)]),
        };
        body.extend(sizes.iter().flat_map(|size| size.to_le_bytes()));
        (is_extended, body)
    }

    fn directory(&mut self, id: Id, parent_number: u32, xattrs: u32) -> Result<(bool, Vec<u8>)> {
        let (rootfs, number) = (self.rootfs, self.slots[id as usize].number);
        let children: Vec<(&OsStr, Id, u64)> = rootfs
            .children(id)
            .map(|(name, child)| Ok((name, child, self.inode(child, number)?)))
            .collect::<Result<_>>()?;
        let (start, mut rest) = (self.out.directories.reference(), &children[..]);
        let (mut size, mut index, mut indexed, mut last_block) = (0, Vec::new(), 0, start >> 16);
        while let Some(&(first_name, first, first_reference)) = rest.first() {
            // Names under one header share a block of inodes, and their numbers differ by 16 bits at most.
            let base = self.slots[first as usize].number;
            let distance = |child: Id| {
                i16::try_from(i64::from(self.slots[child as usize].number) - i64::from(base)).ok()
            };
            let fits = |(_, child, reference): &&(&OsStr, Id, u64)| {
                reference >> 16 == first_reference >> 16 && distance(*child).is_some()
            };
            let group;
            (group, rest) = rest.split_at(
                rest.iter()
                    .take(MOST_NAMES_PER_HEADER)
                    .take_while(fits)
                    .count(),
            );
            // The index lets the kernel go straight to the block that holds a name.
            let block = self.out.directories.reference() >> 16;
            if block != last_block && indexed < u16::MAX {
                index.extend(
                    fields(&[(size, 4), (block, 4), (first_name.len() as u64 - 1, 4)])
                        .iter()
                        .chain(first_name.as_bytes()),
                );
                (indexed, last_block) = (indexed + 1, block);
            }
            let mut listing = fields(&[
                (group.len() as u64 - 1, 4),
                (first_reference >> 16, 4),
                (base.into(), 4),
            ]);
            for &(name, child, reference) in group {
                let numbers = [
                    reference as u16,
                    distance(child).unwrap_or(0) as u16,
                    basic_type(&rootfs[child].kind),
                    name.len() as u16 - 1,
                ];
                listing.extend(
                    numbers
                        .iter()
                        .flat_map(|number| number.to_le_bytes())
                        .chain(name.as_bytes().iter().copied()),
                );
            }
            self.out.directories.add(&listing);
            size += listing.len() as u64;
        }
        let links = 2 + children
            .iter()
            .filter(|(_, child, _)| rootfs[*child].is_directory())
            .count() as u64;
        // The stated size counts three bytes for `.` and `..`, which are not stored.
        let (size, block, offset, parent) = (
            size + 3,
            (start >> 16, 4),
            (start & 0xffff, 2),
            (parent_number.into(), 4),
        );
        if indexed == 0 && xattrs == NO_INDEX && size <= u16::MAX.into() {
            return Ok((
                false,
                fields(&[block, (links, 4), (size, 2), offset, parent]),
            ));
        }
        Ok((
            true,
            [
                fields(&[
                    (links, 4),
                    (size, 4),
                    block,
                    parent,
                    (indexed.into(), 2),
                    offset,
                    (xattrs.into(), 4),
                ]),
                index,
            ]
            .concat(),
        ))
    }

    fn id_index(&mut self, id: u32) -> Result<u16> {
        if let Some(&index) = self.id_indexes.get(&id) {
            return Ok(index);
        }
        if self.out.ids.len() == usize::from(u16::MAX) {
            bail!(
                "the image has more owners and groups than the {} that SquashFS can hold",
                u16::MAX
            );
        }
        self.out.ids.push(id);
        Ok(*self
            .id_indexes
            .entry(id)
            .or_insert(self.out.ids.len() as u16 - 1))
    }

    /// Files with the same xattrs share one list.
    fn xattr_index(&mut self, id: Id) -> u32 {
        let (mut list, mut count, mut listed_bytes) = (Vec::new(), 0, 0);
        for (name, value) in &self.rootfs[id].meta.xattrs {
            let Some((kind, rest)) = split_xattr(name, value) else {
                continue;
            };
            list.extend(
                [
                    &fields(&[(kind, 2), (rest.len() as u64, 2)]),
                    rest,
                    &fields(&[(value.len() as u64, 4)]),
                    value,
                ]
                .concat(),
            );
            (count, listed_bytes) = (
                count + 1,
                listed_bytes + (name.len() + 1 + value.len()) as u64,
            );
        }
        if count == 0 {
            return NO_INDEX;
        }
        let (next, out) = (self.xattr_indexes.len() as u32, &mut self.out);
        *self.xattr_indexes.entry(list).or_insert_with_key(|list| {
            out.xattr_rows.extend(fields(&[
                (out.xattrs.reference(), 8),
                (count, 4),
                (listed_bytes, 4),
            ]));
            out.xattrs.add(list);
            next
        })
    }
}

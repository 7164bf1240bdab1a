//! The fourteen inode layouts of SquashFS: seven kinds, each basic or extended.

use super::layout::NO_INDEX;
use super::volume::{Cursor, Volume};
use crate::common::error::{Result, bail};
use crate::formats::entry::{EntryKind, Meta, Special, path_of};

pub struct Listing {
    pub cursor: Cursor,
    pub size: u64,
}

pub struct FileData {
    pub start: u64,
    pub size: u64,
    pub fragment: u32,
    pub fragment_offset: usize,
    pub block_sizes: Cursor,
}

pub enum Body {
    Directory(Listing),
    File(FileData),
    Other(EntryKind),
}

pub struct Inode {
    pub meta: Meta,
    pub links: u64,
    pub body: Body,
}

impl Inode {
    pub fn read(volume: &mut Volume, reference: u64) -> Result<Self> {
        let cursor = &mut Cursor::at(volume.inode_table, reference);
        let [kind, mode, uid, gid, mtime, _] = volume.numbers(cursor, [2, 2, 2, 2, 4, 4])?;
        let directory_table = volume.directory_table;
        // A listing's size counts three bytes that are not stored.
        let directory = |block: u64, offset: u64, size: u64| {
            Body::Directory(Listing {
                cursor: Cursor::at(directory_table, block << 16 | offset),
                size: size.saturating_sub(3),
            })
        };
        let file = |start, size, fragment: u64, offset: u64, block_sizes| {
            Body::File(FileData {
                start,
                size,
                fragment: fragment as u32,
                fragment_offset: offset as usize,
                block_sizes,
            })
        };
        let none = u64::from(NO_INDEX);
        let (links, xattrs, body) = match kind {
            1 => {
                let [block, links, size, offset, _] = volume.numbers(cursor, [4, 4, 2, 2, 4])?;
                (links, none, directory(block, offset, size))
            }
            8 => {
                let [links, size, block, _, _, offset, xattrs] =
                    volume.numbers(cursor, [4, 4, 4, 4, 2, 2, 4])?;
                (links, xattrs, directory(block, offset, size))
            }
            2 => {
                let [start, fragment, offset, size] = volume.numbers(cursor, [4; 4])?;
                (1, none, file(start, size, fragment, offset, *cursor))
            }
            9 => {
                let [start, size, _, links, fragment, offset, xattrs] =
                    volume.numbers(cursor, [8, 8, 8, 4, 4, 4, 4])?;
                (links, xattrs, file(start, size, fragment, offset, *cursor))
            }
            3..=7 | 10..=14 => {
                let [links] = volume.numbers(cursor, [4])?;
                let other = other_kind(volume, cursor, if kind > 7 { kind - 7 } else { kind })?;
                (
                    links,
                    if kind > 7 {
                        volume.numbers(cursor, [4])?[0]
                    } else {
                        none
                    },
                    Body::Other(other),
                )
            }
            _ => bail!("its SquashFS has an inode of the unknown type {kind}"),
        };
        let (uid, gid, xattrs) = (volume.id(uid)?, volume.id(gid)?, volume.xattrs(xattrs)?);
        Ok(Self {
            meta: Meta {
                mode: mode as u16 & 0o7777,
                uid,
                gid,
                mtime: mtime as u32,
                xattrs,
            },
            links,
            body,
        })
    }
}

fn other_kind(volume: &mut Volume, cursor: &mut Cursor, basic_kind: u64) -> Result<EntryKind> {
    if basic_kind > 5 {
        return Ok(EntryKind::Special(if basic_kind == 6 {
            Special::Fifo
        } else {
            Special::Socket
        }));
    }
    let [number] = volume.numbers(cursor, [4])?;
    let (major, minor) = Special::split_device(number as u32);
    Ok(match basic_kind {
        3 => EntryKind::Symlink(path_of(&volume.bytes(cursor, number as usize)?).to_owned()),
        4 => EntryKind::Special(Special::Block { major, minor }),
        _ => EntryKind::Special(Special::Character { major, minor }),
    })
}

//! The read loop around `tar-core`, which parses headers and does no I/O. No other file uses that crate.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use tar_core::EntryType;
use tar_core::parse::{Limits, ParseEvent, ParsedEntry, Parser};

use super::entry::{Entry, EntryKind, Meta, Special, Visit, clean_path, path_of};
use crate::common::blob::{Blob, is_all_zeros, read_fully};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::{limits, text};

const BLOCK: u64 = 512;
/// Above the parser's own limits on extension headers and sparse maps.
const HEADER_BYTES: usize = 4 << 20;

pub struct Header {
    pub entry: Entry,
    /// The name as it was written, such as `./`.
    pub raw_path: Vec<u8>,
    stored_size: u64,
    /// Where a sparse file's stored bytes belong.
    extents: Option<Vec<Range<u64>>>,
}

enum Next {
    Header(Box<Header>),
    EndMarker,
    EndOfStream,
}

fn next_header(stream: &mut dyn Read) -> Result<Next> {
    let mut parser = Parser::new(Limits {
        max_sparse_entries: 65_536,
        ..Limits::default()
    });
    parser.set_allow_empty_path(true);
    // Times before 1970 are not numbers to the parser; the header's own field then serves.
    parser.set_ignore_pax_errors(true);
    let mut buffer = Vec::with_capacity(BLOCK as usize);
    let mut global_headers = 0;
    loop {
        let wanted = match parser
            .parse(&buffer)
            .with_context(|| "a tar header is corrupt")?
        {
            ParseEvent::NeedData { min_bytes } => min_bytes
                .max(buffer.len() + 1)
                .next_multiple_of(BLOCK as usize),
            ParseEvent::End { .. } => return Ok(Next::EndMarker),
            ParseEvent::GlobalExtensions { .. } if global_headers < 16 => {
                global_headers += 1;
                buffer.clear();
                continue;
            }
            ParseEvent::GlobalExtensions { .. } => {
                bail!("the tar has an endless run of global headers")
            }
            ParseEvent::Entry { entry, .. } => return header(&entry, None),
            ParseEvent::SparseEntry {
                entry,
                sparse_map,
                real_size,
                ..
            } => {
                let extents = sparse_map
                    .iter()
                    .map(|part| part.offset..part.offset.saturating_add(part.length));
                return header(&entry, Some((extents.collect(), real_size)));
            }
        };
        if wanted > HEADER_BYTES {
            bail!(
                "a tar header is larger than the limit of {}",
                text::size(HEADER_BYTES as u64)
            );
        }
        let had = buffer.len();
        buffer.resize(wanted, 0);
        if had + read_fully(stream, &mut buffer[had..])? < wanted {
            if buffer.iter().all(|&byte| byte == 0) {
                return Ok(Next::EndOfStream);
            }
            bail!("it is truncated inside a tar header");
        }
    }
}

fn header(parsed: &ParsedEntry, sparse: Option<(Vec<Range<u64>>, u64)>) -> Result<Next> {
    let path = clean_path(path_of(&parsed.path));
    let target = path_of(parsed.link_target.as_deref().unwrap_or_default());
    let (major, minor) = (parsed.dev_major.unwrap_or(0), parsed.dev_minor.unwrap_or(0));
    let kind = match parsed.entry_type {
        EntryType::Regular if parsed.path.ends_with(b"/") && parsed.size == 0 => {
            EntryKind::Directory
        }
        EntryType::Regular | EntryType::Continuous | EntryType::GnuSparse => EntryKind::File {
            size: sparse
                .as_ref()
                .map_or(parsed.size, |(_, real_size)| *real_size),
        },
        EntryType::Directory => EntryKind::Directory,
        EntryType::Symlink | EntryType::Link if target.as_os_str().is_empty() => {
            bail!("the link {} has no target", path.display())
        }
        EntryType::Symlink => EntryKind::Symlink(target.to_owned()),
        EntryType::Link => EntryKind::Hardlink(clean_path(target)),
        EntryType::Char => EntryKind::Special(Special::Character { major, minor }),
        EntryType::Block => EntryKind::Special(Special::Block { major, minor }),
        EntryType::Fifo => EntryKind::Special(Special::Fifo),
        other => bail!("{} has the unsupported tar type {other:?}", path.display()),
    };
    if let Some((extents, real_size)) = &sparse {
        let in_order = extents.windows(2).all(|pair| pair[0].end <= pair[1].start);
        let fits = in_order && extents.last().is_none_or(|last| last.end <= *real_size);
        if !fits
            || extents
                .iter()
                .map(|extent| extent.end - extent.start)
                .sum::<u64>()
                != parsed.size
        {
            bail!("the sparse map of {} is corrupt", path.display());
        }
    }
    let meta = Meta {
        mode: (parsed.mode & 0o7777) as u16,
        uid: parsed.uid as u32,
        gid: parsed.gid as u32,
        mtime: u32::try_from(parsed.mtime).unwrap_or(0),
        xattrs: parsed
            .xattrs
            .iter()
            .map(|(name, value)| (name.to_vec(), value.to_vec()))
            .collect(),
    };
    // As in Go, only a file has a body, whatever size another header states.
    let stored_size = if matches!(kind, EntryKind::File { .. }) {
        parsed.size
    } else {
        0
    };
    let (entry, extents) = (
        Entry { path, kind, meta },
        sparse.map(|(extents, _)| extents),
    );
    Ok(Next::Header(Box::new(Header {
        entry,
        raw_path: parsed.path.to_vec(),
        stored_size,
        extents,
    })))
}

/// Reads the stream to its very end. A missing end marker or final padding is accepted, as real builders omit them.
pub fn walk(stream: &mut dyn Read, visit: &mut Visit) -> Result<Ending> {
    let mut counted = stream.take(u64::MAX);
    walk_members(&mut counted, visit)?;
    let members_bytes = u64::MAX - counted.limit();

    let mut ending = Ending {
        total_bytes: members_bytes,
        trailing_bytes: 0,
        has_trailing_data: false,
    };
    let mut piece = vec![0; 1 << 14];
    while let length @ 1.. = read_fully(&mut counted, &mut piece)? {
        ending.total_bytes += length as u64;
        ending.trailing_bytes += length as u64;
        ending.has_trailing_data |= !is_all_zeros(&piece[..length]);
        if ending.trailing_bytes > limits::TRAILING_BYTES {
            bail!(
                "more than the limit of {} follows the end of the tar",
                text::size(limits::TRAILING_BYTES)
            );
        }
    }
    Ok(ending)
}

/// What follows a tar's end marker. Where no digest vouches for the tar, this is the only sign that a page of zeros
/// has ended it early.
pub struct Ending {
    total_bytes: u64,
    trailing_bytes: u64,
    has_trailing_data: bool,
}

impl Ending {
    pub fn ensure_only_padding(&self) -> Result<()> {
        const USUAL_RECORD: u64 = 20 * BLOCK;
        let end = self.total_bytes - self.trailing_bytes;
        if self.has_trailing_data {
            bail!("it is corrupt: the tar ends at byte {end}, and more data follows");
        }
        // A writer pads to a whole record, which is of the usual size or else a power of two.
        let record = (self.trailing_bytes + 1).next_power_of_two();
        let fills_a_record = record <= limits::MIB && self.total_bytes.is_multiple_of(record);
        if self.trailing_bytes >= USUAL_RECORD && !fills_a_record {
            bail!(
                "it is corrupt: the tar ends at byte {end}, and the rest is zeros, as after a broken download"
            );
        }
        Ok(())
    }
}

fn walk_members(stream: &mut dyn Read, visit: &mut Visit) -> Result<()> {
    let mut discarded = vec![0; 1 << 16];
    while let Next::Header(header) = next_header(stream)? {
        let Header {
            entry,
            stored_size,
            extents,
            raw_path,
        } = *header;
        let mut body = Body {
            stream,
            remaining: stored_size,
            path: &raw_path,
        };
        match (extents, &entry.kind) {
            (Some(extents), &EntryKind::File { size }) => {
                visit(
                    entry,
                    &mut Sparse {
                        stored: &mut body,
                        extents: &extents,
                        position: 0,
                        size,
                    },
                )?;
            }
            _ => visit(entry, &mut body)?,
        }
        while body.read(&mut discarded)? > 0 {}
        read_fully(
            stream,
            &mut discarded[..(stored_size.wrapping_neg() % BLOCK) as usize],
        )?;
    }
    Ok(())
}

/// Visits each member of an uncompressed tar without reading its body. Returns whether the end marker is there.
pub fn index(blob: &Blob, mut visit: impl FnMut(Header, Blob) -> Result<()>) -> Result<bool> {
    let mut reader = blob.reader();
    loop {
        let header = match next_header(&mut reader)? {
            Next::Header(header) => *header,
            end => return Ok(matches!(end, Next::EndMarker)),
        };
        let start = reader.stream_position()?;
        let Some(body) = blob.slice(start, header.stored_size) else {
            bail!(
                "it is truncated inside {}",
                path_of(&header.raw_path).display()
            )
        };
        reader.seek(SeekFrom::Start(start + body.size.next_multiple_of(BLOCK)))?;
        visit(header, body)?;
    }
}

pub fn is_tar(head: &[u8]) -> bool {
    head.first_chunk().is_some_and(|block| {
        tar_core::Header::from_bytes(block)
            .verify_checksum()
            .is_ok()
    })
}

struct Body<'a> {
    stream: &'a mut dyn Read,
    remaining: u64,
    path: &'a [u8],
}

impl Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.remaining.min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let length = self.stream.read(&mut buffer[..wanted])?;
        if length == 0 {
            return Err(io::Error::other(format!(
                "it is truncated inside {}",
                path_of(self.path).display()
            )));
        }
        self.remaining -= length as u64;
        Ok(length)
    }
}

/// Puts the holes back into a sparse file.
struct Sparse<'a> {
    stored: &'a mut dyn Read,
    extents: &'a [Range<u64>],
    position: u64,
    size: u64,
}

impl Read for Sparse<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self
            .extents
            .first()
            .is_some_and(|extent| extent.end <= self.position)
        {
            self.extents = &self.extents[1..];
        }
        let next = self
            .extents
            .first()
            .cloned()
            .unwrap_or(self.size..self.size);
        let in_hole = self.position < next.start;
        let end = if in_hole { next.start } else { next.end };
        let wanted = (end - self.position).min(buffer.len() as u64) as usize;
        let length = if in_hole {
            io::repeat(0).read(&mut buffer[..wanted])?
        } else {
            self.stored.read(&mut buffer[..wanted])?
        };
        self.position += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::images::{Tar, pax_record};

    fn read(mut bytes: &[u8]) -> Result<Vec<(Entry, Vec<u8>)>> {
        let mut entries = Vec::new();
        walk(&mut bytes, &mut |entry, body| {
            let mut data = Vec::new();
            body.read_to_end(&mut data)?;
            entries.push((entry, data));
            Ok(())
        })?;
        Ok(entries)
    }

    #[test]
    fn accepts_no_padding_but_not_a_short_body() {
        let tar = Tar::new().file("./a/../../b", "hello").bytes();
        let entries = read(&tar[..512 + 5]).unwrap();
        assert_eq!(
            (entries[0].0.path.to_str(), &*entries[0].1),
            (Some("/b"), &b"hello"[..])
        );
        assert!(
            read(&tar[..512 + 4])
                .unwrap_err()
                .to_string()
                .contains("truncated")
        );
        assert!(
            read(&tar[..100])
                .unwrap_err()
                .to_string()
                .contains("truncated")
        );
        assert!(read(&[]).unwrap().is_empty());
    }

    #[test]
    fn an_xattr_with_blank_lines_does_not_hide_the_long_path() {
        let long = "d".repeat(150);
        let records = [
            pax_record("SCHILY.xattr.user.k", b"\n\n\0"),
            pax_record("path", long.as_bytes()),
        ]
        .concat();
        let entries = read(&Tar::new().pax(&records).file("short", "x").bytes()).unwrap();
        assert_eq!(entries[0].0.path.to_str().unwrap(), format!("/{long}"));
        assert_eq!(
            entries[0].0.meta.xattrs,
            [(b"user.k".to_vec(), b"\n\n\0".to_vec())]
        );
    }

    #[test]
    fn expands_a_pax_sparse_file() {
        let keys = [
            ("major", "1"),
            ("minor", "0"),
            ("name", "real"),
            ("realsize", "9"),
        ];
        let records = keys
            .map(|(key, value)| pax_record(&format!("GNU.sparse.{key}"), value.as_bytes()))
            .concat();
        let mut body = b"2\n2\n2\n6\n1\n".to_vec();
        body.resize(512, 0);
        body.extend(b"abc");
        let entries = read(
            &Tar::new()
                .pax(&records)
                .file("GNUSparseFile.0/real", body)
                .file("next", "n")
                .bytes(),
        )
        .unwrap();
        assert_eq!(
            (entries[0].0.path.to_str(), &*entries[0].1),
            (Some("/real"), &b"\0\0ab\0\0c\0\0"[..])
        );
        assert_eq!(entries[1].1, b"n");
    }
}

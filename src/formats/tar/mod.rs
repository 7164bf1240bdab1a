//! Reads a tar: as a stream, or by skipping from header to header in a file.

mod body;
mod header;

use std::io;
use std::io::{Read, Seek, SeekFrom, Write};

use body::{Body, SparseBody};
pub use header::is_tar;
use header::{BLOCK_BYTES, Header, Next, next_header};

use super::entry::{EntryKind, Visit, path_of};
use crate::common::blob::Blob;
use crate::common::bytes::{is_all_zeros, read_fully};
use crate::common::error::{Result, bail};
use crate::common::{limits, text};

/// The record size of tar's default blocking factor.
const USUAL_RECORD_BYTES: u64 = 20 * BLOCK_BYTES;

/// Visits each member of a tar, and then reads the stream to its very end.
/// A missing end marker or final padding is accepted, as real builders omit them.
pub fn walk(stream: &mut dyn Read, visit: &mut Visit) -> Result<Ending> {
    // A limit that is never reached counts the bytes that pass.
    let mut counted = stream.take(u64::MAX);
    walk_members(&mut counted, visit)?;
    let position = u64::MAX - counted.limit();
    Ending::read(stream, position)
}

fn walk_members(stream: &mut dyn Read, visit: &mut Visit) -> Result<()> {
    let mut discarded = vec![0; 64 << 10];
    while let Next::Header(header) = next_header(stream)? {
        let mut body = Body {
            stream,
            remaining: header.stored_size,
            path: &header.raw_path,
        };
        if let Some(map) = &header.sparse
            && matches!(header.entry.kind, EntryKind::File { .. })
        {
            visit(header.entry, &mut SparseBody::new(&mut body, map))?;
        } else {
            visit(header.entry, &mut body)?;
        }
        // Skip what the visitor left unread, and the padding to a whole block.
        while body.read(&mut discarded)? > 0 {}
        let padding = header.stored_size.next_multiple_of(BLOCK_BYTES) - header.stored_size;
        read_fully(stream, &mut discarded[..padding as usize])?;
    }
    Ok(())
}

/// Copies a tar with zeros in place of the content of some members, which are counted from 0.
/// Every header stays, so hard links and whiteouts keep their meaning.
pub fn copy_blanked(stream: &mut dyn Read, blanked: &[u32], copy: &mut dyn Write) -> Result<()> {
    let mut copying = Tee { stream, copy };
    let mut member = 0;
    while let Next::Header(header) = next_header(&mut copying)? {
        let length = header.stored_size.next_multiple_of(BLOCK_BYTES);
        if blanked.contains(&member) {
            io::copy(&mut copying.stream.take(length), &mut io::sink())?;
            io::copy(&mut io::repeat(0).take(length), copying.copy)?;
        } else {
            io::copy(&mut (&mut copying).take(length), &mut io::sink())?;
        }
        member += 1;
    }
    io::copy(&mut copying, &mut io::sink())?;
    Ok(())
}

/// A reader that also writes what passes to `copy`.
struct Tee<'a> {
    stream: &'a mut dyn Read,
    copy: &'a mut dyn Write,
}

impl Read for Tee<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        self.copy.write_all(&buffer[..length])?;
        Ok(length)
    }
}

/// What follows a tar's end marker.
/// If the tar has no digest to check, this is the only sign that a page of zeros has ended it early.
pub struct Ending {
    /// Where the tar ends and the trailing bytes begin.
    position: u64,
    trailing_bytes: u64,
    /// Whether any of them is not zero.
    has_trailing_data: bool,
}

impl Ending {
    fn read(stream: &mut dyn Read, position: u64) -> Result<Self> {
        let mut ending = Self {
            position,
            trailing_bytes: 0,
            has_trailing_data: false,
        };
        let mut buffer = vec![0; 16 << 10];
        while let length @ 1.. = read_fully(stream, &mut buffer)? {
            ending.trailing_bytes += length as u64;
            ending.has_trailing_data |= !is_all_zeros(&buffer[..length]);
            if ending.trailing_bytes > limits::TRAILING_BYTES {
                bail!(
                    "more than the limit of {} follows the end of the tar",
                    text::size(limits::TRAILING_BYTES)
                );
            }
        }
        Ok(ending)
    }

    /// Fails if the end marker is followed by data, or by more zeros than a writer's padding explains.
    pub fn ensure_only_padding(&self) -> Result<()> {
        let end = self.position;
        if self.has_trailing_data {
            bail!("it is corrupt: the tar ends at byte {end}, and more data follows");
        }
        // A writer pads to a whole record, which is of the usual size or else a power of two.
        let record = (self.trailing_bytes + 1).next_power_of_two();
        let total_bytes = end + self.trailing_bytes;
        let fills_a_record = record <= limits::MIB && total_bytes.is_multiple_of(record);
        if self.trailing_bytes >= USUAL_RECORD_BYTES && !fills_a_record {
            bail!(
                "it is corrupt: the tar ends at byte {end}, and the rest is zeros, as after a broken download"
            );
        }
        Ok(())
    }
}

/// Visits each member of an uncompressed tar without reading its body. Returns whether the end marker is there.
pub fn index(blob: &Blob, mut visit: impl FnMut(Header, Blob) -> Result<()>) -> Result<bool> {
    let mut reader = blob.reader();
    loop {
        let header = match next_header(&mut reader)? {
            Next::Header(header) => *header,
            Next::EndMarker => return Ok(true),
            Next::EndOfStream => return Ok(false),
        };
        let start = reader.stream_position()?;
        let Some(body) = blob.slice(start, header.stored_size) else {
            bail!(
                "it is truncated inside {}",
                path_of(&header.raw_path).display()
            )
        };
        let next = start + body.size.next_multiple_of(BLOCK_BYTES);
        reader.seek(SeekFrom::Start(next))?;
        visit(header, body)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::entry::Entry;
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
        let (entry, data) = &entries[0];
        assert_eq!(entry.path.to_str(), Some("/b"));
        assert_eq!(data, b"hello");
        for length in [512 + 4, 100] {
            let error = read(&tar[..length]).unwrap_err();
            assert!(error.to_string().contains("truncated"));
        }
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
        let tar = Tar::new()
            .pax(&records)
            .file("GNUSparseFile.0/real", body)
            .file("next", "n");
        let entries = read(&tar.bytes()).unwrap();
        let (entry, data) = &entries[0];
        assert_eq!(entry.path.to_str(), Some("/real"));
        assert_eq!(data, b"\0\0ab\0\0c\0\0");
        assert_eq!(entries[1].1, b"n");
    }
}

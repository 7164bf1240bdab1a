//! The read loop around `tar-core`, which parses headers and does no I/O. No other file uses that crate.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use tar_core::EntryType;
use tar_core::parse::{Limits, ParseEvent, ParsedEntry, Parser};

use crate::common::bytes::{is_all_zeros, read_fully};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text;
use crate::formats::entry::{
    Entry, EntryKind, Meta, PERMISSION_BITS, Special, clean_path, path_of,
};

pub const BLOCK_BYTES: u64 = 512;
/// The limit on one member's headers. It is above the parser's own limits on extension headers and sparse maps.
const MOST_HEADER_BYTES: usize = 4 << 20;
const MOST_SPARSE_EXTENTS: usize = 65_536;
const MOST_GLOBAL_HEADERS_IN_A_ROW: usize = 16;

/// What a member's header and the extension headers before it say together.
pub struct Header {
    pub entry: Entry,
    /// The name as it was written, such as `./`.
    pub raw_path: Vec<u8>,
    /// The size of the body that follows, without its padding.
    pub(super) stored_size: u64,
    pub(super) sparse: Option<SparseMap>,
}

/// Where the stored bytes of a sparse file belong. The rest of it is zeros.
pub struct SparseMap {
    pub extents: Vec<Range<u64>>,
    pub real_size: u64,
}

impl SparseMap {
    /// Whether the extents are in order, lie within the file, and add up to what is stored.
    fn is_valid(&self, stored_size: u64) -> bool {
        let mut end = 0;
        let mut total = 0;
        for extent in &self.extents {
            if extent.start < end {
                return false;
            }
            end = extent.end;
            total += extent.end - extent.start;
        }
        end <= self.real_size && total == stored_size
    }
}

/// What the reader found where it expected a header.
pub enum Next {
    Header(Box<Header>),
    EndMarker,
    EndOfStream,
}

/// Whether the bytes begin with a tar header that has a valid checksum.
pub fn is_tar(head: &[u8]) -> bool {
    let Some(block) = head.first_chunk() else {
        return false;
    };
    tar_core::Header::from_bytes(block)
        .verify_checksum()
        .is_ok()
}

/// Reads the next member's header, with its extension headers. Global headers are skipped.
pub fn next_header(stream: &mut dyn Read) -> Result<Next> {
    let mut parser = new_parser();
    let mut buffer = Vec::with_capacity(BLOCK_BYTES as usize);
    let mut global_headers = 0;
    loop {
        match parser
            .parse(&buffer)
            .with_context(|| "a tar header is corrupt")?
        {
            ParseEvent::NeedData { min_bytes } => {
                if !read_more(stream, &mut buffer, min_bytes)? {
                    return Ok(Next::EndOfStream);
                }
            }
            ParseEvent::GlobalExtensions { .. } => {
                global_headers += 1;
                if global_headers > MOST_GLOBAL_HEADERS_IN_A_ROW {
                    bail!("the tar has an endless run of global headers");
                }
                buffer.clear();
            }
            ParseEvent::Entry { entry, .. } => return header(&entry, None).map(Next::Header),
            ParseEvent::SparseEntry {
                entry,
                sparse_map,
                real_size,
                ..
            } => {
                let extents = sparse_map
                    .iter()
                    .map(|part| part.offset..part.offset.saturating_add(part.length))
                    .collect();
                let sparse = SparseMap { extents, real_size };
                return header(&entry, Some(sparse)).map(Next::Header);
            }
            ParseEvent::End { .. } => return Ok(Next::EndMarker),
        }
    }
}

fn new_parser() -> Parser {
    let mut parser = Parser::new(Limits {
        max_sparse_entries: MOST_SPARSE_EXTENTS,
        ..Limits::default()
    });
    parser.set_allow_empty_path(true);
    // The parser rejects a PAX time before 1970. With such errors ignored, it uses the header's own field.
    parser.set_ignore_pax_errors(true);
    parser
}

/// Grows the buffer by whole blocks, to `min_bytes` or more. Returns false if the stream ends after nothing but zeros.
fn read_more(stream: &mut dyn Read, buffer: &mut Vec<u8>, min_bytes: usize) -> Result<bool> {
    let filled = buffer.len();
    let wanted = min_bytes
        .max(filled + 1)
        .next_multiple_of(BLOCK_BYTES as usize);
    if wanted > MOST_HEADER_BYTES {
        bail!(
            "a tar header is larger than the limit of {}",
            text::size(MOST_HEADER_BYTES as u64)
        );
    }
    buffer.resize(wanted, 0);
    let length = read_fully(stream, &mut buffer[filled..])?;
    if filled + length == wanted {
        return Ok(true);
    }
    if !is_all_zeros(buffer) {
        bail!("it is truncated inside a tar header");
    }
    Ok(false)
}

/// Converts the parser's entry to a `Header`, and validates its sparse map.
fn header(parsed: &ParsedEntry, sparse: Option<SparseMap>) -> Result<Box<Header>> {
    let path = clean_path(path_of(&parsed.path));
    let size = sparse.as_ref().map_or(parsed.size, |map| map.real_size);
    let kind = entry_kind(parsed, &path, size)?;
    if let Some(map) = &sparse
        && !map.is_valid(parsed.size)
    {
        bail!("the sparse map of {} is corrupt", path.display());
    }
    // As in Go, only a file has a body, whatever size another header states.
    let stored_size = match kind {
        EntryKind::File { .. } => parsed.size,
        _ => 0,
    };
    let meta = meta(parsed);
    Ok(Box::new(Header {
        entry: Entry { path, kind, meta },
        raw_path: parsed.path.to_vec(),
        stored_size,
        sparse,
    }))
}

fn entry_kind(parsed: &ParsedEntry, path: &Path, size: u64) -> Result<EntryKind> {
    let target = path_of(parsed.link_target.as_deref().unwrap_or_default());
    let major = parsed.dev_major.unwrap_or(0);
    let minor = parsed.dev_minor.unwrap_or(0);
    Ok(match parsed.entry_type {
        EntryType::Regular if parsed.path.ends_with(b"/") && parsed.size == 0 => {
            EntryKind::Directory
        }
        EntryType::Regular | EntryType::Continuous | EntryType::GnuSparse => {
            EntryKind::File { size }
        }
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
    })
}

fn meta(parsed: &ParsedEntry) -> Meta {
    let xattrs = parsed.xattrs.iter();
    Meta {
        mode: parsed.mode as u16 & PERMISSION_BITS,
        uid: parsed.uid as u32,
        gid: parsed.gid as u32,
        mtime: u32::try_from(parsed.mtime).unwrap_or(0),
        xattrs: xattrs
            .map(|(name, value)| (name.to_vec(), value.to_vec()))
            .collect(),
    }
}

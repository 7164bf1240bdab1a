//! Clang's offload bundles, which hold HIP's GPU code. A bundle starts on a page; the same bytes elsewhere are stray
//! constants.

use std::collections::BTreeSet;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Unaligned};

use crate::common::bytes::read_fully;

pub const PAGE: usize = 4096;
const PLAIN_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
/// Room for the list of targets, which has been up to 1.6 kB long.
const LIST_BYTES: usize = 16 << 10;
/// Enough for one whole zstd block, which is the least that decodes.
const COMPRESSED_START_BYTES: u64 = 192 << 10;
const MOST_TARGETS: usize = 256;
const LONGEST_ID: usize = 255;
const ZLIB: u16 = 0;
const ZSTD: u16 = 1;

/// One row of a plain bundle's list. Its id follows it.
#[derive(FromBytes, Unaligned)]
#[repr(C)]
struct ListEntry {
    _payload_offset: U64,
    _payload_size: U64,
    id_length: U64,
}

/// The fields that every version of a compressed bundle starts with.
#[derive(FromBytes, Unaligned)]
#[repr(C)]
struct CompressedPrefix {
    _magic: [u8; 4],
    version: U16,
    method: U16,
}

/// What a compressed bundle's header says, whatever its version.
struct Compressed {
    method: u16,
    header_bytes: usize,
    /// The size of the whole bundle. `None` in version 1, which does not state it.
    total_bytes: Option<u64>,
}

/// The start of a bundle that is still arriving.
struct PartialBundle {
    bytes: Vec<u8>,
    wanted: usize,
}

/// Collects the targets of every bundle in one file.
#[derive(Default)]
pub struct BundleScanner {
    pub targets: BTreeSet<String>,
    pub is_incomplete: bool,
    current: Option<PartialBundle>,
}

impl BundleScanner {
    /// Scans the next page of the file.
    pub fn feed(&mut self, page: &[u8]) {
        if let Some(wanted) = bytes_wanted(page) {
            self.close();
            self.current = Some(PartialBundle {
                bytes: Vec::new(),
                wanted,
            });
        }
        let Some(bundle) = &mut self.current else {
            return;
        };
        let lacking = bundle.wanted - bundle.bytes.len();
        bundle
            .bytes
            .extend_from_slice(&page[..page.len().min(lacking)]);
        if bundle.bytes.len() == bundle.wanted {
            self.close();
        }
    }

    /// Records the targets of the current bundle, from as much of it as has arrived.
    pub fn close(&mut self) {
        let Some(PartialBundle { bytes, .. }) = self.current.take() else {
            return;
        };
        let is_compressed = bytes.starts_with(COMPRESSED_MAGIC);
        let listed = if is_compressed {
            decompress_start(&bytes).and_then(|plain| listed_targets(&plain))
        } else {
            listed_targets(&bytes)
        };
        match listed {
            Some(targets) if self.targets.len() < MOST_TARGETS => self.targets.extend(targets),
            Some(_) => self.is_incomplete = true,
            None => self.is_incomplete |= is_compressed,
        }
    }
}

/// Returns how many bytes to keep of a bundle that starts on this page, or `None` if no bundle starts there.
fn bytes_wanted(page: &[u8]) -> Option<usize> {
    if page.starts_with(PLAIN_MAGIC) {
        return Some(LIST_BYTES);
    }
    let total_bytes = Compressed::parse(page)?.total_bytes.unwrap_or(u64::MAX);
    Some(total_bytes.min(COMPRESSED_START_BYTES) as usize)
}

impl Compressed {
    fn parse(bytes: &[u8]) -> Option<Self> {
        if !bytes.starts_with(COMPRESSED_MAGIC) {
            return None;
        }
        let (prefix, sizes) = CompressedPrefix::read_from_prefix(bytes).ok()?;
        let (header_bytes, total_bytes) = match prefix.version.get() {
            1 => (20, None),
            2 => (24, Some(U32::read_from_prefix(sizes).ok()?.0.get().into())),
            3 => (32, Some(U64::read_from_prefix(sizes).ok()?.0.get())),
            // A later version is reported as unknown, since decoding it as this one fails.
            4..=15 => (32, None),
            _ => return None,
        };
        let method = prefix.method.get();
        let has_payload = total_bytes.is_none_or(|total| total > header_bytes as u64);
        (has_payload && matches!(method, ZLIB | ZSTD)).then_some(Self {
            method,
            header_bytes,
            total_bytes,
        })
    }
}

/// Decompresses the start of a bundle, which holds its list of targets. A whole bundle expands to gigabytes.
fn decompress_start(bundle: &[u8]) -> Option<Vec<u8>> {
    let header = Compressed::parse(bundle)?;
    let payload = bundle.get(header.header_bytes..)?;
    let mut plain = vec![0; LIST_BYTES];
    let length = if header.method == ZLIB {
        read_fully(&mut flate2::bufread::ZlibDecoder::new(payload), &mut plain)
    } else {
        let mut decoder = zstd::Decoder::with_buffer(payload).ok()?.single_frame();
        decoder.window_log_max(31).ok()?;
        read_fully(&mut decoder, &mut plain)
    };
    plain.truncate(length.ok()?);
    Some(plain)
}

/// Reads the GPU targets from a plain bundle's list. Returns `None` if the list is truncated or invalid.
fn listed_targets(bundle: &[u8]) -> Option<BTreeSet<String>> {
    let (count, mut rest) = U64::read_from_prefix(bundle.strip_prefix(PLAIN_MAGIC)?).ok()?;
    let mut targets = BTreeSet::new();
    for _ in 0..count.get() {
        let (entry, after_entry) = ListEntry::read_from_prefix(rest).ok()?;
        let (id, after_id) =
            after_entry.split_at_checked(entry.id_length.get().try_into().ok()?)?;
        if id.len() > LONGEST_ID {
            return None;
        }
        if let Some(target) = target_of(std::str::from_utf8(id).ok()?) {
            targets.insert(target.to_owned());
        }
        rest = after_id;
    }
    Some(targets)
}

/// Extracts the target from an entry's id: `gfx90a:xnack+` from `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+`.
/// Splitting at the last hyphen would break `gfx9-4-generic`. Returns `None` for the host's entry.
fn target_of(id: &str) -> Option<&str> {
    if id.starts_with("host-") {
        return None;
    }
    let target = match id.split_once("--") {
        Some((_, target)) => target,
        None => &id[id.find("gfx")?..],
    };
    (!target.is_empty()).then_some(target)
}

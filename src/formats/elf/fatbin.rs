//! NVIDIA's fatbins. They are only 8-aligned and their magic occurs as a stray constant, so a match counts as a fatbin
//! only if its entries add up to its size. The format has no specification.

use std::collections::BTreeSet;

use memchr::memmem;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Unaligned};

/// The magic number, followed by the container's version and header size, which never vary.
pub const MAGIC: &[u8] = b"\x50\xed\x55\xba\x01\x00\x10\x00";
const ALIGNMENT: usize = 8;
const PTX: u16 = 1;
const MACHINE_CODE: u16 = 2;
const ENTRY_VERSION: u16 = 0x0101;
/// The most that is read of either header.
const HEADER_BYTES: usize = size_of::<EntryHeader>();

#[derive(FromBytes, Unaligned)]
#[repr(C)]
struct ContainerHeader {
    _magic: [u8; 8],
    entries_size: U64,
}

/// The first fields of an entry's header.
#[derive(FromBytes, Unaligned)]
#[repr(C)]
struct EntryHeader {
    kind: U16,
    version: U16,
    header_size: U32,
    payload_size: U64,
    _compressed_size: U32,
    _options_offset: U32,
    /// In a PTX entry, this field and the next give the version of the PTX language.
    minor_version: U16,
    major_version: U16,
    /// 80 means sm_80.
    architecture: U32,
}

/// A container whose entries are being followed.
struct Container {
    /// Where in the file the next header is.
    next: u64,
    /// Where in the file the container ends. `None` until its own header has been read.
    end: Option<u64>,
    targets: BTreeSet<String>,
    ptx_version: Option<(u16, u16)>,
}

/// Collects the targets of every fatbin in one file.
#[derive(Default)]
pub struct FatbinScanner {
    pub targets: BTreeSet<String>,
    pub ptx_version: Option<(u16, u16)>,
    position: u64,
    current: Option<Container>,
    /// The end of the block before, for headers that straddle two.
    carried: Vec<u8>,
}

impl FatbinScanner {
    /// Scans the next block of the file.
    pub fn feed(&mut self, block: &[u8]) {
        self.follow(block);
        self.carried = block[block.len().saturating_sub(HEADER_BYTES)..].to_vec();
        self.position += block.len() as u64;
    }

    /// Reads every header that ends in this block, and records the targets of each container that proves complete.
    fn follow(&mut self, block: &[u8]) {
        let block_end = self.position + block.len() as u64;
        let mut searched = 0;
        while let Some(mut container) = self
            .current
            .take()
            .or_else(|| self.search(block, &mut searched))
        {
            if container.next.saturating_add(HEADER_BYTES as u64) > block_end {
                self.current = Some(container);
                return;
            }
            if container
                .step(&self.header_at(container.next, block))
                .is_none()
            {
                continue;
            }
            if Some(container.next) == container.end {
                let consumed = container.next.min(block_end).saturating_sub(self.position);
                searched = searched.max(consumed as usize);
                self.targets.extend(container.targets);
                self.ptx_version = self.ptx_version.max(container.ptx_version);
            } else {
                self.current = Some(container);
            }
        }
    }

    /// Finds the next container that starts in this block, and moves `searched` past its magic.
    fn search(&self, block: &[u8], searched: &mut usize) -> Option<Container> {
        let mut matches = memmem::find_iter(&block[*searched..], MAGIC).map(|at| at + *searched);
        let start = matches.find(|at| at % ALIGNMENT == 0)?;
        *searched = start + MAGIC.len();
        Some(Container {
            next: self.position + start as u64,
            end: None,
            targets: BTreeSet::new(),
            ptx_version: None,
        })
    }

    /// Returns the header at this file offset. It may begin in the previous block.
    fn header_at(&self, offset: u64, block: &[u8]) -> Vec<u8> {
        let in_last_block = self.position.saturating_sub(offset) as usize;
        let before = &self.carried[self.carried.len().saturating_sub(in_last_block)..];
        let after = &block[offset.saturating_sub(self.position) as usize..];
        before
            .iter()
            .chain(after)
            .take(HEADER_BYTES)
            .copied()
            .collect()
    }
}

impl Container {
    /// Reads the container's header or one entry, and moves past it. Returns `None` if this is not a fatbin after all.
    fn step(&mut self, bytes: &[u8]) -> Option<()> {
        let Some(end) = self.end else {
            let (header, _) = ContainerHeader::read_from_prefix(bytes).ok()?;
            self.next += size_of::<ContainerHeader>() as u64;
            self.end = Some(self.next.checked_add(header.entries_size.get())?);
            return Some(());
        };
        let (entry, _) = EntryHeader::read_from_prefix(bytes).ok()?;
        let header_size = u64::from(entry.header_size.get());
        let architecture = entry.architecture.get();
        if entry.version.get() != ENTRY_VERSION
            || !(48..=1 << 16).contains(&header_size)
            || architecture > 999
        {
            return None;
        }
        if entry.kind.get() == PTX {
            let version = (entry.major_version.get(), entry.minor_version.get());
            self.ptx_version = self.ptx_version.max(Some(version));
        }
        match entry.kind.get() {
            PTX => self.targets.insert(format!("compute_{architecture}")),
            MACHINE_CODE => self.targets.insert(format!("sm_{architecture}")),
            _ => false,
        };
        self.next = self
            .next
            .checked_add(header_size)?
            .checked_add(entry.payload_size.get())?;
        (self.next <= end).then_some(())
    }
}

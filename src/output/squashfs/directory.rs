//! Encodes the names in one directory: runs of entries, each under a header, and an index of the headers.

use zerocopy::IntoBytes;

use super::metadata::MetadataTable;
use crate::formats::squashfs::layout::{
    DirectoryEntry, DirectoryHeader, DirectoryIndex, InodeType, MOST_ENTRIES_PER_HEADER,
    MetadataRef,
};

/// A name in the directory, whose inode has been written.
pub struct Child<'a> {
    pub name: &'a [u8],
    pub inode: MetadataRef,
    pub inode_number: u32,
    pub inode_type: InodeType,
}

/// What a directory's inode must say about its listing.
pub struct DirectoryTable {
    pub start: MetadataRef,
    pub size: u64,
    /// Lets the kernel go straight to the block that holds a name. It is stored after the inode.
    pub index: Vec<u8>,
    pub index_count: u16,
}

impl DirectoryTable {
    /// Appends the listing to the directory table. `children` are in the byte order of their names.
    pub fn write(table: &mut MetadataTable, children: &[Child]) -> Self {
        let mut listing = Self {
            start: table.end(),
            size: 0,
            index: Vec::new(),
            index_count: 0,
        };
        let mut indexed_block = listing.start.block();
        let mut rest = children;
        while let Some(first) = rest.first() {
            let block = table.end().block();
            if block != indexed_block && listing.index_count < u16::MAX {
                listing.add_to_index(block, first.name);
                indexed_block = block;
            }
            let (run, after_run) = rest.split_at(run_length(first, rest));
            let encoded = encode_run(first, run);
            table.add(&encoded);
            listing.size += encoded.len() as u64;
            rest = after_run;
        }
        listing
    }

    /// Adds an index record that points to the header which is about to be written.
    fn add_to_index(&mut self, block: u64, first_name: &[u8]) {
        let record = DirectoryIndex {
            index: (self.size as u32).into(),
            start: (block as u32).into(),
            name_size: (first_name.len() as u32 - 1).into(),
        };
        self.index.extend(record.as_bytes());
        self.index.extend(first_name);
        self.index_count += 1;
    }
}

/// Counts the children that fit under one header.
/// They share a block of inodes, and their inode numbers differ from the first's by 16 bits at most.
fn run_length(first: &Child, children: &[Child]) -> usize {
    children
        .iter()
        .take(MOST_ENTRIES_PER_HEADER)
        .take_while(|child| child.inode.block() == first.inode.block())
        .take_while(|child| i16::try_from(inode_offset(first, child)).is_ok())
        .count()
}

fn inode_offset(first: &Child, child: &Child) -> i64 {
    i64::from(child.inode_number) - i64::from(first.inode_number)
}

fn encode_run(first: &Child, run: &[Child]) -> Vec<u8> {
    let header = DirectoryHeader {
        count: (run.len() as u32 - 1).into(),
        start: (first.inode.block() as u32).into(),
        inode_number: first.inode_number.into(),
    };
    let mut encoded = header.as_bytes().to_vec();
    for child in run {
        let entry = DirectoryEntry {
            offset: child.inode.offset().into(),
            inode_offset: (inode_offset(first, child) as i16).into(),
            inode_type: child.inode_type.basic_code().into(),
            name_size: (child.name.len() as u16 - 1).into(),
        };
        encoded.extend(entry.as_bytes());
        encoded.extend(child.name);
    }
    encoded
}

//! Where each file's bytes are in the data area.

pub type Fingerprint = [u8; 32];

/// Where one file's bytes are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stored {
    /// A file smaller than a block shares one with others.
    Fragment { index: u32, offset: u32 },
    /// Counts the larger files in the order in which they came.
    Blocks(u32),
}

/// Indexed by inode. With a million files, a hash map's cache misses would cost seconds.
pub type StoredById = Vec<Option<Stored>>;

#[derive(Default)]
pub struct Run {
    pub start: u64,
    /// Each block's stored size, with its flag. A hole is 0.
    pub sizes: Vec<u32>,
}

/// Where everything in the finished data area is.
#[derive(Default)]
pub struct Data {
    pub(super) runs: Vec<Run>,
    /// For each larger file, its run. Duplicates share one.
    pub(super) run_of_file: Vec<u32>,
    pub fragments: Vec<(u64, u32)>,
    pub(super) small_contents: usize,
    /// Stands for all bytes of the area.
    pub fingerprint: Fingerprint,
    pub end: u64,
}

impl Data {
    pub fn run(&self, file: u32) -> &Run {
        &self.runs[self.run_of_file[file as usize] as usize]
    }

    /// Whether every byte that was written belongs to one of these files.
    pub fn holds_only<'a>(&self, files: impl Iterator<Item = &'a Stored>) -> bool {
        let content = |stored: &Stored| {
            if let Stored::Blocks(file) = *stored {
                Stored::Blocks(self.run_of_file[file as usize])
            } else {
                *stored
            }
        };
        let mut contents: Vec<Stored> = files.map(content).collect();
        contents.sort_unstable();
        contents.dedup();
        contents.len() == self.runs.len() + self.small_contents
    }
}

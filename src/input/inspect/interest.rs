//! How an analysis says which files it wants, before any layer is read.

use std::sync::Arc;

use super::facts::Fact;
use crate::common::blob::Blob;

/// A file as it begins to pass.
pub struct PassingFile<'a> {
    pub path: &'a str,
    pub name: &'a str,
    /// Its first block.
    pub head: &'a [u8],
}

impl<'a> PassingFile<'a> {
    pub fn new(path: &'a str, head: &'a [u8]) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path);
        Self { path, name, head }
    }
}

/// Reads a fact from a file and its bytes. Returns `None` if the file turns out to hold no such fact.
pub type ReadFact = fn(&PassingFile, &[u8]) -> Option<Arc<dyn Fact>>;

/// What to keep of a file.
#[derive(Clone, Copy, Debug)]
pub enum Keep {
    /// Every byte, so that it can be read and edited later.
    Content,
    /// A fact about the whole file. A file that is too large is reported as not analysed.
    FromWhole(ReadFact),
    /// A fact about the start of the file.
    FromStart(ReadFact),
    /// A fact about a table far inside a file that may be huge. `offset` finds it from the first block.
    FromTable {
        offset: fn(&[u8]) -> Option<u64>,
        read: ReadFact,
    },
    /// A fact about an archive that is read out of order, from a copy. A file that is too large is left out.
    FromArchive(fn(&Blob) -> Option<Arc<dyn Fact>>),
    /// Every byte, in the stash.
    /// This suits numerous files of which few will be read. A file that is too large is left out.
    Stashed,
}

/// A kind of file that an analysis wants. ELF files and wheels are always read, and nothing else is kept of them.
#[derive(Clone, Copy, Debug)]
pub struct Interest {
    pub wants: fn(&PassingFile) -> bool,
    pub keep: Keep,
}

//! What a provider hands to the loader. Any kind of program can be described so.

use std::path::PathBuf;

use crate::analysis::index::Binary;

/// What a unit stands for in a finding.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    /// Indexes the context's packages.
    Package(usize),
    Program,
    StandardLibrary,
}

/// A program, and the libraries that it opens once it runs.
#[derive(Default)]
pub struct Launch {
    /// Nothing for packages that no program in the image reads. They are judged against the image's C library.
    pub program: Option<Binary>,
    /// Folders whose libraries the program may have loaded by hand.
    pub preloadable: Vec<PathBuf>,
    pub units: Vec<Unit>,
}

/// Libraries that are reported together, such as those of one package.
pub struct Unit {
    pub owner: Owner,
    pub title: String,
    /// What the program itself opens.
    pub entry_points: Vec<Binary>,
    /// What is loaded through those, by dlopen, or never.
    pub others: Vec<Binary>,
}

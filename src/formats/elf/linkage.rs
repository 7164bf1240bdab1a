//! The symbols that a file defines and imports, in a form small enough to keep for every file of an image.

use object::elf::gnu_hash;

/// The symbols that the loader binds. Their versions are left out, since those are checked separately, by name.
#[derive(Debug, Default)]
pub struct Linkage {
    /// The defined symbols, sorted.
    /// Two names in 2^32 share a hash, which can hide a missing symbol but never invent one.
    defined: Box<[SymbolHash]>,
    /// The strong imports that some relocation uses.
    pub imports: Box<[Import]>,
}

/// A name's GNU hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SymbolHash(pub(super) u32);

/// A symbol that another file must define.
#[derive(Debug)]
pub struct Import {
    /// The symbol's name, cut short if it is long.
    pub name: Box<str>,
    pub hash: SymbolHash,
    /// It is bound as the file loads, even where functions are otherwise bound at their first call.
    pub is_immediate: bool,
}

impl SymbolHash {
    pub fn of(name: impl AsRef<[u8]>) -> Self {
        Self(gnu_hash(name.as_ref()))
    }
}

impl Linkage {
    pub fn new(mut defined: Vec<SymbolHash>, imports: Vec<Import>) -> Self {
        defined.sort_unstable();
        defined.dedup();
        Self {
            defined: defined.into(),
            imports: imports.into(),
        }
    }

    pub fn defines(&self, symbol: SymbolHash) -> bool {
        self.defined.binary_search(&symbol).is_ok()
    }

    pub fn defines_name(&self, name: &str) -> bool {
        self.defines(SymbolHash::of(name))
    }

    pub fn imports_name(&self, name: &str) -> bool {
        self.imports.iter().any(|import| &*import.name == name)
    }

    /// Returns the heap memory that the symbols take.
    pub fn retained_bytes(&self) -> usize {
        let names: usize = self.imports.iter().map(|import| import.name.len()).sum();
        size_of_val(&*self.defined) + size_of_val(&*self.imports) + names
    }
}

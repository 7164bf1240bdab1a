//! Binds imports to definitions, as `ldd -r` does.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::analysis::context::Context;
use crate::analysis::index::Binary;
use crate::formats::elf::file::Elf;
use crate::formats::elf::linkage::Import;

/// The imports of one file that nothing in a process defines.
#[derive(Clone)]
pub struct UndefinedSymbols {
    pub needed_by: Binary,
    /// Their indexes among the file's imports. Never empty.
    positions: Vec<usize>,
    /// The load itself fails. Otherwise the process ends at the first call of one.
    pub is_immediate: bool,
}

impl UndefinedSymbols {
    /// Returns the undefined imports, with those that are bound at once first.
    pub fn imports(&self) -> impl Iterator<Item = &Import> {
        let all = &self.needed_by.elf.linkage.imports;
        self.positions.iter().map(|&position| &all[position])
    }

    /// Collects the imports at these positions that `is_defined` does not find. Returns `None` if it finds them all.
    pub(super) fn among(
        binary: &Binary,
        positions: &[usize],
        binds_now: bool,
        is_defined: impl Fn(&Import) -> bool,
    ) -> Option<Self> {
        let imports = &binary.elf.linkage.imports;
        let mut positions = positions.to_vec();
        positions.retain(|&position| !is_defined(&imports[position]));
        positions.sort_by_key(|&position| !imports[position].is_immediate);
        let first = &imports[*positions.first()?];
        Some(Self {
            needed_by: binary.clone(),
            is_immediate: binds_now || first.is_immediate,
            positions,
        })
    }

    /// Returns the imports that stay undefined once `file` is in the process too, or `None` if it defines them all.
    pub(super) fn without(&self, file: &Elf, binds_now: bool) -> Option<Self> {
        Self::among(&self.needed_by, &self.positions, binds_now, |import| {
            file.linkage.defines(import.hash)
        })
    }
}

/// A cache of the imports that a file's directly needed libraries do not define.
///
/// Nearly every file is served by its own libraries, and by the same ones in every process.
/// The tree keeps each file alive, so its address can be the key.
#[derive(Default)]
struct Leftovers(RefCell<HashMap<Vec<*const Elf>, Rc<[usize]>>>);

/// Returns the positions of the imports that none of `libraries` defines, which must be found elsewhere in the process.
pub fn not_defined_by(context: &Context, binary: &Binary, libraries: &[&Binary]) -> Rc<[usize]> {
    let mut key = vec![Arc::as_ptr(&binary.elf)];
    key.extend(libraries.iter().map(|library| Arc::as_ptr(&library.elf)));
    let Leftovers(known) = context.remember(|_| Leftovers::default());
    let work_out = || {
        let mut positions = Vec::new();
        for (position, import) in binary.elf.linkage.imports.iter().enumerate() {
            if !libraries
                .iter()
                .any(|library| library.elf.linkage.defines(import.hash))
            {
                positions.push(position);
            }
        }
        positions.into()
    };
    known
        .borrow_mut()
        .entry(key)
        .or_insert_with(work_out)
        .clone()
}

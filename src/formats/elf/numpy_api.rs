//! Finds out which NumPy an extension module was compiled against.
//!
//! NumPy's headers make a module import NumPy's core by name, and that name changed with NumPy 2.

use memchr::memmem;

use super::seam::Seam;

/// The module that the C header imports, and the one in the messages of NumPy's declarations for Cython.
const IN_NUMPY_1: [&[u8]; 2] = [b"numpy.core._multiarray_umath", b"numpy.core.umath"];
/// The same names in NumPy 2. A module built against it may hold an old name as well, since it also runs under NumPy 1.
const IN_NUMPY_2: [&[u8]; 2] = [b"numpy._core._multiarray_umath", b"numpy._core.umath"];
const SHARED_END: &[u8] = b"umath";

/// Looks for both names as a file streams past.
#[derive(Default)]
pub struct NumpyScanner {
    has_old_name: bool,
    has_new_name: bool,
    seam: Seam,
}

impl NumpyScanner {
    /// Scans the next block of the file, and its boundary with the previous block.
    pub fn feed(&mut self, block: &[u8]) {
        let seam = self.seam.before(block, IN_NUMPY_2[0].len());
        self.search(&seam);
        self.search(block);
    }

    fn search(&mut self, bytes: &[u8]) {
        for start in memmem::find_iter(bytes, SHARED_END) {
            let up_to_name = &bytes[..start + SHARED_END.len()];
            self.has_old_name |= IN_NUMPY_1.iter().any(|name| up_to_name.ends_with(name));
            self.has_new_name |= IN_NUMPY_2.iter().any(|name| up_to_name.ends_with(name));
        }
    }

    pub fn needs_numpy_1(&self) -> bool {
        self.has_old_name && !self.has_new_name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_names_across_blocks() {
        let needs_numpy_1 = |padding: usize, names: &[&[u8]]| {
            let mut scanner = NumpyScanner::default();
            let file = [vec![0; padding], names.concat()].concat();
            file.chunks(64).for_each(|block| scanner.feed(block));
            scanner.needs_numpy_1()
        };
        for padding in 0..64 {
            assert!(needs_numpy_1(padding, &[IN_NUMPY_1[0]]));
            assert!(needs_numpy_1(padding, &[IN_NUMPY_1[1]]));
            assert!(!needs_numpy_1(padding, &[IN_NUMPY_1[0], IN_NUMPY_2[0]]));
            assert!(!needs_numpy_1(padding, &[SHARED_END]));
        }
    }
}

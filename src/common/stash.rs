//! Keeps files that may be wanted later, compressed and out of memory.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tempfile::SpooledTempFile;

/// Up to this much stays in memory, so that a small image needs no temporary folder.
const MEMORY_BYTES: usize = 4 << 20;

/// One nameless file that all threads append to. It is removed when the last `Stashed` in it is dropped.
#[derive(Clone, Debug, Default)]
pub struct Stash(Arc<Mutex<Weak<Mutex<SpooledTempFile>>>>);

/// The bytes of one file in a stash.
#[derive(Clone, Debug)]
pub struct Stashed {
    store: Arc<Mutex<SpooledTempFile>>,
    offset: u64,
    length: usize,
}

impl Stash {
    /// Compresses the bytes and appends them to the file, which spills into `tmpdir` once it outgrows memory.
    pub fn put(&self, bytes: &[u8], tmpdir: &Path) -> io::Result<Stashed> {
        let compressed = lz4_flex::compress_prepend_size(bytes);
        let store = self.store(tmpdir);
        let mut file = store.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = file.seek(SeekFrom::End(0))?;
        file.write_all(&compressed)?;
        drop(file);
        Ok(Stashed {
            store,
            offset,
            length: compressed.len(),
        })
    }

    /// Returns the shared file, or makes a new one if no `Stashed` uses it any more.
    fn store(&self, tmpdir: &Path) -> Arc<Mutex<SpooledTempFile>> {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(store) = current.upgrade() {
            return store;
        }
        let store = Arc::new(Mutex::new(SpooledTempFile::new_in(MEMORY_BYTES, tmpdir)));
        *current = Arc::downgrade(&store);
        store
    }
}

impl Stashed {
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut compressed = vec![0; self.length];
        let mut file = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.offset))?;
        file.read_exact(&mut compressed)?;
        lz4_flex::decompress_size_prepended(&compressed).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::testing::images::noise;

    #[test]
    fn only_what_outgrows_memory_needs_the_folder() {
        let stash = Stash::default();
        let small = stash.put(b"small", Path::new("/absent")).unwrap();
        let large = noise(1, MEMORY_BYTES + 1);
        assert!(stash.put(&large, Path::new("/absent")).is_err());
        assert_eq!(small.read().unwrap(), b"small");

        drop(small);
        let first = stash.put(b"first", &std::env::temp_dir()).unwrap();
        let second = stash.put(&large, &std::env::temp_dir()).unwrap();
        assert_eq!(first.read().unwrap(), b"first");
        assert!(second.read().unwrap() == large);
    }
}

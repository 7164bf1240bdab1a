//! The few files and folders that account for most of an image's size.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use crate::image::rootfs::tree::{Id, ROOT, Rootfs};
use crate::model::inventory::LargePart;

/// A part is large if it has at least one in this many of the image's bytes.
const SMALLEST_SHARE: u64 = 25;

/// How large an image's files are before compression, and where the bytes are.
pub struct Sizes {
    pub total_bytes: u64,
    /// The large parts, largest first. No byte is in two of them.
    pub parts: Vec<LargePart>,
}

impl Sizes {
    pub fn of(rootfs: &Rootfs) -> Self {
        let mut survey = Survey {
            rootfs,
            bytes: vec![0; rootfs.all_inodes().len()],
            is_counted: vec![false; rootfs.all_inodes().len()],
            threshold: 0,
            parts: Vec::new(),
        };
        let total_bytes = survey.add_up(ROOT);
        survey.threshold = (total_bytes / SMALLEST_SHARE).max(1);
        survey.list_parts(&mut PathBuf::from("/"), ROOT);
        survey.parts.sort_by_key(|part| Reverse(part.bytes));
        Self {
            total_bytes,
            parts: survey.parts,
        }
    }
}

/// Two walks of the tree: one adds up, and one picks the parts. Both vectors are indexed by inode.
struct Survey<'a> {
    rootfs: &'a Rootfs,
    /// The size of a file, or of all that is below a folder.
    bytes: Vec<u64>,
    /// Whether the first walk has met it. A file with several names counts under the first.
    is_counted: Vec<bool>,
    threshold: u64,
    parts: Vec<LargePart>,
}

impl Survey<'_> {
    /// Records and returns the bytes at or below an inode. A file that was counted before gives 0.
    fn add_up(&mut self, id: Id) -> u64 {
        if std::mem::replace(&mut self.is_counted[id as usize], true) {
            return 0;
        }
        let mut bytes = self.rootfs[id].file_size().unwrap_or(0);
        for (_, child) in self.rootfs.children(id) {
            bytes += self.add_up(child);
        }
        self.bytes[id as usize] = bytes;
        bytes
    }

    /// Lists the deepest large things at or below a path, and returns how many bytes they hold.
    fn list_parts(&mut self, path: &mut PathBuf, id: Id) -> u64 {
        // Take the size out, so that a further name of the file has none.
        let bytes = std::mem::take(&mut self.bytes[id as usize]);
        if bytes < self.threshold {
            return 0;
        }
        let mut listed = 0;
        if !is_python_package(path) {
            for (name, child) in self.rootfs.children(id) {
                path.push(name);
                listed += self.list_parts(path, child);
                path.pop();
            }
        }
        let rest = bytes.saturating_sub(listed);
        if rest < self.threshold {
            return listed;
        }
        self.parts.push(LargePart {
            path: path.display().to_string(),
            bytes: rest,
            is_rest: listed > 0,
        });
        bytes
    }
}

/// Whether a path is directly in a folder of Python packages.
/// People install and remove these whole, so they are not broken down further.
fn is_python_package(path: &Path) -> bool {
    path.parent().is_some_and(|folder| {
        folder.ends_with("site-packages") || folder.ends_with("dist-packages")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn names_the_deepest_large_parts_and_counts_a_byte_once() {
        let mut files = Tar::new()
            .file("opt/model/weights", vec![1; 5000])
            .hardlink("srv/weights", "opt/model/weights")
            .file("lib/site-packages/jaxlib/a.so", vec![1; 2000])
            .file("lib/site-packages/jaxlib/b.so", vec![1; 1000])
            .file("etc/small", vec![1; 100]);
        for number in 0..19 {
            files = files.file(&format!("opt/doc{number}"), vec![1; 100]);
        }
        let sizes = Sizes::of(&merge(&[files]).unwrap());
        let parts: Vec<_> = sizes
            .parts
            .iter()
            .map(|part| (part.path.as_str(), part.bytes, part.is_rest))
            .collect();
        assert_eq!(sizes.total_bytes, 10_000);
        assert_eq!(
            parts,
            [
                ("/opt/model/weights", 5000, false),
                ("/lib/site-packages/jaxlib", 3000, false),
                ("/opt", 1900, true)
            ]
        );
    }
}

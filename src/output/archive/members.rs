//! Copies an archive's files into a tar or a folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use tar::EntryType;

use super::tar_header::tar_header;
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt};
use crate::common::progress::ProgressReader;
use crate::common::resources::Resources;
use crate::formats::oci::digest::{Digest, Hasher, Hashing};

const BUFFER_BYTES: usize = 1 << 20;
/// The folders of a layout, each after its parent.
const FOLDERS: [&str; 2] = ["blobs/", "blobs/sha256/"];

/// An archive's files by path, which is also the order in which they are written.
pub type Members = BTreeMap<String, Member>;

/// One file of an archive.
pub struct Member {
    pub blob: Blob,
    /// The digest that it must still have when it is copied.
    pub digest: Option<Digest>,
}

impl Member {
    /// Passes the member's bytes to `write`, and checks their digest, since the input could have
    /// changed after the scan.
    fn copy(
        &self,
        resources: &Resources,
        write: impl FnOnce(&mut dyn Read) -> io::Result<()>,
    ) -> Result<()> {
        let reported = ProgressReader {
            inner: self.blob.reader(),
            progress: &resources.progress,
        };
        let mut hashing = Hashing {
            inner: reported,
            hasher: Hasher::new(self.digest.as_ref()),
        };
        write(&mut BufReader::with_capacity(BUFFER_BYTES, &mut hashing))?;
        let verified = hashing.hasher.finish();
        verified.with_context(|| "the input changed while it was read")?;
        Ok(())
    }
}

pub fn write_tar(file: &File, members: &Members, resources: &Resources) -> Result<()> {
    let mut builder = tar::Builder::new(BufWriter::with_capacity(BUFFER_BYTES, file));
    // Apptainer extracts an OCI archive without making missing folders.
    for folder in FOLDERS {
        let mut header = tar_header(EntryType::Directory, 0o755, 0);
        builder.append_data(&mut header, folder, io::empty())?;
    }
    for (path, member) in members {
        let mut header = tar_header(EntryType::Regular, 0o644, member.blob.size);
        member.copy(resources, |body| {
            builder.append_data(&mut header, path, body)
        })?;
    }
    builder.into_inner()?.flush()?;
    Ok(())
}

pub fn write_folder(root: &Path, members: &Members, resources: &Resources) -> Result<()> {
    // One level at a time, so that a folder removed by a signal handler is not made again.
    for folder in FOLDERS {
        fs::create_dir(root.join(folder))?;
    }
    for (path, member) in members {
        let file = File::create(root.join(path))?;
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, &file);
        member.copy(resources, |body| io::copy(body, &mut writer).map(drop))?;
        writer.flush()?;
        file.sync_all()?;
    }
    Ok(())
}

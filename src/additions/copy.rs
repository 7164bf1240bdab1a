//! Copies a file or folder from this machine into the image.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::layer::{FileBody, NewLayer};
use super::listing::{Item, ItemKind, Listing, file_kind};
use super::workbench::Workbench;
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::entry::clean_path;
use crate::formats::oci::digest::{Digest, Hasher};
use crate::image::rootfs::tree::Rootfs;
use crate::model::addition::{Addition, AdditionKind};

/// What becomes of a folder whose destination is a folder too.
#[derive(Clone, Copy, PartialEq)]
pub enum CopyStyle {
    /// Its content goes there, so that adding it again gives the same tree.
    Docker,
    /// It goes inside, unless its path ends in `/.`.
    Cp,
}

/// One `--add`, or one source in `%files`.
pub struct FileCopy {
    pub listing: Listing,
    /// As it was typed, since a `/` at its end says that it is a folder.
    pub destination: PathBuf,
    pub style: CopyStyle,
}

impl FileCopy {
    /// Makes one layer of it.
    pub fn apply(&self, bench: &mut Workbench) -> Result<()> {
        let path = self.place_in(&bench.image.rootfs);
        let source = self.listing.root.display().to_string();
        let step = format!("COPY {} # sifready", path.display());
        let digest = bench
            .add_layer(&step, |layer| self.write(layer, &path))
            .with_context(|| format!("cannot add {source}"))?;
        let kind = if self.listing.is_folder() {
            AdditionKind::Folder
        } else {
            AdditionKind::File
        };
        bench.image.added.push(Addition {
            kind,
            source,
            path: path.display().to_string(),
            digest: digest.to_string(),
            name: None,
            version: None,
            replaces: None,
        });
        Ok(())
    }

    /// The paths that its files may get, as far as that can be said before the image has been read.
    pub fn possible_paths(&self) -> Vec<PathBuf> {
        let mut roots = vec![clean_path(&self.destination)];
        roots.extend(self.place_inside_destination());
        let mut paths = Vec::new();
        for root in &roots {
            for item in &self.listing.items {
                paths.push(item.path_under(root));
            }
        }
        paths
    }

    fn place_in(&self, rootfs: &Rootfs) -> PathBuf {
        let ends_in_a_slash = self.destination.as_os_str().as_bytes().ends_with(b"/");
        if (ends_in_a_slash || rootfs.is_directory(&self.destination))
            && let Some(inside) = self.place_inside_destination()
        {
            return inside;
        }
        clean_path(&self.destination)
    }

    /// Where it goes if the destination is a folder. Nothing where only its content does.
    fn place_inside_destination(&self) -> Option<PathBuf> {
        let names_content = self.listing.root.as_os_str().as_bytes().ends_with(b"/.");
        if self.listing.is_folder() && (self.style == CopyStyle::Docker || names_content) {
            return None;
        }
        let name = self.listing.root.file_name()?;
        Some(clean_path(&self.destination).join(name))
    }

    /// Returns the digest of a file's bytes, or of a line for each name in a folder.
    fn write(&self, layer: &mut NewLayer, root: &Path) -> Result<Digest> {
        let mut folder_hasher = Hasher::new(None);
        for item in &self.listing.items {
            let path = item.path_under(root);
            let description = match &item.kind {
                ItemKind::Folder => {
                    layer.folder(&path)?;
                    b"folder".to_vec()
                }
                ItemKind::Symlink(target) => {
                    layer.symlink(&path, target)?;
                    [b"link ", target.as_os_str().as_bytes()].concat()
                }
                &ItemKind::File {
                    size,
                    is_executable,
                    ..
                } => {
                    let digest = self.write_file(layer, item, &path, size, is_executable)?;
                    if !self.listing.is_folder() {
                        return Ok(digest);
                    }
                    let kind = if is_executable { "program" } else { "file" };
                    format!("{kind} {digest}").into_bytes()
                }
            };
            let name = item.relative.as_os_str().as_bytes();
            folder_hasher.update(&[name, b"\0", &description, b"\0"].concat());
        }
        folder_hasher.finish()
    }

    fn write_file(
        &self,
        layer: &mut NewLayer,
        item: &Item,
        path: &Path,
        size: u64,
        is_executable: bool,
    ) -> Result<Digest> {
        let source = item.path_under(&self.listing.root);
        let mut file = File::open(&source).with_context(|| source.display())?;
        let body = FileBody {
            size,
            is_executable,
            bytes: &mut file,
        };
        let digest = layer.file(path, body)?;
        if file_kind(&file.metadata()?) != item.kind {
            bail!(
                "{} changed while it was read; run again when nothing writes to it",
                source.display()
            );
        }
        Ok(digest)
    }
}

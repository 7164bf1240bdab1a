//! Copies a file or folder from this machine into the image.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::layer::{FileBody, NewLayer, is_an_added_link, public_mode};
use super::listing::{Item, ItemKind, Listing, file_kind};
use super::transaction::Transaction;
use crate::analysis::secrets::credential::is_throwaway;
use crate::analysis::secrets::has_a_known_shape;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::formats::entry::clean_path;
use crate::formats::oci::digest::{Digest, Hasher};
use crate::image::Image;
use crate::image::launcher::paths::{FOLDER, SECTION_FILES, WRITTEN_BY_SIFREADY};
use crate::image::privacy::Privacy;
use crate::image::rootfs::tree::{Kind, Rootfs};
use crate::model::addition::{Addition, AdditionKind};

/// What becomes of a folder whose destination is a folder too.
#[derive(Clone, Copy, PartialEq)]
pub enum CopyStyle {
    /// Its content goes there, so that adding it again gives the same tree.
    Docker,
    /// It goes inside, unless its path ends in `/.`. A file that is overwritten keeps its mode.
    Cp {
        /// Other sources of the same line have this destination.
        is_one_of_several: bool,
    },
}

/// One `--add`, or one source in `%files`.
pub struct FileCopy {
    pub listing: Listing,
    /// As it was typed, since a `/` at its end says that it is a folder.
    pub destination: PathBuf,
    pub style: CopyStyle,
}

/// A copy whose place in the image is known.
pub struct PlacedCopy<'a> {
    copy: &'a FileCopy,
    root: PathBuf,
}

impl PlacedCopy<'_> {
    /// Writes the files as one layer, and returns their digest.
    pub fn write_layer(&self, transaction: &mut Transaction) -> Result<Digest> {
        let step = format!("COPY {} # sifready", self.root.display());
        let links = self.links_that_became_folders(&transaction.image.rootfs);
        let written =
            transaction.add_layer(&step, |layer| self.copy.write(layer, &self.root, &links));
        written.with_context(|| format!("cannot add {}", self.copy.listing.root.display()))
    }

    /// Each of its items, with that item's path in the image.
    fn items(&self) -> impl Iterator<Item = (&Item, PathBuf)> {
        self.copy
            .listing
            .items
            .iter()
            .map(|item| (item, item.path_under(&self.root)))
    }

    /// The links that an earlier `--add` made where this one has a folder. The image's own links are followed instead.
    fn links_that_became_folders(&self, rootfs: &Rootfs) -> HashSet<&Path> {
        let folders = self
            .items()
            .skip(1)
            .filter(|(item, _)| item.kind == ItemKind::Folder);
        let at_links = folders.filter(|(_, path)| {
            self.copy.style == CopyStyle::Docker
                && rootfs.get_link(path).is_some_and(is_an_added_link)
        });
        at_links.map(|(item, _)| item.relative.as_path()).collect()
    }

    /// Whether this layer or a later one has replaced or removed any of its files.
    pub fn is_displaced(&self, rootfs: &Rootfs, first_layer: u32) -> bool {
        let mut files = self
            .items()
            .filter(|(item, _)| item.kind != ItemKind::Folder);
        files.any(|(_, path)| {
            rootfs
                .get_link(path)
                .is_none_or(|file| file.layer.is_none_or(|layer| layer >= first_layer))
        })
    }

    /// Records the files that not every user of this machine could read, and those that spell out a secret.
    pub fn note_private_files(&self, image: &mut Image) -> Result<()> {
        for (item, path) in self.items() {
            let source = item.path_under(&self.copy.listing.root);
            let reason = match item.kind {
                ItemKind::File { size, .. }
                    if holds_a_secret(&source, size, &path, &image.logins)? =>
                {
                    Privacy::HoldsASecret
                }
                _ if item.is_restricted => Privacy::Restricted(source),
                _ => continue,
            };
            image.private_files.push((path, reason));
        }
        Ok(())
    }

    /// Refuses a copy that a build would not make as its author means it.
    fn ensure_cp_is_plain(&self, rootfs: &Rootfs, is_one_of_several: bool) -> Result<()> {
        let destination = &self.copy.destination;
        if is_one_of_several && !self.copy.is_into_a_folder(rootfs) {
            bail!(
                "several files are copied to {}, which is not a folder; end it with `/`",
                destination.display()
            );
        }
        // The build's `cp` runs on the host, where such a link leads elsewhere.
        let is_link = |path: &PathBuf| {
            rootfs
                .get_link(path)
                .is_some_and(|inode| matches!(inode.kind, Kind::Symlink(_)))
        };
        match self.items().map(|(_, path)| path).find(is_link) {
            Some(link) => bail!(
                "%files would write through the link {}; name the file that it leads to",
                link.display()
            ),
            None => Ok(()),
        }
    }

    /// Makes a script of the runtime that it brings count, in place of the definition file's section for that script.
    /// Refuses a file that sifready must write itself.
    fn take_over_runtime_files(&self, image: &mut Image) -> Result<()> {
        for (_, path) in self.items().filter(|(_, path)| path.starts_with(FOLDER)) {
            if WRITTEN_BY_SIFREADY.iter().any(|own| path == Path::new(own)) {
                bail!(
                    "cannot add {}: sifready writes that file itself",
                    path.display()
                );
            }
            let section = SECTION_FILES
                .iter()
                .find(|(_, file)| path == Path::new(file));
            if let (Some(definition), Some((section, _))) = (&mut image.definition, section) {
                definition.clear_sections(section);
            }
        }
        Ok(())
    }
}

impl FileCopy {
    /// Adds the file or folder as one layer, and records it as an addition.
    pub fn apply(&self, transaction: &mut Transaction) -> Result<PlacedCopy<'_>> {
        let placed = PlacedCopy {
            copy: self,
            root: self.place_in(&transaction.image.rootfs),
        };
        match self.style {
            CopyStyle::Docker => placed.take_over_runtime_files(transaction.image)?,
            CopyStyle::Cp { is_one_of_several } => {
                placed.ensure_cp_is_plain(&transaction.image.rootfs, is_one_of_several)?
            }
        }
        let digest = placed.write_layer(transaction)?;

        let kind = if self.listing.is_folder() {
            AdditionKind::Folder
        } else {
            AdditionKind::File
        };
        let addition = Addition::new(
            kind,
            self.listing.root.display().to_string(),
            &placed.root,
            digest,
        );
        let added = &mut transaction.image.added;
        added.retain(|earlier| earlier.kind != AdditionKind::File || earlier.path != addition.path);
        added.push(addition);
        Ok(placed)
    }

    /// Adds the file or folder as one layer, and returns its digest. The caller records it.
    pub fn write_layer(&self, transaction: &mut Transaction) -> Result<Digest> {
        PlacedCopy {
            copy: self,
            root: self.place_in(&transaction.image.rootfs),
        }
        .write_layer(transaction)
    }

    /// Records its private files in an image into which the real builder has copied it.
    pub fn note_private_files_after_build(&self, image: &mut Image) -> Result<()> {
        let inside = self
            .name_inside_a_folder()
            .map(|name| clean_path(&self.destination).join(name));
        let root = inside
            .filter(|inside| image.rootfs.exists(inside))
            .unwrap_or(clean_path(&self.destination));
        PlacedCopy { copy: self, root }.note_private_files(image)
    }

    /// The paths that its files may get, as far as that can be said before the image has been read.
    pub fn possible_paths(&self) -> Vec<PathBuf> {
        let mut roots = vec![clean_path(&self.destination)];
        roots.extend(
            self.name_inside_a_folder()
                .map(|name| clean_path(&self.destination).join(name)),
        );
        let mut paths = Vec::new();
        for root in &roots {
            for item in &self.listing.items {
                paths.push(item.path_under(root));
            }
        }
        paths
    }

    /// The path that its root gets in the image.
    fn place_in(&self, rootfs: &Rootfs) -> PathBuf {
        let mut destination = clean_path(&self.destination);
        if self.style != CopyStyle::Docker
            && let Some(resolved) = rootfs.resolve(&self.destination)
        {
            destination = resolved.path;
        }
        match self.name_inside_a_folder() {
            Some(name) if self.is_into_a_folder(rootfs) => destination.join(name),
            _ => destination,
        }
    }

    fn is_into_a_folder(&self, rootfs: &Rootfs) -> bool {
        self.destination.as_os_str().as_bytes().ends_with(b"/")
            || rootfs.is_directory(&self.destination)
    }

    /// The name that it gets if the destination is a folder. `None` where only its content goes there.
    fn name_inside_a_folder(&self) -> Option<&OsStr> {
        let names_content = self.listing.root.as_os_str().as_bytes().ends_with(b"/.");
        if self.listing.is_folder() && (self.style == CopyStyle::Docker || names_content) {
            return None;
        }
        self.listing.root.file_name()
    }

    /// Returns the digest of a file's bytes, or of a line for each name in a folder.
    fn write(
        &self,
        layer: &mut NewLayer,
        root: &Path,
        replaced_links: &HashSet<&Path>,
    ) -> Result<Digest> {
        let real_root = layer.real_path(root)?;
        let root = if self.listing.is_folder() {
            &real_root
        } else {
            root
        };
        let mut folder_hasher = Hasher::new(None);
        for item in &self.listing.items {
            let path = item.path_under(root);
            let description = match &item.kind {
                ItemKind::Folder => {
                    if replaced_links.contains(item.relative.as_path()) {
                        layer.folder_over_link(&path)?;
                    } else {
                        layer.folder(&path)?;
                    }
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
        let overwritten = layer
            .existing(path)
            .filter(|_| self.style != CopyStyle::Docker);
        let body = FileBody {
            size,
            mode: overwritten.map_or(public_mode(is_executable), |file| file.meta.mode),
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

/// Whether a text file has one of these logins in it, a token of a known shape, or a password in a URL.
fn holds_a_secret(source: &Path, size: u64, in_image: &Path, logins: &[String]) -> Result<bool> {
    if size > limits::SCRIPT_BYTES {
        return Ok(false);
    }
    let Ok(text) = String::from_utf8(fs::read(source).with_context(|| source.display())?) else {
        return Ok(false);
    };
    let has_a_login = logins.iter().any(|login| text.contains(login));
    Ok(has_a_login || (!is_throwaway(&in_image.to_string_lossy()) && has_a_known_shape(&text)))
}

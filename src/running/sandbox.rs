//! An image unpacked into a temporary folder, which a runtime can start or build on.

use std::collections::{BTreeMap, HashMap, hash_map};
use std::fs::{File, Permissions};
use std::io::BufReader;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

use crate::common::error::{Result, ResultExt};
use crate::common::resources::{Resources, ScratchFolder};
use crate::formats::entry::Meta;
use crate::formats::shell::quote::quote_if_needed;
use crate::image::Image;
use crate::image::contents::read_files;
use crate::image::launcher::paths::{MOUNT_FILES, MOUNT_FOLDERS};
use crate::image::rootfs::tree::{Content, Id, Inode, Kind, Rootfs};
use crate::input::layer::Storage;
use crate::input::scan::EntryPosition;

const OWNER_ALL: u32 = 0o700;
/// The folders that hold most of an image, and that a builder does not touch before `%setup`.
const LARGE_FOLDERS: [&str; 2] = ["/usr", "/opt"];

/// A folder that holds an image's files. It is removed when it is dropped.
pub struct Sandbox {
    scratch: ScratchFolder,
    /// What stands at each path of the image now.
    written: BTreeMap<PathBuf, Written>,
}

/// What tells one version of a file from another.
#[derive(PartialEq)]
enum Written {
    Folder {
        mode: u16,
    },
    Link(PathBuf),
    File {
        mode: u16,
        mtime: u32,
        size: u64,
        content: Fingerprint,
    },
}

/// What tells one content from another.
#[derive(PartialEq)]
enum Fingerprint {
    /// An added file also differs in its time, which comes from its content.
    InLayer(EntryPosition),
    Hash(blake3::Hash),
}

impl Sandbox {
    pub fn new(resources: &Resources) -> Result<Self> {
        Ok(Self {
            scratch: resources.scratch_folder()?,
            written: BTreeMap::new(),
        })
    }

    /// The image's root.
    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("root")
    }

    /// Takes the large folders out of the root, so that a builder need not copy them. Returns the lines of `%setup`
    /// that move them into the builder's own root, if there are any. The folder cannot be updated after this.
    pub fn set_large_folders_aside(&self, rootfs: &Rootfs) -> Option<Vec<String>> {
        // A builder makes these before `%setup`, and a link may lead from one of them into a large folder.
        let mount_points = MOUNT_FOLDERS
            .iter()
            .map(|(path, _)| path)
            .chain(&MOUNT_FILES);
        let needed =
            Vec::from_iter(mount_points.filter_map(|path| Some(rootfs.resolve(path)?.path)));
        let mut lines = Vec::new();
        for folder in LARGE_FOLDERS {
            let aside = self.scratch.path().join(&folder[1..]);
            if rootfs.get_link(folder).is_some_and(Inode::is_directory)
                && !needed.iter().any(|path| path.starts_with(folder))
                && fs::rename(self.on_disk(Path::new(folder)), &aside).is_ok()
            {
                let aside = quote_if_needed(&aside.to_string_lossy());
                lines.push(format!("mv -T {aside} \"$SINGULARITY_ROOTFS\"{folder}"));
            }
        }
        // A builder traces each line, and these are not the user's.
        (!lines.is_empty()).then(|| {
            [
                vec!["{ set +x; } 2>/dev/null".into()],
                lines,
                vec!["set -x".into()],
            ]
            .concat()
        })
    }

    fn on_disk(&self, path: &Path) -> PathBuf {
        self.root().join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Makes the folder hold this image, and writes only what differs. All its files belong to this user.
    pub fn update(&mut self, image: &Image, resources: &Resources) -> Result<()> {
        let updated = self.try_update(image, resources);
        updated.with_context(|| {
            format!(
                "cannot unpack the image in {} (see --tmpdir)",
                resources.tmpdir.display()
            )
        })
    }

    fn try_update(&mut self, image: &Image, resources: &Resources) -> Result<()> {
        let wanted = describe(&image.rootfs);
        self.set_folder_modes(OWNER_ALL)?;
        for (path, old) in self.written.iter().rev() {
            match (old, wanted.get(path)) {
                (Written::Folder { .. }, Some(Written::Folder { .. })) => {}
                (_, new) if new == Some(old) => {}
                (Written::Folder { .. }, _) => fs::remove_dir_all(self.on_disk(path))?,
                _ => fs::remove_file(self.on_disk(path))?,
            }
        }

        let mut files = Vec::new();
        for (path, new) in &wanted {
            match (new, self.written.get(path)) {
                (Written::Folder { .. }, Some(Written::Folder { .. })) => {}
                (_, old) if old == Some(new) => {}
                (Written::Folder { .. }, _) => fs::create_dir(self.on_disk(path))?,
                (Written::Link(target), _) => symlink(target, self.on_disk(path))?,
                (Written::File { .. }, _) => files.push(path.clone()),
            }
        }
        self.write_files(image, files, resources)?;
        self.written = wanted;
        self.set_folder_modes(0)
    }

    /// Gives each folder the mode that it has in the image, with these bits added.
    fn set_folder_modes(&self, added_bits: u32) -> Result<()> {
        let mut folders: Vec<(&PathBuf, u32)> = Vec::new();
        for (path, written) in &self.written {
            if let Written::Folder { mode } = written {
                folders.push((path, u32::from(*mode) | added_bits));
            }
        }
        // A closed folder is opened before what is in it, and closed after.
        if added_bits == 0 {
            folders.reverse();
        }
        for (path, mode) in folders {
            fs::set_permissions(self.on_disk(path), Permissions::from_mode(mode))?;
        }
        Ok(())
    }

    /// Writes the regular files at these paths. Further names of one file become hard links.
    fn write_files(&self, image: &Image, paths: Vec<PathBuf>, resources: &Resources) -> Result<()> {
        let rootfs = &image.rootfs;
        let mut first_names: HashMap<Option<Id>, PathBuf> = HashMap::new();
        let mut further_names = Vec::new();
        let mut to_copy = Vec::new();
        for path in paths {
            match first_names.entry(rootfs.find(&path)) {
                hash_map::Entry::Occupied(first) => further_names.push((first.get().clone(), path)),
                hash_map::Entry::Vacant(place) => {
                    place.insert(path.clone());
                    to_copy.extend((!self.link_to_original(image, &path)).then_some(path));
                }
            }
        }

        read_files(image, &to_copy, resources, &mut |index, body| {
            let meta = rootfs
                .get(&to_copy[index])
                .map(|inode| inode.meta.clone())
                .unwrap_or_default();
            let mut file = File::create_new(self.on_disk(&to_copy[index]))?;
            io::copy(&mut BufReader::with_capacity(1 << 17, body), &mut file)?;
            file.set_modified(UNIX_EPOCH + Duration::from_secs(meta.mtime.into()))?;
            Ok(file.set_permissions(Permissions::from_mode(meta.mode.into()))?)
        })?;
        for (first, further) in further_names {
            fs::hard_link(self.on_disk(&first), self.on_disk(&further))?;
        }
        Ok(())
    }

    /// Links a file that is unchanged to the one in the folder that a build of this job has left. Returns whether it did.
    fn link_to_original(&self, image: &Image, path: &Path) -> bool {
        let Some(Storage::Folder(original)) =
            image.source.layers().first().map(|layer| &layer.content)
        else {
            return false;
        };
        let rootfs = &image.rootfs;
        let is_unchanged = rootfs
            .find(path)
            .is_some_and(|id| rootfs[id].layer == Some(0) && !rootfs.changed.contains(&id));
        let source = original.join(path.strip_prefix("/").unwrap_or(path));
        image.was_built_here && is_unchanged && fs::hard_link(source, self.on_disk(path)).is_ok()
    }
}

/// What is to stand at each path. Devices and pipes are left out, since no user can make or use them there.
fn describe(rootfs: &Rootfs) -> BTreeMap<PathBuf, Written> {
    let mut all = BTreeMap::from([(PathBuf::from("/"), Written::Folder { mode: 0o755 })]);
    rootfs.walk_all(|path, id| {
        let Meta { mode, mtime, .. } = rootfs[id].meta;
        let written = match &rootfs[id].kind {
            Kind::Directory(_) => Written::Folder { mode },
            Kind::Symlink(target) => Written::Link(target.clone()),
            Kind::File {
                size,
                content: Content::Layer(position),
                ..
            } => Written::File {
                mode,
                mtime,
                size: *size,
                content: Fingerprint::InLayer(*position),
            },
            Kind::File { size, .. } => {
                let content =
                    Fingerprint::Hash(blake3::hash(rootfs[id].bytes().unwrap_or_default()));
                Written::File {
                    mode,
                    mtime,
                    size: *size,
                    content,
                }
            }
            Kind::Special(_) => return,
        };
        all.entry(path.to_owned()).or_insert(written);
    });
    all
}

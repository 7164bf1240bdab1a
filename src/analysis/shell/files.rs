//! What a script finds when it looks at the file system: the image's files, unless the host or a build may change them.

use std::path::{Path, PathBuf};

use super::evaluator::{Evaluator, Purpose};
use super::event::Action;
use super::value::Value;
use crate::analysis::access::mode;
use crate::analysis::mounts::TEMPORARY_FOLDERS;
use crate::formats::shell::pattern::Files;
use crate::image::rootfs::tree::Kind;

impl Evaluator<'_> {
    /// A path as it is from the root. One in the caller's folder may be anywhere.
    pub(super) fn absolute(&self, path: &Value) -> Value {
        if path
            .alternatives()
            .iter()
            .all(|text| text.known().is_some_and(|text| text.starts_with('/')))
        {
            return path.clone();
        }
        match (self.state.working_folder().known(), path.known()) {
            (Some(folder), Some(name)) => (&Path::new(folder).join(name).to_string_lossy()).into(),
            _ => Value::unknown(),
        }
    }

    /// The path that a name has under Docker, where the folder is WORKDIR until a script changes it.
    pub(super) fn path_of(&self, name: &str) -> Option<PathBuf> {
        if name.starts_with('/') {
            return Some(name.into());
        }
        Some(Path::new(self.state.folder.likely()?).join(name))
    }

    /// The path at which the image decides what a name is. `None` where the host, a build or a script may decide.
    pub(super) fn path_in_image(&self, name: &str) -> Option<PathBuf> {
        let path = PathBuf::from(self.absolute(&name.into()).known()?);
        let is_written = self.written.iter().any(|written| {
            path.starts_with(written)
                || written.starts_with(&path) && !self.rootfs.is_directory(&path)
        });
        if is_written
            || self.mounts.is_mounted_over(&path)
            || self.mounts.image.source.is_config_only()
        {
            return None;
        }
        let may_appear =
            || self.mounts.may_come_from_the_host(&path) || self.mounts.image.may_gain_files();
        (self.purpose == Purpose::Build || self.rootfs.get_link(&path).is_some() || !may_appear())
            .then_some(path)
    }

    /// Evaluates a test such as `-d` on a file. `None` where the result is not known.
    pub(super) fn test_file(&self, operator: &str, name: &str) -> Option<bool> {
        const OTHERS_READ: u16 = 0o004;
        const OTHERS_EXECUTE: u16 = 0o001;
        if name.is_empty() {
            return Some(false);
        }
        if TEMPORARY_FOLDERS.contains(&name) && matches!(operator, "-d" | "-e") {
            return Some(true);
        }
        let path = self.path_in_image(name)?;
        let must_be_a_folder = name.ends_with('/') || name.ends_with("/.");
        if matches!(operator, "-L" | "-h") && !must_be_a_folder {
            return Some(
                self.rootfs
                    .get_link(&path)
                    .is_some_and(|inode| matches!(inode.kind, Kind::Symlink(_))),
            );
        }
        let Some(inode) = self
            .rootfs
            .get(&path)
            .filter(|inode| inode.is_directory() || !must_be_a_folder)
        else {
            let target = self.rootfs.resolve(&path)?.path;
            return (self.purpose == Purpose::Build
                || !self.mounts.may_come_from_the_host(&target))
            .then_some(false);
        };
        match operator {
            "-e" => Some(true),
            "-d" => Some(inode.is_directory()),
            "-f" => Some(inode.file_size().is_some()),
            "-s" => inode.file_size().map(|size| size > 0),
            "-x" if inode.meta.mode & mode::ANY_EXECUTE == 0 => Some(false),
            "-x" if inode.meta.mode & OTHERS_EXECUTE != 0 => Some(true),
            "-r" if inode.meta.mode & OTHERS_READ != 0 => Some(true),
            _ => None,
        }
    }

    /// The file that the shell would start for a command's name. On PATH, one that is not executable comes last.
    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        if name.contains('/') {
            return self.path_of(name).filter(|path| self.rootfs.is_file(path));
        }
        let path = self.state.search_path("PATH");
        let folders = path.iter().filter(|folder| folder.starts_with('/'));
        let mut files = folders
            .map(|folder| Path::new(folder).join(name))
            .filter(|file| self.rootfs.is_file(file))
            .peekable();
        let first = files.peek().cloned();
        files.find(|file| self.is_executable(file)).or(first)
    }

    pub(super) fn is_executable(&self, path: &Path) -> bool {
        self.rootfs
            .get(path)
            .is_some_and(|inode| inode.meta.mode & mode::ANY_EXECUTE != 0)
    }

    /// Whether a name that is in none of PATH's known folders is certainly no command.
    pub(super) fn is_search_complete(&self) -> bool {
        let variable = self.state.variable("PATH");
        let path = variable.value.as_search_path();
        // A folder that is mounted or relative may hold anything.
        let is_the_images = |folder: &str| {
            let folder = Path::new(folder);
            folder.is_absolute()
                && !self.mounts.is_mounted_over(folder)
                && !self
                    .written
                    .iter()
                    .any(|written| written.starts_with(folder))
        };
        path.is_complete
            && !variable.may_be_unset
            && path.iter().all(is_the_images)
            && !self.state.has_other_functions
    }

    /// Reports a word that finds its file only because the container starts in WORKDIR.
    pub(super) fn note_if_relative(&mut self, word: &str) {
        let path = word.rsplit('=').next().unwrap_or(word);
        if self.state.is_in_callers_folder && !path.starts_with('/') {
            self.report(Action::RelyOnWorkdir(word.to_owned()));
        }
    }
}

impl Files for Evaluator<'_> {
    fn names_in(&self, folder: &str) -> Option<Vec<String>> {
        let path = self.path_in_image(if folder.is_empty() { "." } else { folder })?;
        let is_filled_later = self.purpose != Purpose::Build
            && (self.mounts.may_come_from_the_host(&path) || self.mounts.image.may_gain_files());
        let is_root = self.rootfs.find(&path) == Some(crate::image::rootfs::tree::ROOT);
        if is_filled_later
            || is_root
            || self
                .written
                .iter()
                .any(|written| written.starts_with(&path))
        {
            return None;
        }
        Some(self.rootfs.names_in(path).map(String::from).collect())
    }

    fn has(&self, path: &str) -> Option<bool> {
        if path.ends_with('/') {
            return self.test_file("-d", path);
        }
        Some(self.rootfs.get_link(self.path_in_image(path)?).is_some())
    }
}

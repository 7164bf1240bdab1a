//! Does to the tree what `mkdir`, `rm`, `chmod`, `ln -s` and `touch` would, and fails where they would.
//!
//! A form on which GNU's programs and BusyBox differ is refused.

use std::path::{Path, PathBuf};

use super::modes::changed_mode;
use crate::analysis::mounts::Mounts;
use crate::common::error::{Error, Result, bail};
use crate::image::Image;
use crate::image::launcher::paths::{FOLDER, LINKS};
use crate::image::rootfs::tree::{Id, Inode, Kind, Rootfs};

const FOLDER_MODE: u16 = 0o755;
const FILE_MODE: u16 = 0o644;
const SETGID: u16 = 0o2000;

/// A command that changes the tree.
pub struct FileCommand {
    operation: Operation,
    /// As they were typed.
    paths: Vec<String>,
    /// BusyBox lacks most of those.
    has_long_options: bool,
}

enum Operation {
    MakeFolder {
        with_parents: bool,
    },
    Remove {
        is_recursive: bool,
        is_forced: bool,
    },
    ChangeMode {
        mode: String,
        is_recursive: bool,
    },
    Link {
        target: String,
        is_forced: bool,
        follows_link: bool,
    },
    Touch,
}

impl FileCommand {
    /// Reads a command's arguments. `None` for another program, and for options that are not followed.
    pub fn of(program: &str, arguments: &[&str]) -> Option<Self> {
        let (options, mut paths) = arguments.split_at(
            arguments
                .iter()
                .take_while(|word| word.starts_with('-'))
                .count(),
        );
        // An unset variable leaves an empty word, and only GNU's programs take an option after a path.
        if paths
            .iter()
            .any(|path| path.is_empty() || path.starts_with('-'))
        {
            return None;
        }
        let short_form = |option: &&str| match (program, *option) {
            ("mkdir", "--parents") => Some("p".to_owned()),
            ("rm", "--force") => Some("f".to_owned()),
            ("rm" | "chmod", "--recursive") => Some("R".to_owned()),
            _ => Some(option[1..].to_owned()).filter(|letters| !letters.is_empty()),
        };
        let letters: String = options.iter().map(short_form).collect::<Option<_>>()?;
        let has = |wanted: &str| letters.contains(|letter| wanted.contains(letter));
        let has_only = |allowed: &str| letters.chars().all(|letter| allowed.contains(letter));

        let operation = match (program, paths) {
            ("mkdir", [_, ..]) if has_only("pv") => Operation::MakeFolder {
                with_parents: has("p"),
            },
            ("rm", _) if has_only("rRfv") && (has("f") || !paths.is_empty()) => Operation::Remove {
                is_recursive: has("rR"),
                is_forced: has("f"),
            },
            ("chmod", [mode, rest @ ..]) if has_only("Rv") && !rest.is_empty() => {
                paths = rest;
                Operation::ChangeMode {
                    mode: mode.to_string(),
                    is_recursive: has("R"),
                }
            }
            ("ln", [target, _]) if has("s") && has_only("sfnv") => {
                paths = &paths[1..];
                Operation::Link {
                    target: target.to_string(),
                    is_forced: has("f"),
                    follows_link: !has("n"),
                }
            }
            ("touch", [_, ..]) if options.is_empty() => Operation::Touch,
            _ => return None,
        };
        let has_long_options = options.iter().any(|option| option.starts_with("--"));
        Some(Self {
            operation,
            paths: paths.iter().map(|path| path.to_string()).collect(),
            has_long_options,
        })
    }

    /// Changes the image as this program would, started in this folder.
    pub fn apply(&self, image: &mut Image, program: &Path, folder: &Path) -> Result<()> {
        if self.has_long_options
            && image
                .rootfs
                .canonical(program)
                .is_some_and(|real| real.ends_with("busybox"))
        {
            bail!("BusyBox may not know its long options; write the short ones");
        }
        for typed in &self.paths {
            let path = folder.join(typed);
            self.ensure_plain(image, typed, &path)?;
            let rootfs = &mut image.rootfs;
            let path: PathBuf = path.components().collect();
            match &self.operation {
                Operation::MakeFolder { with_parents } => {
                    make_folder(rootfs, &path, *with_parents)?
                }
                Operation::Remove {
                    is_recursive,
                    is_forced,
                } => remove(rootfs, &path, folder, *is_recursive, *is_forced)?,
                Operation::ChangeMode { mode, is_recursive } => {
                    change_mode(rootfs, &path, mode, *is_recursive)?
                }
                Operation::Link {
                    target,
                    is_forced,
                    follows_link,
                } => {
                    let path = place_of_link(
                        rootfs,
                        &path,
                        Path::new(target),
                        *follows_link || typed.ends_with('/'),
                    )?;
                    link(rootfs, &path, Path::new(target), *is_forced)?;
                }
                Operation::Touch => touch(rootfs, &path)?,
            }
        }
        Ok(())
    }

    /// Refuses a path that a build sees otherwise than the image has it, or that programs read in different ways.
    fn ensure_plain(&self, image: &Image, typed: &str, path: &Path) -> Result<()> {
        let rootfs = &image.rootfs;
        let is_the_runtimes =
            path.starts_with(FOLDER) || LINKS.iter().any(|(link, _)| path == Path::new(link));
        let is_above_a_mount = matches!(
            self.operation,
            Operation::Remove { .. }
                | Operation::ChangeMode {
                    is_recursive: true,
                    ..
                }
        ) && rootfs.resolve(path).is_some_and(|real| {
            ["/", "/etc", "/var"]
                .iter()
                .any(|top| real.path == Path::new(top))
        });
        if is_the_runtimes || is_above_a_mount || Mounts::anywhere(image).is_mounted_over(path) {
            return Err(Error::needs_running(format!(
                "during %post, the runtime has files of its own at {}",
                path.display()
            )));
        }

        let is_folder_itself = rootfs
            .get_link(path.components().as_path())
            .is_some_and(Inode::is_directory);
        let is_absent = rootfs.get_link(path.components().as_path()).is_none();
        let has_dots = typed.split('/').any(|name| name == "..")
            || typed.trim_end_matches('/').rsplit('/').next() == Some(".");
        let is_plain = match self.operation {
            Operation::MakeFolder { .. } => !has_dots,
            Operation::Remove { .. } => {
                !has_dots && (!typed.ends_with('/') || is_folder_itself || is_absent)
            }
            _ => (!has_dots && !typed.ends_with('/')) || rootfs.is_directory(path),
        };
        if !is_plain {
            return Err(Error::needs_running(format!(
                "programs differ on what `{typed}` names"
            )));
        }
        Ok(())
    }
}

/// The folder that holds a path.
fn parent_of<'a>(rootfs: &'a Rootfs, path: &Path) -> Result<&'a Inode> {
    let parent = path.parent().unwrap_or(path);
    match rootfs.get(parent).filter(|inode| inode.is_directory()) {
        Some(folder) => Ok(folder),
        None => bail!("{} is not a folder in the image", parent.display()),
    }
}

fn make_folder(rootfs: &mut Rootfs, path: &Path, with_parents: bool) -> Result<()> {
    if with_parents {
        if rootfs.is_directory(path) {
            return Ok(());
        }
        if let Some(parent) = path.parent() {
            make_folder(rootfs, parent, true)?;
        }
    }
    let inherited = parent_of(rootfs, path)?.meta.mode & SETGID;
    if rootfs.get_link(path).is_some() {
        bail!("{} exists already", path.display());
    }
    rootfs.put_directory(path, FOLDER_MODE | inherited)?;
    Ok(())
}

fn remove(
    rootfs: &mut Rootfs,
    path: &Path,
    current_folder: &Path,
    is_recursive: bool,
    is_forced: bool,
) -> Result<()> {
    let shown = path.display();
    let real = rootfs.resolve_link(path).map(|resolved| resolved.path);
    let holds_current_folder = real
        .zip(rootfs.canonical(current_folder))
        .is_some_and(|(real, current)| current.starts_with(real));
    match rootfs.get_link(path) {
        None if path.ancestors().any(|above| rootfs.is_file(above)) => {
            bail!("{shown} is below a file")
        }
        None if is_forced => {}
        None => bail!("{shown} is not in the image"),
        Some(inode) if inode.is_directory() && !is_recursive => bail!("{shown} is a folder"),
        Some(_) if holds_current_folder || current_folder.starts_with(path) => {
            bail!("{shown} holds the current folder; `cd /` first")
        }
        Some(_) => {
            rootfs.remove(path);
        }
    }
    Ok(())
}

fn touch(rootfs: &mut Rootfs, path: &Path) -> Result<()> {
    parent_of(rootfs, path)?;
    if rootfs.get_link(path).is_none() {
        rootfs.put_file(path, FILE_MODE, "")?;
    } else if !rootfs.exists(path) {
        return Err(Error::needs_running(format!(
            "{} is a link that leads nowhere",
            path.display()
        )));
    }
    Ok(())
}

/// The path that a new link gets. It goes into a folder that stands at the path which was given.
fn place_of_link(
    rootfs: &Rootfs,
    path: &Path,
    target: &Path,
    follows_link: bool,
) -> Result<PathBuf> {
    let existing = if follows_link {
        rootfs.get(path)
    } else {
        rootfs.get_link(path)
    };
    if !existing.is_some_and(Inode::is_directory) {
        return Ok(path.to_owned());
    }
    match target
        .file_name()
        .filter(|name| target.to_string_lossy().ends_with(&*name.to_string_lossy()))
    {
        Some(name) => Ok(path.join(name)),
        None => Err(Error::needs_running(
            "programs differ on the name that the link gets",
        )),
    }
}

fn link(rootfs: &mut Rootfs, path: &Path, target: &Path, is_forced: bool) -> Result<()> {
    parent_of(rootfs, path)?;
    if let Some(inode) = rootfs.get_link(path) {
        let is_the_target = inode.file_size().is_some()
            && rootfs.find(path) == rootfs.find(path.with_file_name("").join(target));
        if inode.is_directory() || !is_forced || is_the_target {
            bail!("{} exists already", path.display());
        }
    }
    rootfs.put_symlink(path, target)?;
    Ok(())
}

fn change_mode(rootfs: &mut Rootfs, path: &Path, mode: &str, is_recursive: bool) -> Result<()> {
    let Some(id) = rootfs.find(path) else {
        bail!("{} is not in the image", path.display())
    };
    let is_link = |inode: &Inode| matches!(inode.kind, Kind::Symlink(_));
    let mut ids: Vec<Id> = vec![id];
    if is_recursive {
        if rootfs.get_link(path).is_some_and(is_link) {
            return Err(Error::needs_running(
                "programs differ on whether `chmod -R` follows a link",
            ));
        }
        rootfs.walk(path, id, &mut |_, below| {
            ids.extend(Some(below).filter(|below| !is_link(&rootfs[*below])));
            true
        });
    }
    for id in ids {
        let Some(new_mode) = changed_mode(rootfs[id].meta.mode, mode, rootfs[id].is_directory())
        else {
            return Err(Error::needs_running(format!(
                "only modes such as 755 and a+rX are followed, and `{mode}` may give another result there"
            )));
        };
        rootfs.set_mode(id, new_mode);
    }
    Ok(())
}

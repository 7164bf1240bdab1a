//! Does to the tree what `mkdir`, `rm`, `chmod`, `ln -s` and `touch` would, and fails where they would.

use std::path::{Path, PathBuf};

use super::step::FileCommand;
use crate::common::error::{Result, bail};
use crate::formats::entry::PERMISSION_BITS;
use crate::image::rootfs::tree::{Id, Kind, Rootfs};

const FOLDER_MODE: u16 = 0o755;
const FILE_MODE: u16 = 0o644;
const ALL_EXECUTE: u16 = 0o111;
/// What a change that names nobody may touch, under a build's umask.
const UNMASKED_BITS: u16 = 0o755;

pub fn apply(command: &FileCommand, rootfs: &mut Rootfs, folder: &Path) -> Result<()> {
    let in_folder =
        |paths: &[String]| -> Vec<PathBuf> { paths.iter().map(|path| folder.join(path)).collect() };
    match command {
        FileCommand::MakeFolders {
            paths,
            with_parents,
        } => {
            for path in in_folder(paths) {
                make_folder(rootfs, &path, *with_parents)?;
            }
        }
        FileCommand::Remove {
            paths,
            is_recursive,
            is_forced,
        } => {
            for path in in_folder(paths) {
                remove(rootfs, &path, *is_recursive, *is_forced)?;
            }
        }
        FileCommand::ChangeMode {
            mode,
            paths,
            is_recursive,
        } => {
            for path in in_folder(paths) {
                change_mode(rootfs, &path, mode, *is_recursive)?;
            }
        }
        FileCommand::Link {
            target,
            path,
            is_forced,
            follows_link,
        } => {
            let path = place_of_link(rootfs, &folder.join(path), Path::new(target), *follows_link);
            link(rootfs, &path, Path::new(target), *is_forced)?;
        }
        FileCommand::Touch(paths) => {
            for path in in_folder(paths) {
                touch(rootfs, &path)?;
            }
        }
    }
    Ok(())
}

fn ensure_parent_exists(rootfs: &Rootfs, path: &Path) -> Result<()> {
    let parent = path.parent().unwrap_or(path);
    if !rootfs.is_directory(parent) {
        bail!("{} is not a folder in the image", parent.display());
    }
    Ok(())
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
    ensure_parent_exists(rootfs, path)?;
    if rootfs.get_link(path).is_some() {
        bail!("{} exists already", path.display());
    }
    rootfs.put_directory(path, FOLDER_MODE)?;
    Ok(())
}

fn remove(rootfs: &mut Rootfs, path: &Path, is_recursive: bool, is_forced: bool) -> Result<()> {
    let shown = path.display();
    match rootfs.get_link(path) {
        None if is_forced => {}
        None => bail!("{shown} is not in the image"),
        Some(inode) if inode.is_directory() && !is_recursive => bail!("{shown} is a folder"),
        Some(_) => {
            if !rootfs.remove(path) {
                bail!("{shown} cannot be removed");
            }
        }
    }
    Ok(())
}

fn touch(rootfs: &mut Rootfs, path: &Path) -> Result<()> {
    ensure_parent_exists(rootfs, path)?;
    if rootfs.get_link(path).is_none() {
        rootfs.put_file(path, FILE_MODE, "")?;
    }
    Ok(())
}

/// A link goes into a folder that stands at its path.
fn place_of_link(rootfs: &Rootfs, path: &Path, target: &Path, follows_link: bool) -> PathBuf {
    let existing = if follows_link {
        rootfs.get(path)
    } else {
        rootfs.get_link(path)
    };
    match (existing, target.file_name()) {
        (Some(inode), Some(name)) if inode.is_directory() => path.join(name),
        _ => path.to_owned(),
    }
}

fn link(rootfs: &mut Rootfs, path: &Path, target: &Path, is_forced: bool) -> Result<()> {
    ensure_parent_exists(rootfs, path)?;
    if rootfs
        .get_link(path)
        .is_some_and(|inode| inode.is_directory() || !is_forced)
    {
        bail!("{} exists already", path.display());
    }
    rootfs.put_symlink(path, target)?;
    Ok(())
}

fn change_mode(rootfs: &mut Rootfs, path: &Path, mode: &str, is_recursive: bool) -> Result<()> {
    let Some(id) = rootfs.find(path) else {
        bail!("{} is not in the image", path.display())
    };
    let mut ids: Vec<Id> = vec![id];
    if is_recursive {
        rootfs.walk(path, id, &mut |_, below| {
            if !matches!(rootfs[below].kind, Kind::Symlink(_)) {
                ids.push(below);
            }
            true
        });
    }
    for id in ids {
        let Some(new_mode) = changed_mode(rootfs[id].meta.mode, mode, rootfs[id].is_directory())
        else {
            bail!("`{mode}` is not a mode that sifready reads, such as 755 or a+rX")
        };
        rootfs.set_mode(id, new_mode);
    }
    Ok(())
}

/// `change` is octal, or clauses such as `u+x,go=rX`.
fn changed_mode(mut mode: u16, change: &str, is_folder: bool) -> Option<u16> {
    if change.starts_with(|first: char| first.is_ascii_digit()) {
        return u16::from_str_radix(change, 8)
            .ok()
            .filter(|&mode| mode <= PERMISSION_BITS);
    }
    for clause in change.split(',') {
        let (who, rest) = clause.split_at(clause.find(['+', '-', '='])?);
        let (operator, permissions) = rest.split_at(1);
        let may_be_run = is_folder || mode & ALL_EXECUTE != 0;
        let classes = bits_of_classes(who)?;
        let mut bits = bits_of_permissions(permissions, may_be_run)? & classes;
        if who.is_empty() {
            bits &= UNMASKED_BITS;
        }
        mode = match operator {
            "+" => mode | bits,
            "-" => mode & !bits,
            _ => mode & !classes | bits,
        };
    }
    Some(mode)
}

fn bits_of_classes(who: &str) -> Option<u16> {
    let mut bits = if who.is_empty() { 0o777 } else { 0 };
    for class in who.chars() {
        bits |= match class {
            'u' => 0o700,
            'g' => 0o070,
            'o' => 0o007,
            'a' => 0o777,
            _ => return None,
        };
    }
    Some(bits)
}

fn bits_of_permissions(permissions: &str, may_be_run: bool) -> Option<u16> {
    let mut bits = 0;
    for permission in permissions.chars() {
        bits |= match permission {
            'r' => 0o444,
            'w' => 0o222,
            'X' if !may_be_run => 0,
            'x' | 'X' => ALL_EXECUTE,
            _ => return None,
        };
    }
    Some(bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_change_as_for_chmod() {
        for (mode, change, is_folder, changed) in [
            (0o644, "+x", false, Some(0o755)),
            (0o444, "+w", false, Some(0o644)),
            (0o600, "a+rX", false, Some(0o644)),
            (0o700, "a+rX", true, Some(0o755)),
            (0o777, "g-w,o=", false, Some(0o750)),
            (0o644, "1777", true, Some(0o1777)),
            (0o644, "u+s", false, None),
            (0o644, "99", false, None),
        ] {
            assert_eq!(changed_mode(mode, change, is_folder), changed, "{change}");
        }
    }
}

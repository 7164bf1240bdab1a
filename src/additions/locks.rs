//! The locks of what was added: the one that the image keeps, and the one with which a user repeats the build.

use std::path::Path;
use std::rc::Rc;

use super::python::lock::{LockUse, has_token, lock_of};
use super::python::place::file_url;
use super::python::wheel_file::WheelFile;
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::conda_file::CondaFile;
use crate::formats::pip::pylock::{Lock, LockedPackage, OwnTable, ToolTables};
use crate::image::Image;

/// Where the image records the wheels that were added to it.
const LOCK_IN_IMAGE: &str = "/.singularity.d/pylock.toml";

/// The packages that one job has added.
#[derive(Clone, Default)]
pub struct AddedPackages {
    pub wheels: Vec<WheelFile>,
    /// The explicit lock of the conda environment.
    pub conda: Option<Rc<CondaFile>>,
    /// What the image's own package manager has installed.
    pub system: Vec<String>,
}

impl AddedPackages {
    /// The text of a lock that repeats them. A name that does not end in `.toml` gets conda's explicit form.
    pub fn lock_text(&self, path: &Path) -> Result<String> {
        let mut lock = lock_of(Vec::new(), &self.wheels, LockUse::Repeating);
        let is_pylock = path.extension().is_some_and(|ending| ending == "toml");
        let Some(conda) = self.conda.as_ref().filter(|_| !is_pylock) else {
            lock.tool = self.own_table().map(|sifready| ToolTables { sifready });
            return lock.text();
        };
        if !self.system.is_empty() {
            bail!(
                "--write-lock: conda's lock cannot list the system packages that --mend added; end the name in .toml"
            );
        }
        let pip = lock
            .packages
            .iter()
            .map(requirement_line)
            .collect::<Result<_>>()?;
        Ok(CondaFile {
            packages: conda.packages.clone(),
            variables: conda.variables.clone(),
            pip,
            ..CondaFile::default()
        }
        .explicit_text())
    }

    /// What a lock holds beyond the wheels. `None` where there is nothing.
    fn own_table(&self) -> Option<OwnTable> {
        if self.conda.is_none() && self.system.is_empty() {
            return None;
        }
        let mut table = OwnTable {
            system_packages: self.system.clone(),
            ..OwnTable::default()
        };
        if let Some(conda) = &self.conda {
            table.conda.clone_from(&conda.packages);
            table.conda_variables.clone_from(&conda.variables);
        }
        Some(table)
    }

    /// Whether a URL in this text of their lock holds a token.
    pub fn is_lock_private(&self, text: &str, image: &Image) -> bool {
        self.wheels.iter().any(has_token) || image.logins.iter().any(|login| text.contains(login))
    }

    /// Stores their lock in the image. It keeps what an earlier `fix` added, unless that has been removed.
    pub fn record_in(&self, image: &mut Image) -> Result<()> {
        let mut earlier = match image.rootfs.text(LOCK_IN_IMAGE) {
            Some(_) if self.wheels.is_empty() && image.removed_packages.is_empty() => return Ok(()),
            Some(text) => Lock::parse(&text).with_context(|| LOCK_IN_IMAGE)?.packages,
            None if self.wheels.is_empty() => return Ok(()),
            None => Vec::new(),
        };
        earlier.retain(|package| !image.removed_packages.contains(&package.name));
        image.rootfs.put_file(
            LOCK_IN_IMAGE,
            0o644,
            lock_of(earlier, &self.wheels, LockUse::InImage).text()?,
        )?;
        Ok(())
    }
}

/// A locked package as a requirement that names its file or its commit.
fn requirement_line(package: &LockedPackage) -> Result<String> {
    let location = match (
        package.wheels.first().or(package.sdist.as_ref()),
        &package.vcs,
        &package.directory,
    ) {
        (Some(file), ..) => {
            let url = file.url.clone().map_or_else(
                || file_url(Path::new(file.path.as_deref().unwrap_or_default())),
                Ok,
            )?;
            file.hashes
                .get("sha256")
                .map_or(url.clone(), |hex| format!("{url}#sha256={hex}"))
        }
        (_, Some(vcs), _) => {
            let fragment = vcs
                .subdirectory
                .as_ref()
                .map(|below| format!("#subdirectory={below}"))
                .unwrap_or_default();
            format!("git+{}@{}{fragment}", vcs.url, vcs.commit_id)
        }
        (.., folder) => file_url(Path::new(folder.as_ref().map_or("", |folder| &folder.path)))?,
    };
    Ok(format!("{} @ {location}", package.name))
}

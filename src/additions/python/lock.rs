//! Installs from a `pylock.toml` without a resolver, and writes one of what was installed.

use std::collections::BTreeMap;

use super::download::{Downloader, best_wheel};
use super::request::LockFile;
use super::selection::Selection;
use super::wheel_file::{WheelFile, WheelSource, ensure_python_is};
use crate::analysis::python::packages::normalise_name;
use crate::common::error::{Result, bail};
use crate::formats::pip::pylock::{Lock, LockedFile, LockedPackage};
use crate::formats::pip::requirement::parse_pep508;

/// A lock names each of its packages, so they replace other versions. One that the image has already stays.
pub(super) fn choose(
    file: &LockFile,
    selection: &mut Selection,
    downloader: &Downloader,
) -> Result<()> {
    let lock = &file.lock;
    ensure_python_is(
        lock.requires_python.as_deref(),
        &selection.python.interpreter,
    )?;
    let mut files = Vec::new();
    for package in &lock.packages {
        if !applies(package, selection)? || (is_installed(package, selection) && !lock.is_ours()) {
            continue;
        }
        let wheel = best_wheel(package, &selection.python)?;
        if wheel.digest()?.is_none() {
            bail!(
                "{} has no SHA-256 or SHA-512 to be verified by",
                wheel.file_name()
            );
        }
        files.push(wheel);
    }
    for wheel in downloader.fetch_all(&files, file.path.parent())? {
        selection.choose(wheel)?;
    }
    Ok(())
}

fn applies(package: &LockedPackage, selection: &Selection) -> Result<bool> {
    let Some(marker) = &package.marker else {
        return Ok(true);
    };
    let requirement = parse_pep508(&format!("{} ; {marker}", package.name))?;
    Ok(requirement.evaluate_markers(&selection.python.markers, &[]))
}

fn is_installed(package: &LockedPackage, selection: &Selection) -> bool {
    let version = package
        .version
        .as_ref()
        .and_then(|version| version.parse().ok());
    version.is_some_and(|version| selection.has(&normalise_name(&package.name), &version))
}

/// How a lock names a wheel that came from this machine.
#[derive(Clone, Copy)]
pub enum LocalWheels {
    ByPath,
    /// For the lock in the image, whose bytes must not depend on where the wheels lay.
    ByFileName,
}

/// The lock of `wheels`, and of the `earlier` packages that they do not replace.
pub fn lock_of(earlier: Vec<LockedPackage>, wheels: &[WheelFile], local: LocalWheels) -> Lock {
    let mut packages = BTreeMap::new();
    for package in earlier {
        packages.insert(package.name.clone(), package);
    }
    for wheel in wheels {
        let package = LockedPackage {
            name: wheel.name.clone(),
            version: Some(wheel.version.to_string()),
            wheels: vec![locked_file(wheel, local)],
            ..LockedPackage::default()
        };
        packages.insert(wheel.name.clone(), package);
    }
    Lock::new(packages.into_values().collect())
}

fn locked_file(wheel: &WheelFile, local: LocalWheels) -> LockedFile {
    let mut file = LockedFile {
        name: Some(wheel.file_name.clone()),
        url: None,
        path: None,
        hashes: BTreeMap::from([(wheel.digest.algorithm.to_owned(), wheel.digest.hex.clone())]),
    };
    match (&wheel.source, local) {
        (WheelSource::Url(url), _) => file.url = Some(url.clone()),
        // One that `%post` took from the image was only a temporary copy.
        (WheelSource::File(path), LocalWheels::ByPath) if path.exists() => {
            file.path = Some(path.display().to_string())
        }
        (WheelSource::File(_), _) => file.path = Some(wheel.file_name.clone()),
    }
    file
}

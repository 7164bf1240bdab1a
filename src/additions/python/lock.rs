//! Installs from a `pylock.toml` without a resolver, and writes one of what was installed.

use std::collections::{BTreeMap, BTreeSet};

use url::Url;

use super::download::{Downloader, best_wheel};
use super::request::LockFile;
use super::selection::Selection;
use super::wheel_file::{WheelFile, WheelSource};
use crate::analysis::secrets::logins_in_url;
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::pip::pylock::{Lock, LockedFile, LockedPackage};
use crate::formats::pip::requirement::normalise_name;

/// Takes the wheels of a lock. They replace other versions, but one that the image has already stays.
pub(super) fn choose(
    file: &LockFile,
    selection: &mut Selection,
    downloader: &Downloader,
) -> Result<()> {
    let lock = &file.lock;
    let mut packages = packages_for(lock, selection)?;
    packages.retain(|package| lock.is_ours() || !is_installed(package, selection));

    let mut files = Vec::new();
    for package in &packages {
        let wheel = best_wheel(package, &selection.tags, |_| true)?;
        if wheel.digest()?.is_none() {
            bail!(
                "{} has no SHA-256 or SHA-512 to be verified by",
                wheel.file_name()
            );
        }
        files.push(wheel);
    }
    for (mut wheel, package) in downloader
        .fetch_all(&files, file.path.parent())?
        .into_iter()
        .zip(packages)
    {
        wheel.index = package.index.clone().or_else(|| wheel.source.folder());
        selection.choose(wheel)?;
    }
    Ok(())
}

/// The entries that apply to this Python. Refuses a lock that is not for it, as PEP 751 says.
fn packages_for<'a>(lock: &'a Lock, selection: &Selection) -> Result<Vec<&'a LockedPackage>> {
    let holds = |marker: &String| lock.holds(marker, &selection.markers);
    selection.ensure_python_is(lock.requires_python.as_deref())?;
    let environments: Vec<bool> = lock.environments.iter().map(holds).collect::<Result<_>>()?;
    if !environments.is_empty() && !environments.contains(&true) {
        bail!(
            "it is only for `{}`, and the image has {}",
            lock.environments.join("` or `"),
            selection.tags
        );
    }

    let mut packages = BTreeMap::new();
    for package in &lock.packages {
        if package.marker.as_ref().map(holds).transpose()? == Some(false) {
            continue;
        }
        selection
            .ensure_python_is(package.requires_python.as_deref())
            .with_context(|| &package.name)?;
        if packages
            .insert(normalise_name(&package.name), package)
            .is_some()
        {
            bail!(
                "it has two entries for {} that both apply to {}",
                package.name,
                selection.tags
            );
        }
    }
    Ok(packages.into_values().collect())
}

fn is_installed(package: &LockedPackage, selection: &Selection) -> bool {
    let version = package
        .version
        .as_ref()
        .and_then(|version| version.parse().ok());
    version.is_some_and(|version| selection.has(&normalise_name(&package.name), &version))
}

/// The passwords and tokens in a lock's URLs.
pub(super) fn logins_in(file: &LockFile) -> BTreeSet<String> {
    let mut urls = Vec::new();
    for package in &file.lock.packages {
        urls.extend(&package.index);
        urls.extend(
            package
                .wheel_files()
                .into_iter()
                .flat_map(|wheel| &wheel.url),
        );
    }
    let parsed = urls.into_iter().filter_map(|url| Url::parse(url).ok());
    parsed.flat_map(|url| logins_in_url(&url)).collect()
}

/// Who a lock is written for.
#[derive(Clone, Copy, PartialEq)]
pub enum LockUse {
    /// It repeats the build, so it says where each wheel can be had.
    Repeating,
    /// It is stored in the image. Its bytes must not depend on where the wheels lay, and all can read it.
    InImage,
}

/// Whether a wheel's URL has a token in its path.
pub fn has_token(wheel: &WheelFile) -> bool {
    let WheelSource::Url(url) = &wheel.source else {
        return false;
    };
    Url::parse(url).is_ok_and(|url| !logins_in_url(&url).is_empty())
}

/// The lock of `wheels`, and of the `earlier` packages that they do not replace.
pub fn lock_of(earlier: Vec<LockedPackage>, wheels: &[WheelFile], purpose: LockUse) -> Lock {
    let mut packages = BTreeMap::new();
    for package in earlier {
        packages.insert(package.name.clone(), package);
    }
    for wheel in wheels {
        let package = LockedPackage {
            name: wheel.name.clone(),
            version: Some(wheel.version.to_string()),
            index: wheel
                .index
                .clone()
                .filter(|index| purpose == LockUse::Repeating && index.contains("://")),
            wheels: vec![locked_file(wheel, purpose)],
            ..LockedPackage::default()
        };
        packages.insert(wheel.name.clone(), package);
    }
    Lock::new(packages.into_values().collect())
}

fn locked_file(wheel: &WheelFile, purpose: LockUse) -> LockedFile {
    let mut file = LockedFile {
        name: Some(wheel.file_name.clone()),
        url: None,
        path: None,
        hashes: BTreeMap::from([(wheel.digest.algorithm.to_owned(), wheel.digest.hex.clone())]),
    };
    match &wheel.source {
        WheelSource::Url(url) if purpose == LockUse::Repeating || !has_token(wheel) => {
            file.url = Some(url.clone())
        }
        // One that `%post` took from the image was only a temporary copy.
        WheelSource::File(path) if purpose == LockUse::Repeating && path.exists() => {
            file.path = Some(path.display().to_string())
        }
        _ => file.path = Some(wheel.file_name.clone()),
    }
    file
}

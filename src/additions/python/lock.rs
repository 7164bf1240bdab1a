//! Installs from a `pylock.toml` without a resolver, and writes one of what was installed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use url::Url;

use super::download::{best_wheel, source_of};
use super::request::LockFile;
use super::selection::Selection;
use super::source::WheelBuilder;
use super::wheel_file::{WheelFile, WheelSource};
use crate::analysis::gpu::software::vendors_of;
use crate::analysis::python::packages::Package;
use crate::analysis::secrets::logins_in_url;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::text::list;
use crate::formats::pip::pylock::{Lock, LockedFile, LockedPackage};
use crate::formats::pip::requirement::normalise_name;

/// Takes the packages of a lock. They replace other versions, but one that the image has already stays.
pub(super) fn choose(
    file: &LockFile,
    selection: &mut Selection,
    builder: &mut WheelBuilder,
) -> Result<()> {
    let lock = &file.lock;
    let folder = file.path.parent().unwrap_or(Path::new(""));
    let mut packages = packages_for(lock, selection)?;
    if !lock.is_ours() {
        keep_the_gpu_stack(&mut packages, selection)?;
        packages.retain(|package| !is_installed(package, selection));
    }

    let (mut files, mut with_wheels) = (Vec::new(), Vec::new());
    for package in packages {
        let Some(wheel) = best_wheel(package, &selection.tags, |_| true) else {
            let built =
                builder.wheel_of(&source_of(package, &selection.tags, folder)?, selection)?;
            selection.choose(built)?;
            continue;
        };
        if wheel.digest()?.is_none() {
            bail!(
                "{} has no SHA-256 or SHA-512 to be verified by",
                wheel.file_name()
            );
        }
        files.push(wheel);
        with_wheels.push(package);
    }
    for (mut wheel, package) in builder
        .downloader
        .fetch_all(&files, Some(folder))?
        .into_iter()
        .zip(with_wheels)
    {
        wheel.index = package.index.clone().or_else(|| wheel.source.folder());
        selection.choose(wheel)?;
    }
    Ok(())
}

/// Refuses a lock that would replace a part of the vendor's GPU stack, and drops its libraries for another build.
fn keep_the_gpu_stack(packages: &mut Vec<&LockedPackage>, selection: &mut Selection) -> Result<()> {
    let vendors = |package: &LockedPackage| {
        selection
            .installed
            .get(&normalise_name(&package.name))
            .filter(|own| selection.is_the_vendors(own))
    };
    let is_kept = |package: &LockedPackage| {
        let locked = package
            .version
            .as_ref()
            .and_then(|version| version.parse::<pep508_rs::pep440_rs::Version>().ok());
        vendors(package).zip(locked).is_some_and(|(own, locked)| {
            own.parsed_version().without_local() == locked.without_local()
        })
    };
    let differing: Vec<(&LockedPackage, &Package)> = packages
        .iter()
        .filter(|package| !is_kept(package))
        .filter_map(|package| Some((*package, vendors(package)?)))
        .collect();
    if let Some((locked, own)) = differing.first() {
        let pins: Vec<String> = differing
            .iter()
            .map(|(_, own)| {
                format!(
                    "--upgrade-package {}=={}",
                    own.name,
                    own.parsed_version().without_local()
                )
            })
            .collect();
        let removals: Vec<String> = differing
            .iter()
            .map(|(_, own)| format!("--pip-remove {}", own.name))
            .collect();
        let version = locked.version.as_deref().unwrap_or("from a source");
        return Err(Error::new(format!("it locks {} {version}, and the image has its vendor's {}, which belongs to its GPU software", own.name, own.title())).with_rows([
            format!("To keep the vendor's, lock again (`uv lock {}`), or give the project's folder to --pip.", pins.join(" ")),
            format!("To take the lock's, add: {}", removals.join(" ")),
        ]));
    }

    let keeps_a_gpu_build = packages.iter().any(|package| {
        is_kept(package) && vendors(package).is_some_and(|own| !vendors_of(own).is_empty())
    });
    let is_a_gpu_library = |package: &LockedPackage| {
        package.name.starts_with("nvidia-") || package.name.ends_with("triton")
    };
    let left_out = list(
        packages
            .iter()
            .filter(|package| keeps_a_gpu_build && is_a_gpu_library(package) && !is_kept(package))
            .map(|package| &package.name),
        3,
    );
    packages
        .retain(|package| !(is_kept(package) || keeps_a_gpu_build && is_a_gpu_library(package)));
    if !left_out.is_empty() {
        selection.notes.push(format!(
            "the lock's {left_out} belong to another build than the image's, and were left out"
        ));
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
        let index = wheel
            .index
            .clone()
            .filter(|index| purpose == LockUse::Repeating && index.contains("://"));
        let place = match &wheel.built_from {
            Some(source) => source_record(source.clone(), purpose),
            None => LockedPackage {
                wheels: vec![locked_file(wheel, purpose)],
                ..LockedPackage::default()
            },
        };
        packages.insert(
            wheel.name.clone(),
            LockedPackage {
                name: wheel.name.clone(),
                version: Some(wheel.version.to_string()),
                index,
                ..place
            },
        );
    }
    Lock::new(packages.into_values().collect())
}

/// Where a built wheel's source is. The image's own lock has no path of this machine.
fn source_record(mut source: LockedPackage, purpose: LockUse) -> LockedPackage {
    let last_part = |path: &mut String| {
        *path = path
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    if purpose == LockUse::InImage {
        let folder = source.directory.iter_mut().map(|folder| &mut folder.path);
        let release = source
            .sdist
            .iter_mut()
            .filter_map(|file| file.path.as_mut());
        let repository = source
            .vcs
            .iter_mut()
            .map(|vcs| &mut vcs.url)
            .filter(|url| url.starts_with("file:"));
        folder.chain(release).chain(repository).for_each(last_part);
    }
    source
}

fn locked_file(wheel: &WheelFile, purpose: LockUse) -> LockedFile {
    let mut file = LockedFile {
        upload_time: None,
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

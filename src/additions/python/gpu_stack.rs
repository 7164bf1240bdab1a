//! Keeps the lock of another tool from replacing the GPU software that an image came with.

use std::sync::LazyLock;

use pep508_rs::pep440_rs::Version;
use regex::Regex;

use super::selection::Selection;
use crate::analysis::gpu::software::vendors_of;
use crate::analysis::python::packages::Package;
use crate::common::error::{Error, Result};
use crate::common::text::list;
use crate::formats::pip::pylock::LockedPackage;
use crate::formats::pip::requirement::normalise_name;

const PACKAGES_SHOWN: usize = 3;

/// A package that both the lock and the vendor's GPU stack have.
struct Overlap<'a> {
    locked: &'a LockedPackage,
    own: &'a Package,
}

impl Overlap<'_> {
    /// Whether both are the same release, whatever their builds are: `2.5.1+rocm6.2` counts as `2.5.1`.
    fn agrees(&self) -> bool {
        let locked = self
            .locked
            .version
            .as_ref()
            .and_then(|version| version.parse::<Version>().ok());
        locked.is_some_and(|locked| {
            locked.without_local() == self.own.parsed_version().without_local()
        })
    }
}

/// Drops the entries that the vendor's packages meet, and the GPU libraries of the lock's own build of them.
/// Refuses a lock that has another version of one.
pub fn keep_the_gpu_stack(
    packages: &mut Vec<&LockedPackage>,
    selection: &mut Selection,
) -> Result<()> {
    let (mut kept, mut differing) = (Vec::new(), Vec::new());
    for locked in packages.iter().copied() {
        let own = selection.installed.get(&normalise_name(&locked.name));
        match own
            .filter(|own| selection.is_the_vendors(own))
            .map(|own| Overlap { locked, own })
        {
            Some(overlap) if overlap.agrees() => kept.push(overlap),
            Some(overlap) => differing.push(overlap),
            None => {}
        }
    }

    let keeps_a_gpu_build = kept
        .iter()
        .any(|overlap| !is_a_gpu_library(overlap.locked) && is_a_gpu_build(overlap.own));
    // PyTorch does not even import without its libraries.
    let brings_torch = !selection.installed.contains_key("torch")
        && packages.iter().any(|package| package.name == "torch");
    let is_of_another_build =
        |package: &LockedPackage| keeps_a_gpu_build && !brings_torch && is_a_gpu_library(package);
    differing.retain(|overlap| !is_of_another_build(overlap.locked));
    if !differing.is_empty() {
        return Err(disagreement(&differing));
    }

    let kept: Vec<String> = kept
        .iter()
        .map(|overlap| overlap.locked.name.clone())
        .collect();
    packages.retain(|package| !kept.contains(&package.name));
    let left_out = packages
        .iter()
        .filter(|package| is_of_another_build(package));
    let left_out = list(left_out.map(|package| &package.name), PACKAGES_SHOWN);
    packages.retain(|package| !is_of_another_build(package));
    if !left_out.is_empty() {
        selection.notes.push(format!("left out of the lock, since the vendor's build has GPU libraries of its own: {left_out}"));
    }
    Ok(())
}

/// Whether an installed package has GPU code, or a version such as `2.5.1+rocm6.2` that says so.
fn is_a_gpu_build(package: &Package) -> bool {
    !vendors_of(package).is_empty()
        || ["+rocm", "+cu", ".nv"]
            .iter()
            .any(|label| package.version.contains(label))
}

/// Whether it is one of the libraries that the public builds of PyTorch and JAX bring with them.
fn is_a_gpu_library(package: &LockedPackage) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let nvidias = "cublas|cuda|cudnn|cufft|cufile|curand|cusolver|cusparse|nccl|nvjitlink|nvshmem|nvtx|nvvm";
        Regex::new(&format!(
            "^(nvidia-({nvidias})|jax-cuda|(pytorch-)?triton(-rocm)?$)"
        ))
        .expect("valid")
    });
    NAME.is_match(&package.name)
}

/// The error that names each package on which the two disagree, and both ways out.
fn disagreement(differing: &[Overlap]) -> Error {
    let each = |word: fn(&Overlap) -> String| Vec::from_iter(differing.iter().map(word));
    let locked = each(|overlap| {
        format!(
            "{} {}",
            overlap.own.name,
            overlap
                .locked
                .version
                .as_deref()
                .unwrap_or("from its source")
        )
    });
    let own = each(|overlap| overlap.own.title().to_string());
    let pins = each(|overlap| {
        format!(
            "--upgrade-package {}=={}",
            overlap.own.name,
            overlap.own.parsed_version().without_local()
        )
    });
    let removals = each(|overlap| format!("--pip-remove {}", overlap.own.name));
    let message = format!(
        "it locks {}, and the image's GPU software has the vendor's {}",
        list(locked, PACKAGES_SHOWN),
        list(own, PACKAGES_SHOWN)
    );
    Error::new(message).with_rows([
        format!("To keep the vendor's, lock again (`uv lock {}`), or give the project's folder to --pip.", pins.join(" ")),
        format!("To take the lock's, add: {}", removals.join(" ")),
    ])
}

//! Which release of ROCm or CUDA an image has.

use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::python::packages::Package;
use crate::analysis::startup::environment::Environment;
use crate::cluster::vendor::Vendor;
use crate::common::version::Version;
use crate::input::inspect::interest::{Interest, Keep};

pub const ROCM_VERSION: Interest = Interest {
    wants: |file| file.path.ends_with("/.info/version"),
    keep: Keep::Content,
};

/// A vendor's libraries in the image.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Toolkit {
    /// The release. Some evidence gives only the major version.
    pub version: Version,
    /// The file, variable or package that shows it.
    pub evidence: String,
}

struct Toolkits {
    rocm: Option<Toolkit>,
    cuda: Option<Toolkit>,
}

impl Toolkit {
    pub fn of<'c>(context: &'c Context, vendor: Vendor) -> Option<&'c Self> {
        let toolkits = context.remember(|context| Toolkits {
            rocm: rocm(context),
            cuda: cuda(context),
        });
        match vendor {
            Vendor::Amd => toolkits.rocm.as_ref(),
            Vendor::Nvidia => toolkits.cuda.as_ref(),
        }
    }

    fn new(version: &str, evidence: impl ToString) -> Option<Self> {
        Some(Self {
            version: Version::leading(version)?,
            evidence: evidence.to_string(),
        })
    }
}

/// Finds the image's CUDA release, trying the most exact evidence first.
fn cuda(context: &Context) -> Option<Toolkit> {
    from_version_of(context, |name| name.starts_with("nvidia-cuda-runtime"))
        .or_else(|| {
            Toolkit::new(
                Environment::of(context).get("CUDA_VERSION")?,
                "CUDA_VERSION",
            )
        })
        .or_else(|| from_folder(context, "/usr/local", "cuda-"))
        .or_else(|| from_soname(context, "libcudart.so."))
        .or_else(|| Package::all(context).iter().find_map(from_jax_cuda_plugin))
}

/// Finds the image's ROCm release, from the first evidence that gives one.
fn rocm(context: &Context) -> Option<Toolkit> {
    from_rocm_version_file(context)
        .or_else(|| from_folder(context, "/opt", "rocm-"))
        .or_else(|| from_version_of(context, |name| name == "rocm-sdk-core"))
        .or_else(|| {
            Package::all(context)
                .iter()
                .find_map(from_rocm_local_version)
        })
        .or_else(|| from_soname(context, "libamdhip64.so."))
}

fn from_version_of(context: &Context, is_toolkit: fn(&str) -> bool) -> Option<Toolkit> {
    let mut packages = Package::all(context)
        .iter()
        .filter(|package| is_toolkit(&package.name));
    packages.find_map(|package| Toolkit::new(&package.version, package.title()))
}

fn from_jax_cuda_plugin(package: &Package) -> Option<Toolkit> {
    Toolkit::new(package.name.strip_prefix("jax-cuda")?, package.title())
}

/// Reads the ROCm release from a package's local version, as in `2.6.0+rocm6.2`.
fn from_rocm_local_version(package: &Package) -> Option<Toolkit> {
    let (_, release) = package.version.split_once("+rocm")?;
    Toolkit::new(release, package.title()).filter(|toolkit| toolkit.version.parts() > 1)
}

fn from_rocm_version_file(context: &Context) -> Option<Toolkit> {
    let mut roots = Environment::of(context)
        .get("ROCM_PATH")
        .into_iter()
        .chain(["/opt/rocm"]);
    roots.find_map(|root| {
        let file = Path::new(root).join(".info/version");
        Toolkit::new(context.rootfs.text(&file)?.trim(), file.display())
    })
}

/// Reads the newest release from the names in `parent` that begin with `prefix`, such as `cuda-12.4`.
fn from_folder(context: &Context, parent: &str, prefix: &str) -> Option<Toolkit> {
    let names = context.rootfs.names_in(parent);
    names
        .filter_map(|name| Toolkit::new(name.strip_prefix(prefix)?, format!("{parent}/{name}")))
        .max()
}

/// Reads the major version from the name of the runtime library that the image has or a package needs.
fn from_soname(context: &Context, prefix: &str) -> Option<Toolkit> {
    let binaries = Package::all(context)
        .iter()
        .flat_map(|package| &package.binaries);
    let needed = binaries.flat_map(|binary| &binary.elf.needed);
    let names = Index::of(context).libraries.keys().chain(needed);
    let with_major =
        |name: &String| Toolkit::new(name.strip_prefix(prefix)?.split('.').next()?, name);
    names.filter_map(with_major).max()
}

/// Whether a folder of NVIDIA's forward-compatibility driver is on LD_LIBRARY_PATH, ahead of the host's.
pub fn uses_forward_compatibility(context: &Context) -> bool {
    let mut folders = Environment::of(context).folders("LD_LIBRARY_PATH");
    folders.any(|folder| {
        folder.iter().any(|part| part == "compat")
            && context.rootfs.is_file(folder.join("libcuda.so.1"))
    })
}

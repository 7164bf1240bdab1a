//! What an image is made of, as far as binaries go.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::analysis::packages::Package;
use crate::analysis::{Context, gpu, manylinux};
use crate::site::gpu::Vendor;

/// The C library, Pythons and binary packages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Inventory {
    /// Such as `glibc 2.36` or `musl 1.2.5`.
    pub libc: Option<String>,
    /// The one that the image starts comes first.
    pub pythons: Vec<PythonInfo>,
    /// Such as `ROCm 6.4.3` or `CUDA 12`.
    pub gpu_toolkits: Vec<String>,
    /// Each package that has ELF files, installed or in a `.whl` file.
    pub packages: Vec<PackageInfo>,
}

/// A Python interpreter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PythonInfo {
    /// The path by which it is started.
    pub path: String,
    /// Such as `3.11`.
    pub version: Option<String>,
}

/// A package with binaries, and what they need.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PackageInfo {
    /// In lower case with hyphens.
    pub name: String,
    /// Empty where no metadata accounts for the files.
    pub version: String,
    /// The folder that it is installed in, or the wheel's file.
    pub location: String,
    /// False for a `.whl` file.
    pub installed: bool,
    /// The tags that it claims.
    pub tags: Vec<String>,
    /// The lowest tag that its symbol versions allow.
    pub earned_tag: Option<String>,
    /// The highest version that it needs of each family, such as `GLIBC`.
    pub highest_versions: BTreeMap<String, String>,
    /// What it needs beyond its own files and the libraries that manylinux grants.
    pub outside_libraries: Vec<String>,
    /// The GPUs that it has code for.
    pub gpu_targets: Vec<String>,
}

impl Inventory {
    pub(crate) fn of(context: &Context) -> Self {
        let pythons = context.pythons().iter().filter(|python| python.interpreter.is_some());
        let toolkit = |vendor: Vendor| Some(format!("{} {}", vendor.toolkit(), gpu::toolkit(context, vendor)?.0));
        Self {
            libc: context.libc().map(ToString::to_string),
            pythons: pythons
                .map(|python| PythonInfo { path: python.command.display().to_string(), version: python.version_text() })
                .collect(),
            gpu_toolkits: [Vendor::Amd, Vendor::Nvidia].into_iter().filter_map(toolkit).collect(),
            packages: context
                .packages()
                .iter()
                .filter(|package| !package.binaries.is_empty())
                .map(PackageInfo::of)
                .collect(),
        }
    }

    /// Everything but the packages, in a few words each.
    pub(crate) fn overview(&self) -> Vec<String> {
        let pythons = self
            .pythons
            .iter()
            .map(|python| format!("Python {} ({})", python.version.as_deref().unwrap_or("?"), python.path));
        self.libc.iter().cloned().chain(pythons).chain(self.gpu_toolkits.iter().cloned()).collect()
    }
}

impl PackageInfo {
    fn of(package: &Package) -> Self {
        Self {
            name: package.name.clone(),
            version: package.version.clone(),
            location: package.location().display().to_string(),
            installed: package.python().is_some(),
            tags: package.tags.iter().cloned().collect(),
            earned_tag: manylinux::earned_tag(package),
            highest_versions: package
                .highest_versions()
                .into_iter()
                .map(|(family, version)| (family.into(), version.to_string()))
                .collect(),
            outside_libraries: package
                .outside_libraries()
                .into_iter()
                .filter(|name| !manylinux::is_system_library(name))
                .map(str::to_owned)
                .collect(),
            gpu_targets: package.gpu_targets().into_iter().map(str::to_owned).collect(),
        }
    }

    pub(crate) fn needs(&self) -> Vec<String> {
        self.highest_versions.iter().map(|(family, version)| format!("{family}_{version}")).collect()
    }
}

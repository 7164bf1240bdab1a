//! Frameworks that have a build for each vendor's GPUs, and what installs the right one.

use std::sync::LazyLock;

use serde::Deserialize;

use super::software::vendors_of;
use crate::analysis::context::Context;
use crate::analysis::python::packages::Package;
use crate::cluster::driver::Support;
use crate::cluster::vendor::Vendor;
use crate::common::table::table;
use crate::common::version::Version;

/// A row of `src/data/gpu_frameworks.toml`.
#[derive(Deserialize)]
pub struct Framework {
    names: Vec<String>,
    #[serde(default)]
    companions: Vec<String>,
    /// A build for GPUs has one of these libraries.
    #[serde(default)]
    pub gpu_libraries: Vec<String>,
    /// The libraries that its CUDA build opens by name.
    #[serde(default)]
    pub opens: Vec<String>,
    nvidia_package: String,
    amd_package: String,
    /// The address under which each toolkit has a package index.
    index: Option<String>,
    #[serde(default)]
    releases: Vec<Release>,
}

/// The toolkits that one minor release was built for.
#[derive(Deserialize)]
struct Release {
    version: String,
    rocm: Vec<String>,
    cuda: Vec<String>,
}

#[derive(Deserialize)]
struct Table {
    framework: Vec<Framework>,
}

static TABLE: LazyLock<Table> = table!("gpu_frameworks.toml");

impl Framework {
    pub fn of(package: &Package) -> Option<&'static Self> {
        Self::named(&package.name)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        let mut frameworks = TABLE.framework.iter();
        frameworks.find(|framework| framework.names.iter().any(|own| own == name))
    }

    /// Works out how to replace `installed` with a build for this vendor's GPUs.
    /// Returns the package to remove, if any, and the lines for pip.
    pub fn replacement(
        &self,
        context: &Context,
        installed: &Package,
        vendor: Vendor,
    ) -> (Option<String>, Vec<String>) {
        let name = match vendor {
            Vendor::Amd => &self.amd_package,
            Vendor::Nvidia => &self.nvidia_package,
        };
        let Some(index) = &self.index else {
            let is_another_package = name.split('[').next() != Some(&installed.name);
            return (
                is_another_package.then(|| installed.name.clone()),
                vec![name.clone()],
            );
        };

        let own = self.releases.iter().find(|row| row.has(installed));
        let own_folder = own.and_then(|release| release.index_folder(context, vendor));
        let mut packages = vec![installed];
        packages.extend(self.installed_companions(context, installed));
        let mut requirements = Vec::new();
        for package in packages {
            match Version::leading(&package.version) {
                Some(version) if own_folder.is_some() => {
                    requirements.push(format!("{}=={version}", package.name));
                }
                _ => requirements.push(package.name.clone()),
            }
        }
        let mut releases = self.releases.iter();
        let folder = own_folder
            .or_else(|| releases.find_map(|release| release.index_folder(context, vendor)))
            .unwrap_or_else(|| index_folder(vendor, self.releases[0].toolkits(vendor)[0].as_str()));
        (
            None,
            [
                vec![
                    "--force-reinstall".into(),
                    format!("--index-url {index}/{folder}"),
                ],
                requirements,
            ]
            .concat(),
        )
    }

    /// Returns the framework's companion packages that are installed in the same folder as `of`.
    fn installed_companions<'c>(&self, context: &'c Context, of: &Package) -> Vec<&'c Package> {
        let is_companion = |package: &&Package| {
            self.companions.contains(&package.name) && package.location() == of.location()
        };
        Package::all(context).iter().filter(is_companion).collect()
    }
}

/// Whether a package is part of the GPU software that an image's maker has chosen, which no other package may move.
pub fn is_of_the_gpu_stack(package: &Package) -> bool {
    const BEGINNINGS: [&str; 7] = [
        "nvidia-",
        "rocm",
        "triton",
        "pytorch-triton",
        "jax-cuda",
        "jax-rocm",
        "jaxlib",
    ];
    let name = &package.name;
    let is_of_a_framework = TABLE
        .framework
        .iter()
        .any(|framework| framework.names.contains(name) || framework.companions.contains(name));
    name == "jax"
        || is_of_a_framework
        || BEGINNINGS
            .iter()
            .any(|beginning| name.starts_with(beginning))
        || !vendors_of(package).is_empty()
}

impl Release {
    fn has(&self, package: &Package) -> bool {
        package.version.starts_with(&format!("{}.", self.version))
    }

    fn toolkits(&self, vendor: Vendor) -> &[String] {
        match vendor {
            Vendor::Amd => &self.rocm,
            Vendor::Nvidia => &self.cuda,
        }
    }

    /// Returns the index's folder for the first of this release's toolkits that the site's driver is not
    /// known to refuse.
    fn index_folder(&self, context: &Context, vendor: Vendor) -> Option<String> {
        for toolkit in self.toolkits(vendor) {
            if let Some(driver) = &context.site.driver
                && driver.vendor == vendor
                && let Support::Outside(_) = driver.support(&Version::parse(toolkit)?)
            {
                continue;
            }
            return Some(index_folder(vendor, toolkit));
        }
        None
    }
}

/// Names the index's folder for a toolkit, such as `rocm6.2.4` or `cu124`.
fn index_folder(vendor: Vendor, toolkit: &str) -> String {
    match vendor {
        Vendor::Amd => format!("rocm{toolkit}"),
        Vendor::Nvidia => format!("cu{}", toolkit.replace('.', "")),
    }
}

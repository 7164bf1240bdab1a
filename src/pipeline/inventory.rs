//! What an image is made of, for the report.

use crate::analysis::context::Context;
use crate::analysis::gpu::toolkit::Toolkit;
use crate::analysis::image_libc::image_libc;
use crate::analysis::mpi::installed::Mpi;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::manylinux::{earned_tag, is_system_library};
use crate::analysis::python::packages::Package;
use crate::analysis::slim::plan::SlimPlan;
use crate::analysis::slim::size::Sizes;
use crate::cluster::vendor::Vendor;
use crate::formats::wheel_tag::Tag;
use crate::model::inventory::{Inventory, MpiInfo, PackageInfo, PythonInfo, SizeInfo};

pub fn inventory(context: &Context) -> Inventory {
    let pythons = Python::all(context)
        .iter()
        .filter(|python| python.interpreter.is_some());
    let binary_packages = Package::all(context)
        .iter()
        .filter(|package| !package.binaries.is_empty());
    Inventory {
        libc: image_libc(context).map(ToString::to_string),
        pythons: pythons.map(python_info).collect(),
        gpu_toolkits: gpu_toolkits(context),
        mpi: Mpi::all(context).iter().map(mpi_info).collect(),
        packages: binary_packages.map(package_info).collect(),
        size: size_info(context),
    }
}

fn size_info(context: &Context) -> Option<SizeInfo> {
    if context.image.is_wheels() || context.image.source.is_config_only() {
        return None;
    }
    let sizes = Sizes::of(context.rootfs);
    Some(SizeInfo {
        bytes: sizes.total_bytes,
        largest: sizes.parts,
        slim_saves_bytes: SlimPlan::of(context).saved_bytes(),
    })
}

fn python_info(python: &Python) -> PythonInfo {
    PythonInfo {
        path: python.command.display().to_string(),
        version: python.version_text(),
    }
}

fn gpu_toolkits(context: &Context) -> Vec<String> {
    let mut toolkits = Vec::new();
    for vendor in Vendor::ALL {
        if let Some(Toolkit { version, .. }) = Toolkit::of(context, vendor) {
            toolkits.push(format!("{} {version}", vendor.toolkit()));
        }
    }
    toolkits
}

fn mpi_info(mpi: &Mpi) -> MpiInfo {
    MpiInfo {
        family: mpi.family.to_string(),
        version: mpi.version.clone(),
        library: mpi.library.path.display().to_string(),
        pmi: mpi.pmi.plugin().to_owned(),
        fabrics: mpi.fabrics.iter().map(|name| name.to_string()).collect(),
    }
}

fn package_info(package: &Package) -> PackageInfo {
    PackageInfo {
        name: package.name.clone(),
        version: package.version.clone(),
        location: package.location().display().to_string(),
        installed: package.python().is_some(),
        tags: package.tags.iter().map(Tag::to_string).collect(),
        earned_tag: earned_tag(package),
        highest_versions: package
            .highest_versions()
            .into_iter()
            .map(|(family, version)| (family.into(), version.to_string()))
            .collect(),
        outside_libraries: package
            .outside_libraries()
            .into_iter()
            .filter(|name| !is_system_library(name))
            .map(str::to_owned)
            .collect(),
        gpu_targets: package
            .gpu_targets()
            .into_iter()
            .map(str::to_owned)
            .collect(),
    }
}

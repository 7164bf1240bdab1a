//! Which vendors' GPUs the image has software for.

use std::collections::BTreeSet;

use super::in_place::editable_gpu_code;
use super::toolkit::Toolkit;
use crate::analysis::context::Context;
use crate::analysis::python::packages::Package;
use crate::analysis::startup::trace::Startup;
use crate::cluster::vendor::Vendor;

/// Returns the vendors that a package has GPU code for.
/// A JAX plugin also counts by its name, since it may compile all its code as it runs.
pub fn vendors_of(package: &Package) -> BTreeSet<Vendor> {
    let mut vendors: BTreeSet<Vendor> = package
        .gpu_targets()
        .into_iter()
        .map(Vendor::of_target)
        .collect();
    vendors.extend(plugin_vendor(package));
    vendors
}

/// Returns the vendor of a GPU plugin of JAX, or `None` for any other package.
pub fn plugin_vendor(package: &Package) -> Option<Vendor> {
    let name = &package.name;
    if name.starts_with("jax-rocm") || name.starts_with("jaxlib-rocm") {
        return Some(Vendor::Amd);
    }
    name.starts_with("jax-cuda").then_some(Vendor::Nvidia)
}

/// Returns the GPU vendors that the image has software for.
pub fn vendors(context: &Context) -> BTreeSet<Vendor> {
    let mut vendors: BTreeSet<Vendor> = Package::all(context).iter().flat_map(vendors_of).collect();
    for vendor in [Vendor::Amd, Vendor::Nvidia] {
        if Toolkit::of(context, vendor).is_some() {
            vendors.insert(vendor);
        }
    }
    for binary in editable_gpu_code(context).into_values().flatten() {
        vendors.extend(
            binary
                .elf
                .gpu
                .targets
                .iter()
                .map(|target| Vendor::of_target(target)),
        );
    }
    for path in &Startup::of(context).programs {
        if let Some(elf) = context.rootfs.get(path).and_then(|program| program.elf()) {
            vendors.extend(
                elf.gpu
                    .targets
                    .iter()
                    .map(|target| Vendor::of_target(target)),
            );
        }
    }
    vendors
}

/// Returns the vendor whose GPUs a run would use: one that the image has software for, and that the site has if
/// its GPUs are known.
pub fn vendor_in_use(context: &Context) -> Option<Vendor> {
    let mut usable = vendors(context);
    if let Some(gpus) = &context.site.gpus {
        usable.retain(|vendor| gpus.iter().any(|gpu| gpu.vendor() == *vendor));
    }
    // Packages such as Triton carry code for both; the installed toolkit tells which is meant.
    let with_toolkit = usable
        .iter()
        .find(|&&vendor| Toolkit::of(context, vendor).is_some());
    with_toolkit.or(usable.first()).copied()
}

/// Returns the vendor whose flag the run command has, or `None` if it has neither `--nv` nor `--rocm`.
pub fn flag_in_use(context: &Context) -> Option<Vendor> {
    let advice = &context.site.advice;
    for vendor in Vendor::ALL {
        if advice.flags.iter().any(|flag| flag == vendor.flag()) {
            return Some(vendor);
        }
    }
    if advice.omit_gpu_flag {
        return None;
    }
    vendor_in_use(context)
}

//! The image's GPU software, and the host libraries that `--rocm` and `--nv` bring in.

use std::collections::BTreeSet;
use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::python::packages::Package;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::trace::Startup;
use crate::common::version::Version;
use crate::input::inspect::interest::{Interest, Keep};
use crate::target::gpu::Vendor;

const NVIDIA_DRIVER: [&str; 5] = [
    "libcuda.so",
    "libnvidia-",
    "libnvcuvid.so",
    "libnvoptix.so",
    "libcudadebugger.so",
];
/// The host's distribution builds these, against the host's glibc.
const BOUND_BY_NV: [&str; 8] = [
    "libGL",
    "libGLX",
    "libEGL",
    "libGLdispatch",
    "libOpenGL",
    "libGLESv1_CM",
    "libGLESv2",
    "libOpenCL",
];
const BOUND_BY_ROCM: [&str; 5] = ["libdrm", "libdrm_amdgpu", "libnuma", "libpci", "libOpenCL"];
const BOUND_BY_ROCM_BEFORE_14: [&str; 11] = [
    "libelf",
    "libhsa-runtime64",
    "libhsakmt",
    "libamd_comgr",
    "librocblas",
    "libhipblas",
    "libMIOpen",
    "librccl",
    "librocfft",
    "librocrand",
    "libhiprand",
];

fn stem(library: &str) -> &str {
    library.split(".so").next().unwrap_or(library)
}

/// It must match the kernel's driver, so it always comes from the host.
pub fn is_nvidia_driver(library: &str) -> bool {
    NVIDIA_DRIVER.iter().any(|start| library.starts_with(start))
}

pub fn is_bound_from_host(vendor: Vendor, library: &str) -> bool {
    if vendor == Vendor::Amd {
        &BOUND_BY_ROCM[..]
    } else {
        &BOUND_BY_NV
    }
    .contains(&stem(library))
}

pub fn is_bound_by_old_rocm_flag(library: &str) -> bool {
    BOUND_BY_ROCM_BEFORE_14.contains(&stem(library))
}

pub fn vendors_of(package: &Package) -> BTreeSet<Vendor> {
    let by_name = [
        ("jax-rocm", Vendor::Amd),
        ("jaxlib-rocm", Vendor::Amd),
        ("jax-cuda", Vendor::Nvidia),
    ];
    let named = by_name
        .into_iter()
        .filter(|(start, _)| package.name.starts_with(start))
        .map(|(_, vendor)| vendor);
    package
        .gpu_targets()
        .into_iter()
        .map(Vendor::of_target)
        .chain(named)
        .collect()
}

/// The ROCm or CUDA release in the image, and what shows it. Some signs give only the major version.
pub fn toolkit(context: &Context, vendor: Vendor) -> Option<(Version, String)> {
    let (rootfs, environment) = (context.rootfs, Environment::of(context));
    let from_package = |read: &dyn Fn(&Package) -> Option<Version>| {
        Package::all(context)
            .iter()
            .find_map(|package| Some((read(package)?, package.title())))
    };
    let from_folder = |parent: &str, start: &str| {
        rootfs
            .names_in(parent)
            .filter_map(|name| {
                Some((
                    Version::leading(name.strip_prefix(start)?)?,
                    format!("{parent}/{name}"),
                ))
            })
            .max()
    };
    let from_soname = |start: &str| {
        let needed = Package::all(context)
            .iter()
            .flat_map(|package| &package.binaries)
            .flat_map(|binary| &binary.elf.needed);
        let names = Index::of(context).libraries.keys().chain(needed);
        names
            .filter_map(|name| {
                Some((
                    Version::of(&[Version::leading(name.strip_prefix(start)?)?.part(0)]),
                    name.clone(),
                ))
            })
            .max()
    };
    if vendor == Vendor::Nvidia {
        return from_package(&|package| {
            Version::leading(&package.version)
                .filter(|_| package.name.starts_with("nvidia-cuda-runtime"))
        })
        .or_else(|| {
            Some((
                Version::leading(environment.get("CUDA_VERSION")?)?,
                "CUDA_VERSION".into(),
            ))
        })
        .or_else(|| from_folder("/usr/local", "cuda-"))
        .or_else(|| from_soname("libcudart.so."))
        .or_else(|| {
            from_package(&|package| Version::leading(package.name.strip_prefix("jax-cuda")?))
        });
    }
    let files = environment
        .get("ROCM_PATH")
        .into_iter()
        .chain(["/opt/rocm"])
        .map(|root| Path::new(root).join(".info/version"));
    (files.into_iter().find_map(|file| {
        Some((
            Version::leading(rootfs.text(&file)?.trim())?,
            file.display().to_string(),
        ))
    }))
    .or_else(|| from_folder("/opt", "rocm-"))
    .or_else(|| {
        from_package(&|package| {
            Version::leading(&package.version).filter(|_| package.name == "rocm-sdk-core")
        })
    })
    .or_else(|| {
        from_package(&|package| {
            Version::leading(package.version.split_once("+rocm")?.1)
                .filter(|version| version.parts() > 1)
        })
    })
    .or_else(|| from_soname("libamdhip64.so."))
}

/// The GPU vendors that the image has software for.
pub fn vendors(context: &Context) -> BTreeSet<Vendor> {
    let with_toolkit = [Vendor::Amd, Vendor::Nvidia]
        .into_iter()
        .filter(|&vendor| toolkit(context, vendor).is_some());
    let in_programs = Startup::of(context)
        .programs
        .iter()
        .filter_map(|path| context.rootfs.get(path)?.elf())
        .flat_map(|elf| &elf.gpu.targets);
    Package::all(context)
        .iter()
        .flat_map(vendors_of)
        .chain(with_toolkit)
        .chain(in_programs.map(|target| Vendor::of_target(target)))
        .collect()
}

/// The vendor whose GPUs a run would use: one that the image has software for, and the site has if that is known.
pub fn vendor_in_use(context: &Context) -> Option<Vendor> {
    let at_site = |vendor: &Vendor| {
        context
            .site
            .gpus
            .as_ref()
            .is_none_or(|gpus| gpus.iter().any(|gpu| gpu.vendor() == *vendor))
    };
    let usable: Vec<Vendor> = vendors(context).into_iter().filter(at_site).collect();
    // Packages such as Triton carry code for both; the installed toolkit tells which is meant.
    usable
        .iter()
        .find(|&&vendor| toolkit(context, vendor).is_some())
        .or(usable.first())
        .copied()
}

/// The vendor whose flag the run command has.
pub fn flag_in_use(context: &Context) -> Option<Vendor> {
    vendor_in_use(context).filter(|_| !context.site.advice.omit_gpu_flag)
}

pub const ROCM_VERSION: Interest = Interest {
    wants: |file| file.path.ends_with("/.info/version"),
    keep: Keep::Content,
};

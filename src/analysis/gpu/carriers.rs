//! The packages, programs and libraries that have GPU code which a job would run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::frameworks::Framework;
use super::in_place::editable_gpu_code;
use super::software::plugin_vendor;
use crate::analysis::context::Context;
use crate::analysis::index::Binary;
use crate::analysis::loading::{Demand, Loading};
use crate::analysis::python::packages::{Package, Packages};
use crate::cluster::gpu::Gpu;
use crate::cluster::vendor::Vendor;
use crate::formats::elf::gpu_code::GpuCode;
use crate::image::rootfs::tree::Id;

/// A package, or a program or library outside any package, with its files that have GPU code.
pub struct Carrier {
    pub name: String,
    pub title: String,
    /// Its index among the context's packages. `None` for a program or library outside any package.
    package: Option<usize>,
    /// It is the source folder of an editable install.
    is_editable: bool,
    pub binaries: Vec<Binary>,
    /// False where no import or program is seen to load the code, so that only `dlopen` can.
    pub is_loaded: bool,
}

impl Carrier {
    /// Returns the image's carriers, with those that users know by name first: frameworks, then what is loaded,
    /// then the largest.
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(Self::find).as_slice()
    }

    fn find(context: &Context) -> Vec<Self> {
        let mut carriers = Vec::new();
        for (index, package) in Package::all(context).iter().enumerate() {
            carriers.extend(Self::of_package(index, package));
        }
        let mut known: HashSet<Id> = carriers
            .iter()
            .flat_map(|carrier| &carrier.binaries)
            .map(|binary| binary.id)
            .collect();
        for (folder, mut binaries) in editable_gpu_code(context) {
            binaries.retain(|binary| known.insert(binary.id));
            if !binaries.is_empty() {
                carriers.push(Self {
                    name: folder.display().to_string(),
                    title: format!("the editable install in {}", folder.display()),
                    package: None,
                    is_editable: true,
                    binaries: binaries.into_iter().cloned().collect(),
                    is_loaded: true,
                });
            }
        }
        for (path, (binary, _)) in &Loading::of(context).loaded {
            if has_gpu_code(binary)
                && !is_in_a_package(context, path)
                && !known.contains(&binary.id)
            {
                let title = binary.path.display().to_string();
                carriers.push(Self {
                    name: title.clone(),
                    title,
                    package: None,
                    is_editable: false,
                    binaries: vec![binary.clone()],
                    is_loaded: true,
                });
            }
        }
        carriers.sort_by_key(|carrier| {
            let is_framework = carrier.framework(context).is_some();
            let bytes = total_bytes(&carrier.binaries);
            std::cmp::Reverse((is_framework, carrier.is_loaded, bytes))
        });
        carriers
    }

    /// Makes the carrier for a package. Returns `None` if the package has no GPU code, or has it only in a tool that it
    /// bundles, such as a vendor's profiler.
    fn of_package(index: usize, package: &Package) -> Option<Self> {
        let mut binaries = package.binaries.clone();
        binaries.retain(has_gpu_code);
        if binaries.is_empty() {
            return None;
        }
        let imported = loaded_by_imports(package);
        let is_loaded = binaries
            .iter()
            .any(|binary| imported.contains(&*binary.path));
        let is_the_bulk = 4 * total_bytes(&binaries) > 3 * total_bytes(&package.binaries);
        if !is_loaded && !is_the_bulk && !imported.is_empty() {
            return None;
        }
        Some(Self {
            name: package.name.clone(),
            title: package.title(),
            package: Some(index),
            is_editable: false,
            binaries,
            is_loaded,
        })
    }

    pub fn package<'c>(&self, context: &'c Context) -> Option<&'c Package> {
        Some(&Package::all(context)[self.package?])
    }

    pub fn framework(&self, context: &Context) -> Option<&'static Framework> {
        Framework::of(self.package(context)?)
    }

    /// Returns how surely the job needs the carrier. A package is certain, since it was installed to be used.
    /// A program or library has the demand of whatever loads it.
    pub fn demand(&self, context: &Context) -> Demand {
        match (self.package, self.binaries.first()) {
            (None, Some(binary)) if !self.is_editable => Loading::of(context).demand_of(binary),
            _ => Demand::Certain,
        }
    }

    pub fn vendors(&self) -> BTreeSet<Vendor> {
        self.binaries.iter().flat_map(vendors_in).collect()
    }

    /// Whether it has code of the vendor of any of these GPUs.
    pub fn is_for_vendor_of(&self, gpus: &[Gpu]) -> bool {
        let vendors = self.vendors();
        gpus.iter().any(|gpu| vendors.contains(&gpu.vendor()))
    }

    /// Returns the files whose targets decide which GPUs it runs on. For a JAX plugin that is each file.
    /// For any other package it is the largest, because packages ship small libraries for single architectures.
    pub fn deciding_binaries(&self, gpus: &[Gpu]) -> Vec<&Binary> {
        let is_native = |binary: &&Binary| {
            !binary.elf.gpu.is_incomplete
                && gpus
                    .iter()
                    .any(|gpu| vendors_in(binary).contains(&gpu.vendor()))
        };
        let native = self.binaries.iter().filter(is_native);
        if self.is_jax() {
            return native.collect();
        }
        Vec::from_iter(native.max_by_key(|binary| binary.elf.file_bytes))
    }

    pub fn is_jax(&self) -> bool {
        self.package.is_some() && self.name.starts_with("jax")
    }
}

/// Whether some Python package computes on this vendor's GPUs once it is imported.
pub fn has_package_for(context: &Context, vendor: Vendor) -> bool {
    let has_code = Carrier::all(context).iter().any(|carrier| {
        carrier.is_loaded
            && carrier.package(context).is_some()
            && carrier.vendors().contains(&vendor)
    });
    let mut packages = Package::all(context).iter();
    has_code || packages.any(|package| plugin_vendor(package) == Some(vendor))
}

/// Whether the GPU runs any of the file's code.
pub fn runs(gpu: &Gpu, binary: &Binary) -> bool {
    binary.elf.gpu.targets.iter().any(|target| gpu.runs(target))
}

fn has_gpu_code(binary: &Binary) -> bool {
    binary.elf.gpu != GpuCode::default()
}

/// Returns the vendors that a file has code for. Code whose targets were not read is AMD's, since only AMD's can be so.
fn vendors_in(binary: &Binary) -> BTreeSet<Vendor> {
    let code = &binary.elf.gpu;
    let mut vendors: BTreeSet<Vendor> = code
        .targets
        .iter()
        .map(|name| Vendor::of_target(name))
        .collect();
    if code.is_incomplete {
        vendors.insert(Vendor::Amd);
    }
    vendors
}

fn total_bytes(binaries: &[Binary]) -> u64 {
    binaries.iter().map(|binary| binary.elf.file_bytes).sum()
}

fn is_in_a_package(context: &Context, path: &Path) -> bool {
    let sites = &Packages::of(context).sites;
    path.ancestors().any(|folder| sites.contains_key(folder))
}

/// Returns a package's modules, and those of its own libraries that they need.
/// It matches by name, so that it works for a wheel's file too.
fn loaded_by_imports(package: &Package) -> BTreeSet<&Path> {
    let mut by_name: HashMap<&str, &Binary> = HashMap::new();
    for binary in &package.binaries {
        let file_name = binary.path.file_name().and_then(|name| name.to_str());
        for name in file_name.into_iter().chain(binary.elf.soname.as_deref()) {
            by_name.insert(name, binary);
        }
    }
    let mut loaded = BTreeSet::new();
    let mut waiting = package.entry_points();
    while let Some(binary) = waiting.pop() {
        if loaded.insert(binary.path.as_path()) {
            let needed = binary.elf.needed.iter();
            waiting.extend(needed.filter_map(|name| by_name.get(name.as_str())));
        }
    }
    loaded
}

//! The MPI libraries in an image.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::index::{Binary, Index};
use crate::cluster::mpi::MpiFamily;

/// The name by which programs ask for any MPI with MPICH's binary interface.
pub const MPICH_SONAME: &str = "libmpi.so.12";
pub const OPEN_MPI_SONAME: &str = "libmpi.so.40";
pub const DEBIAN_MPICH_SONAME: &str = "libmpich.so.12";
pub const CRAY_SONAME: &str = "libmpi_cray.so.12";
/// MPI's SONAMEs, each with its family unless the library says otherwise. The last is that of MPI 5's standard.
const SONAMES: [(&str, MpiFamily); 6] = [
    (MPICH_SONAME, MpiFamily::Mpich),
    (DEBIAN_MPICH_SONAME, MpiFamily::Mpich),
    (CRAY_SONAME, MpiFamily::CrayMpich),
    (OPEN_MPI_SONAME, MpiFamily::OpenMpi),
    ("libmpi.so.20", MpiFamily::OpenMpi),
    ("libmpi_abi.so.1", MpiFamily::Mpich),
];
/// Each network, with the library that a build for it needs, MPICH's word for it, and Open MPI's component.
const FABRICS: [(&str, &str, &str, &str); 4] = [
    ("UCX", "libucp.so", "ucx", "mca_pml_ucx.so"),
    ("libfabric", "libfabric.so", "ofi", "mca_mtl_ofi.so"),
    ("PSM2", "libpsm2.so", "psm2", "mca_mtl_psm2.so"),
    ("verbs", "libibverbs.so", "mrail", "mca_btl_openib.so"),
];

/// The protocol by which a rank learns from the launcher which one it is.
/// Under the wrong one, most builds start as a world of one.
#[derive(Clone, Copy, PartialEq)]
pub enum Pmi {
    Pmi2,
    Pmix,
}

impl Pmi {
    /// Returns the protocol that a family speaks unless it was built otherwise.
    pub fn usual_for(family: MpiFamily) -> Self {
        if family.is_like_mpich() {
            Self::Pmi2
        } else {
            Self::Pmix
        }
    }

    /// Returns the plugin's name, as `srun --mpi` takes it.
    pub fn plugin(self) -> &'static str {
        match self {
            Self::Pmi2 => "pmi2",
            Self::Pmix => "pmix",
        }
    }
}

/// One MPI library.
pub struct Mpi {
    pub family: MpiFamily,
    pub version: Option<String>,
    pub soname: &'static str,
    pub library: Binary,
    pub pmi: Pmi,
    /// The networks that it was built for, beside TCP and shared memory.
    pub fabrics: BTreeSet<&'static str>,
}

/// Looks up an MPI's SONAME, and returns it with its usual family.
/// Returns `None` for any other library, such as `libmpir`.
pub fn known_soname(name: &str) -> Option<(&'static str, MpiFamily)> {
    SONAMES.into_iter().find(|(soname, _)| *soname == name)
}

impl Mpi {
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(Self::find).as_slice()
    }

    fn find(context: &Context) -> Vec<Self> {
        let mut seen = HashSet::new();
        let mut all = Vec::new();
        for (soname, usual_family) in SONAMES {
            for path in Index::of(context).copies_of(soname) {
                if let Some(library) = Binary::at(context.rootfs, path)
                    && library.elf.soname.as_deref() == Some(soname)
                    && seen.insert(library.id)
                {
                    all.push(Self::read(context, library, soname, usual_family));
                }
            }
        }
        all
    }

    /// Works out an MPI's family, release, networks and PMI from its strings, its needed libraries and its plugins.
    fn read(
        context: &Context,
        library: Binary,
        soname: &'static str,
        usual_family: MpiFamily,
    ) -> Self {
        let banner = library.elf.banner.as_deref();
        let device = banner
            .and_then(|banner| banner.device.as_deref())
            .unwrap_or_default();
        let version = banner.and_then(|banner| banner.version.clone());
        let mut family = usual_family;
        if banner.is_some_and(|banner| banner.is_intel_mpi) {
            family = MpiFamily::Intel;
        } else if banner.is_some_and(|banner| banner.is_open_mpi) {
            family = MpiFamily::OpenMpi;
        }

        let needs = |start: &str| {
            library
                .elf
                .needed
                .iter()
                .any(|name| name.starts_with(start))
        };
        let components = match family {
            MpiFamily::OpenMpi => open_mpi_components(context, &library.path),
            _ => BTreeSet::new(),
        };
        let mut fabrics = BTreeSet::new();
        for (fabric, needed, module, component) in FABRICS {
            if needs(needed)
                || device.split([':', ',']).any(|word| word == module)
                || components.contains(component)
            {
                fabrics.insert(fabric);
            }
        }
        let pmi = if needs("libpmix.so") {
            Pmi::Pmix
        } else {
            Pmi::usual_for(family)
        };
        Self {
            family,
            version,
            soname,
            library,
            pmi,
            fabrics,
        }
    }
}

impl fmt::Display for Mpi {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.version {
            Some(version) => write!(formatter, "{} {version}", self.family),
            None => self.family.fmt(formatter),
        }
    }
}

/// Returns the names of the plugins in the `openmpi` folder beside the library.
fn open_mpi_components(context: &Context, library: &Path) -> BTreeSet<String> {
    let plugins = Index::of(context).binaries_under(&library.with_file_name("openmpi"));
    let names = plugins.iter().filter_map(|plugin| plugin.path.file_name());
    names
        .map(|name| name.to_string_lossy().into_owned())
        .collect()
}

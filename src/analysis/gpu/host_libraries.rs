//! The host libraries that `--rocm`, `--nv` and a site's own binds bring in.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::cluster::mpi::MpiFamily;
use crate::cluster::vendor::Vendor;
use crate::common::globs::Globs;
use crate::common::table::table;
use crate::formats::elf::file::library_stem;

#[derive(Deserialize)]
struct Lists {
    nvidia_driver: Group,
    nv: Group,
    rocm: Group,
    rocm_before_1_4: Group,
    mpich: Group,
    open_mpi: Group,
    cluster: Group,
}

#[derive(Deserialize)]
struct Group {
    names: Globs,
}

static LISTS: LazyLock<Lists> = table!("host_libraries.toml");

impl Group {
    fn has(&self, library: &str) -> bool {
        library.contains(".so") && self.names.matches(library_stem(library))
    }
}

/// Whether the library is part of NVIDIA's driver.
/// Such a library must match the kernel's driver, so it always comes from the host.
pub fn is_nvidia_driver(library: &str) -> bool {
    LISTS.nvidia_driver.has(library)
}

/// Whether this vendor's flag binds the library from the host, apart from the driver's own libraries.
pub fn is_bound_from_host(vendor: Vendor, library: &str) -> bool {
    match vendor {
        Vendor::Amd => LISTS.rocm.has(library),
        Vendor::Nvidia => LISTS.nv.has(library),
    }
}

pub fn is_bound_by_old_rocm_flag(library: &str) -> bool {
    LISTS.rocm_before_1_4.has(library)
}

pub fn is_of_the_host_mpi(host: MpiFamily, library: &str) -> bool {
    let group = if host.is_like_mpich() {
        &LISTS.mpich
    } else {
        &LISTS.open_mpi
    };
    group.names.matches(library)
}

/// Whether the library belongs to the network, the scheduler or the file system. Images expect those from the host.
pub fn is_a_clusters_own(library: &str) -> bool {
    LISTS.cluster.has(library)
}

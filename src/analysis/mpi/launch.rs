//! How the ranks of a job on several nodes are started: with the host's MPI, or with the image's own.

use super::installed::{CRAY_SONAME, MPICH_SONAME, OPEN_MPI_SONAME, Pmi};
use super::usage::{MpiUse, Pin};
use crate::analysis::context::Context;
use crate::analysis::image_libc::image_libc;
use crate::cluster::mpi::MpiFamily;
use crate::common::version::Version;

/// Why the host's MPI cannot take the place of the image's.
pub enum LaunchObstacle {
    OtherFamily,
    /// The program asks for a name that the host's library does not have.
    Soname {
        hosts: &'static str,
    },
    Pinned(Pin),
    OlderGlibc {
        image: Version,
        host: Version,
    },
}

/// Which MPI the printed command uses.
#[derive(Clone, Copy, PartialEq)]
pub enum MpiLaunch {
    /// The site's recipe binds the host's, which speaks to `srun` by itself.
    HostMpi,
    /// The image's, with the plugin of `srun` that it speaks to.
    OwnMpi(Pmi),
}

impl MpiLaunch {
    /// Decides whether the job uses the host's MPI or the image's.
    /// Returns `None` for a job on one node, or without MPI.
    pub fn of(context: &Context) -> Option<Self> {
        if !context.workload.spans_nodes() {
            return None;
        }
        let used = MpiUse::of(context)?;
        let has_recipe = !context.site.advice.multi_node.host_mpi.is_empty();
        let has_no_choice = used.installed(context).is_none();
        if has_recipe && (has_no_choice || obstacles(context, used).is_empty()) {
            return Some(Self::HostMpi);
        }
        Some(Self::OwnMpi(used.pmi(context)))
    }
}

/// Lists why the host's MPI cannot replace the image's. The list is empty if the host's MPI is unknown.
pub fn obstacles(context: &Context, used: &MpiUse) -> Vec<LaunchObstacle> {
    let Some(host) = context.site.mpi else {
        return Vec::new();
    };
    if host.is_like_mpich() != used.family.is_like_mpich() {
        return vec![LaunchObstacle::OtherFamily];
    }
    let mut obstacles = Vec::new();
    let hosts = if host.is_like_mpich() {
        MPICH_SONAME
    } else {
        OPEN_MPI_SONAME
    };
    let is_crays_own = host == MpiFamily::CrayMpich && used.soname == CRAY_SONAME;
    if used.soname != hosts && !is_crays_own {
        obstacles.push(LaunchObstacle::Soname { hosts });
    }
    obstacles.extend(used.pin.map(LaunchObstacle::Pinned));
    if let Some(host) = &context.site.glibc
        && let Some(image) = image_libc(context).and_then(|libc| libc.glibc_version())
        && image < host
    {
        obstacles.push(LaunchObstacle::OlderGlibc {
            image: image.clone(),
            host: host.clone(),
        });
    }
    obstacles
}

//! The kinds of MPI, and the one that a cluster has.

use std::fmt;

use crate::common::error::{Result, bail};

/// A family of MPI implementations. A program runs only with an MPI of the binary interface that it was built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MpiFamily {
    Mpich,
    CrayMpich,
    Intel,
    Mvapich,
    OpenMpi,
}

impl MpiFamily {
    /// Whether it has MPICH's binary interface.
    pub fn is_like_mpich(self) -> bool {
        self != Self::OpenMpi
    }
}

impl fmt::Display for MpiFamily {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Mpich => "MPICH",
            Self::CrayMpich => "Cray MPICH",
            Self::Intel => "Intel MPI",
            Self::Mvapich => "MVAPICH",
            Self::OpenMpi => "Open MPI",
        })
    }
}

/// Recognises the family in `cray-mpich`, `openmpi-4.1.6`, a module's name, or what `mpiexec --version` prints.
pub fn parse_family(text: &str) -> Result<MpiFamily> {
    let name = text.to_lowercase().replace(['-', '_', ' '], "");
    let words = [
        ("cray", MpiFamily::CrayMpich),
        ("intel", MpiFamily::Intel),
        ("mvapich", MpiFamily::Mvapich),
        ("openmpi", MpiFamily::OpenMpi),
        ("openrte", MpiFamily::OpenMpi),
        ("hpcx", MpiFamily::OpenMpi),
        ("mpich", MpiFamily::Mpich),
        ("hydra", MpiFamily::Mpich),
    ];
    // Modules are also named after the compiler, as in `openmpi/4.1-intel`, so the first word counts.
    let found = words
        .iter()
        .filter_map(|(word, family)| Some((name.find(word)?, *family)));
    match found.min_by_key(|(position, _)| *position) {
        Some((_, family)) => Ok(family),
        None => {
            bail!("`{text}` is not an MPI such as cray-mpich, openmpi, mpich, intel-mpi or mvapich")
        }
    }
}

//! What an image is made of, as far as binaries go.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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
    /// Each MPI library.
    pub mpi: Vec<MpiInfo>,
    /// Each package that has ELF files, installed or in a `.whl` file.
    pub packages: Vec<PackageInfo>,
    /// `None` where the files of no image were read.
    pub size: Option<SizeInfo>,
}

/// What makes an image large. All sizes are before compression.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SizeInfo {
    /// Of all files. One with several names counts once.
    pub bytes: u64,
    /// The largest first. No byte is in two of them.
    pub largest: Vec<LargePart>,
    /// What `--slim` would leave out for the target.
    pub slim_saves_bytes: u64,
}

/// A file or folder that holds a good share of an image's bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LargePart {
    /// Where it is in the image.
    pub path: String,
    /// Its size.
    pub bytes: u64,
    /// It is what remains of a folder without the parts in it that are listed by themselves.
    pub is_rest: bool,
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

/// An MPI library.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MpiInfo {
    /// Such as `MPICH`, `Open MPI` or `Intel MPI`.
    pub family: String,
    /// `None` where the library does not say.
    pub version: Option<String>,
    /// The path of its main library.
    pub library: String,
    /// How it speaks to a launcher, as `srun --mpi` takes it: `pmi2` or `pmix`.
    pub pmi: String,
    /// The networks that it was built for, such as `UCX` or `libfabric`.
    pub fabrics: Vec<String>,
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

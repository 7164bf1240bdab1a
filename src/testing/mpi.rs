//! Stand-ins for MPI libraries, with the strings that the real ones have.

use super::{Case, ElfFile, Tar, json};

pub const MPICH: &[u8] = b"'--with-device=ch4:ucx' \x004.0.2\0";
pub const OPEN_MPI: &[u8] = b"Open MPI v%d.%d.%d\x005.0.7\0";
/// A site whose recipe binds Cray's MPI.
pub const CRAY_SITE: &str =
    "mpi = 'cray-mpich'\nadvice.multi_node.host_mpi = ['module load bindings']";

pub fn solver(soname: &str) -> ElfFile {
    ElfFile::program().dynamic().needs(soname)
}

/// An image whose command needs this library, and that has it.
pub fn with_mpi(soname: &str, strings: &[u8]) -> Case {
    let library = ElfFile::library(soname).payload(strings);
    without_mpi(soname).files(Tar::new().file(&format!("lib64/{soname}"), library.bytes()))
}

pub fn without_mpi(soname: &str) -> Case {
    Case::new()
        .python()
        .files(Tar::new().program("usr/bin/solver", solver(soname).bytes()))
        .config("Cmd", json!(["solver"]))
}

//! Answers that rules share. Each has an `of` function, and is worked out once, when a rule first asks.

pub mod access;
pub mod context;
pub mod demand;
pub mod fakeroot;
pub mod gpu;
pub mod helpers;
pub mod history;
mod home_tools;
pub mod image_libc;
pub mod index;
pub mod jars;
pub mod java;
pub mod linker;
pub mod loading;
pub mod mounts;
pub mod mpi;
pub mod native_code;
pub mod needs;
pub mod ownership;
pub mod perl;
pub mod programs;
pub mod python;
pub mod r;
pub mod run_command;
pub mod secrets;
pub mod shell;
pub mod site_libraries;
pub mod slim;
pub mod startup;
pub mod tried;
pub mod workload;
pub mod writes;

use std::sync::LazyLock;

use gpu::side_files::KPACK_TABLES;
use gpu::toolkit::ROCM_VERSION;
use linker::cache::{LOADER_CACHE, MUSL_PATH};
use ownership::conda::CONDA_RECORDS;
use ownership::distribution::PACKAGE_DATABASES;
use python::metadata::PYTHON_METADATA;
use python::source::PYTHON_SOURCE;
use r::R_LIBRARY_PATHS;
use secrets::credential::CREDENTIALS;

use self::jars::{CLASS_FILES, JARS, JAVA_RELEASES};
use self::perl::PERL_SOURCE;
use self::python::bytecode::BYTECODE_STAMPS;
use self::python::metadata::FILE_LISTS;
use self::r::R_SCRIPTS;
use self::shell::script::SCRIPTS;
use crate::image::launcher::paths::LAUNCHER_FILES;
use crate::input::inspect::interest::Interest;

/// The files that must be kept or digested while the layers pass, as each analysis declares them.
pub static INTERESTS: &[Interest] = &[
    LAUNCHER_FILES,
    LOADER_CACHE,
    MUSL_PATH,
    ROCM_VERSION,
    KPACK_TABLES,
    PYTHON_METADATA,
    PYTHON_SOURCE,
    CREDENTIALS,
    SCRIPTS,
    PACKAGE_DATABASES,
    CONDA_RECORDS,
    FILE_LISTS,
    R_LIBRARY_PATHS,
    R_SCRIPTS,
    PERL_SOURCE,
    JARS,
    CLASS_FILES,
    JAVA_RELEASES,
];

/// The same for a job that may compile bytecode.
pub static INTERESTS_FOR_COMPILING: LazyLock<Vec<Interest>> =
    LazyLock::new(|| [INTERESTS, &[BYTECODE_STAMPS]].concat());

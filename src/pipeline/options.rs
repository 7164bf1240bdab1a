//! What a caller can ask for. The fields mirror the command's flags.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::common::progress::Progress;
use crate::model::output::{OutputFormat, SifCompression};

/// A site's module sets it, so that its users need no `--site`.
pub const SITE_VARIABLE: &str = "SIFREADY_SITE";

/// How to read an input and what to judge it against. Start from `Options::default()`.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The image to take where a file holds several.
    pub image: Option<String>,
    /// `OS/ARCH`, where an image has several platforms.
    pub platform: Option<String>,
    /// Globs of the files and folders that the search of a folder leaves out.
    pub exclude: Vec<String>,
    /// A built-in site's name, or a profile's file.
    pub site: Option<PathBuf>,
    /// The cluster's glibc, such as `2.28`.
    pub glibc: Option<String>,
    /// The cluster's GPUs, such as `gfx90a` or `sm_80`.
    pub gpus: Vec<String>,
    /// The cluster's GPU driver, such as `535.274.02` or `amdgpu-6.3`.
    pub driver: Option<String>,
    /// The processors of the cluster's nodes, such as `x86-64-v3` or `zen3`.
    pub cpus: Vec<String>,
    /// The cluster's kernel, as `uname -r` prints it.
    pub kernel: Option<String>,
    /// The cluster's runtime, such as `apptainer-1.3.6`.
    pub runtime: Option<String>,
    /// The lines that the job will run, as a shell reads them. They are judged as the image's own command is.
    pub commands: Vec<String>,
    /// How many nodes the job spans. Above 1, MPI and the collective libraries are judged.
    pub nodes: Option<u32>,
    /// The engine that will start the image: `nextflow` or `snakemake`.
    pub workflow: Option<String>,
    /// Rule ids, prefixes or globs to run. Empty means all.
    pub select: Vec<String>,
    /// Rule ids, prefixes or globs to leave out.
    pub ignore: Vec<String>,
    /// Globs of variables that are neither reported nor dropped as build-only, the scheduler's or secret.
    pub keep_env: Vec<String>,
    /// Files and folders to add, each with its absolute path in the image.
    pub add: Vec<(PathBuf, PathBuf)>,
    /// Wheels, and folders of them, to install into the image's Python.
    pub add_wheels: Vec<PathBuf>,
    /// Requirements to resolve and install, each as a line of a requirements file. uv is looked up on the `PATH` of
    /// `environment`, and gets those variables.
    pub pip: Vec<String>,
    /// What to install: requirements files, `pylock.toml`, `pyproject.toml`, `uv.lock`, or a project's folder.
    pub requirements: Vec<PathBuf>,
    /// A conda environment to add: an `environment.yml`, or an explicit lock. micromamba is looked up as uv is.
    pub conda: Option<PathBuf>,
    /// Python packages to uninstall.
    pub pip_remove: Vec<String>,
    /// Permits running code: `%post`, a package's build, and the image's imports. The `apptainer` or `singularity` on
    /// the `PATH` of `environment` runs it.
    pub run: bool,
    /// Change the image's packages until what was found is cured. With `run`, the real imports judge each trial, and
    /// the image's own package manager brings missing libraries and programs.
    pub mend: bool,
    /// Lines of `%post`. They come after a definition file's own.
    pub post: Vec<String>,
    /// The names and values of a definition file's build arguments.
    pub build_args: Vec<(String, String)>,
    /// Files with one `NAME=VALUE` of those a line.
    pub build_arg_files: Vec<PathBuf>,
    /// Leave out ROCm's files for GPUs that the target lacks, and the download caches of pip, apt and conda.
    pub slim: bool,
    /// Threads to use. The default is every CPU that the process may use.
    pub jobs: Option<usize>,
    /// Where to spool compressed archives and standard input.
    pub tmpdir: Option<PathBuf>,
    /// Speak plain HTTP to a registry.
    pub no_https: bool,
    /// A file of registry logins in Docker's format.
    pub authfile: Option<PathBuf>,
    /// A PEM file of certificate authorities to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// The variables in which registry logins, proxies and the cache's place are looked up.
    /// The library does not read them from the process.
    pub environment: BTreeMap<String, String>,
    pub(crate) progress: Progress,
}

/// What to repair and what to write. Start from `FixOptions::default()`.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct FixOptions {
    /// The options that `check` has too.
    pub common: Options,
    /// Overrides the output's ending.
    pub format: Option<OutputFormat>,
    /// The compression of a SIF.
    pub compression: SifCompression,
    /// An earlier SIF from which to copy the compressed blocks that have not changed. The output's bytes stay the same.
    pub reuse: Option<PathBuf>,
    /// Where to write a `pylock.toml` of the packages that are added.
    pub write_lock: Option<PathBuf>,
    /// Compile the modules of every Python, or of none. With `None`, of those that get a package.
    pub bytecode: Option<bool>,
    /// Replace an existing output.
    pub force: bool,
    /// Report the changes and write nothing.
    pub dry_run: bool,
    /// Also make the repairs that change how a working program starts.
    pub unsafe_fixes: bool,
    /// Rules whose opt-in repairs to make.
    pub apply: Vec<String>,
    /// Globs of variables to drop.
    pub drop_env: Vec<String>,
    /// Names and values to set.
    pub set_env: Vec<(String, String)>,
    /// Old and new names.
    pub rename_env: Vec<(String, String)>,
}

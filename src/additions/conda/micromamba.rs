//! Runs micromamba for the image's processor and C library and the site's CUDA, whatever this machine is.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::analysis::context::Context;
use crate::analysis::image_libc::image_libc;
use crate::cluster::cpu::Cpu;
use crate::cluster::driver::Driver;
use crate::cluster::vendor::Vendor;
use crate::common::child;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::version::Version;
use crate::formats::conda_file::CondaFile;
use crate::formats::libc::Flavour;
use crate::formats::pip::requirement::without_query;
use crate::http::settings::Settings;
use crate::http::tls;
use crate::image::launcher::paths::CONDA_PREFIX;

const HOW_TO_GET_IT: &str = "install it with `brew install micromamba`, `conda install -c conda-forge micromamba`, or your cluster's module";
/// Each architecture that conda has packages for, with conda's name for it.
const SUBDIRS: [(&str, &str); 3] = [
    ("x86_64", "linux-64"),
    ("aarch64", "linux-aarch64"),
    ("ppc64le", "linux-ppc64le"),
];
/// What a site with NVIDIA's GPUs is taken to run, where its driver is not known.
const USUAL_CUDA: u32 = 12;
/// The oldest kernel that a cluster still has.
const OLDEST_KERNEL: &str = "4.18";
const PINNED_BUILDS: &str = "The file names builds, which exist for one platform only. Write it with `conda env export --from-history`.";
const LINES_IN_AN_ERROR: usize = 20;

/// What the solver is told about the place where the environment will run.
pub struct Platform {
    subdir: &'static str,
    /// The virtual packages, by the variables that override them.
    overrides: BTreeMap<&'static str, String>,
}

impl Platform {
    /// Describes the image's processor and glibc, and the site's kernel, CPUs and CUDA.
    pub fn of(context: &Context, settings: &Settings) -> Result<Self> {
        let machine = context
            .image
            .architecture()
            .map_or("", |known| known.machine);
        let Some((_, subdir)) = SUBDIRS.into_iter().find(|(own, _)| *own == machine) else {
            bail!("conda has no packages for the image's processor")
        };
        let Some(glibc) = image_libc(context)
            .filter(|libc| libc.flavour == Flavour::Glibc)
            .and_then(|libc| libc.glibc_version())
        else {
            bail!(
                "conda's packages need glibc, which the image lacks; use a base such as docker://debian:stable-slim"
            )
        };

        let site = context.site;
        let has_nvidia = site.gpus().iter().any(|gpu| gpu.vendor() == Vendor::Nvidia);
        let cuda = site
            .driver
            .as_ref()
            .and_then(Driver::newest_cuda)
            .or(has_nvidia.then(|| USUAL_CUDA.to_string()));
        let level = site
            .cpus
            .iter()
            .map(Cpu::level)
            .min()
            .flatten()
            .filter(|level| *level > 1 && machine == "x86_64");
        let overrides = BTreeMap::from([
            ("CONDA_OVERRIDE_GLIBC", glibc.to_string()),
            (
                "CONDA_OVERRIDE_LINUX",
                site.kernel
                    .as_ref()
                    .map_or(OLDEST_KERNEL.into(), Version::to_string),
            ),
            (
                "CONDA_OVERRIDE_ARCHSPEC",
                level.map_or(machine.into(), |level| format!("x86_64_v{level}")),
            ),
            // The user may say so where no site is named.
            (
                "CONDA_OVERRIDE_CUDA",
                settings
                    .variable(&["CONDA_OVERRIDE_CUDA"])
                    .map(String::from)
                    .or(cuda)
                    .unwrap_or_default(),
            ),
        ]);
        Ok(Self { subdir, overrides })
    }

    /// Refuses an explicit lock with a package for another platform.
    fn ensure_fits(&self, urls: &[String]) -> Result<()> {
        let subdir_of = |url: &'_ String| without_query(url).rsplit('/').nth(1).map(String::from);
        match urls
            .iter()
            .filter_map(subdir_of)
            .find(|subdir| subdir != self.subdir && subdir != "noarch")
        {
            Some(other) => bail!(
                "it is a lock for {other}, and the image needs {}",
                self.subdir
            ),
            None => Ok(()),
        }
    }
}

/// Makes the environment below this folder, for its path in the image. Runs nothing of it. Returns where it is.
pub fn create(
    file: &CondaFile,
    platform: &Platform,
    folder: &Path,
    settings: &Settings,
) -> Result<PathBuf> {
    // Its installer makes `micromamba` a shell function, and names the program in this variable.
    let named = settings
        .variable(&["MAMBA_EXE"])
        .map(PathBuf::from)
        .filter(|path| path.is_file());
    let Some(program) = child::find_program("micromamba", &settings.environment).or(named) else {
        bail!("a conda environment is solved by micromamba, which is not on PATH; {HOW_TO_GET_IT}")
    };
    let (prefix, list) = (folder.join("env"), write_list(file, platform, folder)?);
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(&settings.environment)
        .envs(&platform.overrides)
        .current_dir(folder);
    command.args([
        "create",
        "--yes",
        "--quiet",
        "--always-copy",
        "--no-pyc",
        "--skip-run-link-scripts",
        "--platform",
        platform.subdir,
    ]);
    command
        .arg("--prefix")
        .arg(&prefix)
        .args(["--relocate-prefix", CONDA_PREFIX])
        .arg("--file")
        .arg(&list);
    // It would list the temporary folder among the user's environments.
    command
        .env("CONDA_REGISTER_ENVS", "false")
        .env("MAMBA_REGISTER_ENVS", "false");
    if !settings.ca_files.is_empty() {
        fs::write(
            folder.join("certificates.pem"),
            tls::trusted_bundle(settings)?,
        )?;
        command
            .arg("--cacert-path")
            .arg(folder.join("certificates.pem"));
    }

    let output = child::output(&mut command).with_context(|| "cannot run micromamba")?;
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        return Ok(prefix);
    }
    if printed.contains("--skip-run-link-scripts") {
        bail!("this micromamba is too old to leave a package's scripts unrun; upgrade it");
    }
    let lines = printed
        .lines()
        .filter(|line| !line.trim().is_empty())
        .take(LINES_IN_AN_ERROR)
        .map(String::from);
    Err(Error::new(format!(
        "micromamba cannot make it for {}:",
        platform.subdir
    ))
    .with_rows(lines)
    .with_rows(pins_builds(file).then(|| PINNED_BUILDS.to_owned())))
}

/// Whether it names builds, as in `numpy=2.1.0=py312h58c1407_0`.
fn pins_builds(file: &CondaFile) -> bool {
    let has_build = |spec: &String| {
        spec.split('=').filter(|part| !part.is_empty()).count() == 3
            && !spec.contains(['<', '>', '*'])
    };
    !file.is_explicit && file.packages.iter().any(has_build)
}

/// Writes the packages and channels to a file, since a command line would show a channel's token to other users.
fn write_list(file: &CondaFile, platform: &Platform, folder: &Path) -> Result<PathBuf> {
    let (name, text) = if file.is_explicit {
        platform.ensure_fits(&file.packages)?;
        (
            "explicit.txt",
            CondaFile {
                packages: file.packages.clone(),
                ..CondaFile::default()
            }
            .explicit_text(),
        )
    } else {
        // JSON is YAML too.
        let channels: Vec<&String> = file
            .channels
            .iter()
            .filter(|channel| *channel != "nodefaults")
            .collect();
        (
            "environment.yml",
            serde_json::json!({"channels": channels, "dependencies": file.packages}).to_string(),
        )
    };
    fs::write(folder.join(name), text)?;
    Ok(folder.join(name))
}

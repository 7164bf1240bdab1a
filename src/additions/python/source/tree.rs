//! Fetches a project's source into a private folder, so that a build leaves nothing in the user's own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use walkdir::WalkDir;

use crate::additions::python::download::Downloader;
use crate::additions::python::request::ProjectSource;
use crate::additions::python::wheel_file::WheelSource;
use crate::analysis::secrets::without_url_logins;
use crate::common::blob::Blob;
use crate::common::child;
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::compression::Compression;
use crate::formats::entry::{Entry, clean_path};
use crate::formats::oci::digest::{Digest, Hasher, digest_of_stream};
use crate::formats::pip::pylock::{
    LockedFile, LockedFolder, LockedPackage, LockedRepository, file_name_in,
};
use crate::formats::tar;
use crate::formats::wheel::open_zip;
use crate::http::settings::Settings;

/// What tools leave in a project's folder. An old `build` would put deleted files into the wheel.
const LEFT_BY_TOOLS: [&str; 8] = [
    ".git",
    "__pycache__",
    ".tox",
    ".nox",
    ".pixi",
    ".mypy_cache",
    ".pytest_cache",
    "node_modules",
];
const COMPILED_ENDINGS: [&str; 9] = [
    ".c", ".cc", ".cpp", ".cu", ".pyx", ".f", ".f90", ".F90", ".rs",
];
/// One of these drives a compiler.
const BUILD_FILES: [&str; 4] = ["setup.py", "CMakeLists.txt", "meson.build", "Cargo.toml"];

/// A project's source, ready for uv.
pub struct SourceTree {
    /// The project's folder, or its source release.
    pub path: PathBuf,
    /// A text that differs whenever the source does.
    pub identity: String,
    /// Where it came from, as a lock says it.
    pub record: LockedPackage,
    /// It has code for a compiler, and a file that could drive one.
    pub looks_compiled: bool,
}

impl SourceTree {
    /// Puts the source below this folder.
    pub fn fetch(source: &ProjectSource, folder: &Path, downloader: &Downloader) -> Result<Self> {
        let root = folder.join("source");
        match source {
            ProjectSource::Folder(original) => Self::copy(original, root),
            ProjectSource::Git {
                url,
                revision,
                subdirectory,
            } => {
                let commit_id = clone(
                    url,
                    revision.as_deref().unwrap_or("HEAD"),
                    &root,
                    downloader.settings,
                )?;
                let path = subdirectory
                    .as_ref()
                    .map_or(root.clone(), |below| root.join(below));
                let vcs = LockedRepository {
                    kind: "git".into(),
                    url: without_url_logins(url),
                    commit_id,
                    subdirectory: subdirectory.clone(),
                };
                Ok(Self {
                    looks_compiled: looks_compiled(&files_of(&path)?),
                    identity: format!("{} {subdirectory:?}", vcs.commit_id),
                    record: LockedPackage {
                        vcs: Some(vcs),
                        ..LockedPackage::default()
                    },
                    path,
                })
            }
            ProjectSource::Archive {
                subdirectory: Some(_),
                ..
            } => bail!(
                "a folder inside a source release is not supported; unpack it, and name that folder"
            ),
            ProjectSource::Archive { url, digest, .. } => {
                Self::download(url, digest.as_ref(), &root, downloader)
            }
        }
    }

    fn copy(original: &Path, path: PathBuf) -> Result<Self> {
        let files = files_of(original)?;
        let mut hasher = Hasher::new(None);
        for relative in &files {
            let (from, to) = (original.join(relative), path.join(relative));
            fs::create_dir_all(to.parent().unwrap_or(&to))?;
            fs::copy(&from, &to).with_context(|| from.display())?;
            hasher.update(
                format!(
                    "{relative:?} {}\n",
                    digest_of_stream(File::open(&to)?, None)?
                )
                .as_bytes(),
            );
        }
        // Some projects take their version from the repository.
        if let Some(repository) = original
            .ancestors()
            .map(|folder| folder.join(".git"))
            .find(|repository| repository.exists())
        {
            hasher.update(&fs::read(repository.join("logs/HEAD")).unwrap_or_default());
            symlink(repository, path.join(".git"))?;
        }

        let digest = hasher.finish()?.to_string();
        let directory = LockedFolder {
            path: original.display().to_string(),
            content_hash: Some(digest.clone()),
        };
        Ok(Self {
            path,
            identity: digest,
            looks_compiled: looks_compiled(&files),
            record: LockedPackage {
                directory: Some(directory),
                ..LockedPackage::default()
            },
        })
    }

    fn download(
        url: &str,
        stated: Option<&Digest>,
        folder: &Path,
        downloader: &Downloader,
    ) -> Result<Self> {
        let name = file_name_in(url).replace('/', "_");
        let (blob, source) = downloader.fetch_file(url, &name, stated)?;
        let digest = digest_of_stream(blob.reader(), stated)?;
        let path = folder.join(&name);
        fs::create_dir(folder)?;
        io::copy(&mut blob.reader(), &mut File::create(&path)?)?;

        let (url, local) = match source {
            WheelSource::Url(url) => (Some(url), None),
            WheelSource::File(path) => (None, Some(path.display().to_string())),
        };
        let sdist = LockedFile {
            upload_time: None,
            name: Some(name),
            url,
            path: local,
            hashes: BTreeMap::from([(digest.algorithm.to_owned(), digest.hex.clone())]),
        };
        let record = LockedPackage {
            sdist: Some(sdist),
            ..LockedPackage::default()
        };
        Ok(Self {
            path,
            identity: digest.to_string(),
            record,
            looks_compiled: looks_compiled(&members_of(&blob)?),
        })
    }
}

/// The files of a project's folder, by their paths in it, without what tools have left there.
pub fn files_of(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_left_over = |found: &walkdir::DirEntry| {
        let name = found.file_name().to_string_lossy();
        let is_an_environment = ["pyvenv.cfg", "conda-meta"]
            .iter()
            .any(|sign| found.path().join(sign).exists());
        let is_an_output = found.depth() == 1
            && (matches!(&*name, "build" | "dist")
                || name.ends_with(".sif")
                || name.contains(".sifready"));
        found.depth() > 0
            && (LEFT_BY_TOOLS.contains(&&*name)
                || name.ends_with(".egg-info")
                || is_an_environment
                || is_an_output)
    };
    let mut files = Vec::new();
    for found in WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|found| !is_left_over(found))
    {
        match found {
            Ok(found) if found.file_type().is_file() => files.push(
                found
                    .path()
                    .strip_prefix(folder)
                    .unwrap_or(found.path())
                    .to_owned(),
            ),
            // A link that leads nowhere, or in a circle, is no part of a wheel.
            Err(error)
                if error.depth() == 0
                    || error
                        .io_error()
                        .is_some_and(|cause| cause.kind() != io::ErrorKind::NotFound) =>
            {
                bail!("{error}")
            }
            _ => {}
        }
    }
    Ok(files)
}

/// The paths in a source release, without the folder that holds them all.
fn members_of(blob: &Blob) -> Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = Vec::new();
    match Compression::sniff(&blob.head(16)?) {
        Compression::None => paths.extend(
            open_zip(blob)?
                .file_names()
                .flatten()
                .map(|name| PathBuf::from(&*name)),
        ),
        compression => {
            let mut visit = |entry: Entry, _: &mut dyn Read| {
                paths.push(entry.path);
                Ok(())
            };
            tar::walk(
                &mut compression.decoder(BufReader::new(blob.reader()), blob.size)?,
                &mut visit,
            )?;
        }
    }
    Ok(paths
        .iter()
        .map(|path| clean_path(path).iter().skip(2).collect())
        .collect())
}

fn looks_compiled(files: &[PathBuf]) -> bool {
    let is_an_aside = |path: &Path| {
        path.iter().any(|name| {
            ["test", "tests", "doc", "docs", "examples"]
                .iter()
                .any(|aside| name == *aside)
        })
    };
    let is_for_a_compiler = |path: &PathBuf| {
        COMPILED_ENDINGS
            .iter()
            .any(|ending| path.to_string_lossy().ends_with(ending))
            && !is_an_aside(path)
    };
    files.iter().any(is_for_a_compiler)
        && files
            .iter()
            .any(|path| BUILD_FILES.iter().any(|name| path == Path::new(name)))
}

/// Checks out one revision of a repository, with its submodules, and returns its commit.
fn clone(url: &str, revision: &str, folder: &Path, settings: &Settings) -> Result<String> {
    let Some(program) = child::find_program("git", &settings.environment) else {
        bail!("git is not on PATH; install it, or pass a wheel of this project to --add-wheels")
    };
    if url.starts_with('-') || revision.starts_with('-') {
        bail!("`{revision}` is not a revision of a repository");
    }
    fs::create_dir(folder)?;
    let git = |arguments: &[&str]| {
        let mut command = Command::new(&program);
        command
            .env_clear()
            .envs(&settings.environment)
            .env("GIT_TERMINAL_PROMPT", "0")
            .current_dir(folder);
        let output = child::output(command.args(arguments)).with_context(|| "cannot run git")?;
        if !output.status.success() {
            bail!(
                "git says: {}",
                String::from_utf8_lossy(&output.stderr)
                    .trim()
                    .lines()
                    .rfind(|line| line.starts_with("fatal"))
                    .unwrap_or("it failed")
            );
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };

    git(&["init", "--quiet"])?;
    // A command line would show a login in the URL to other users.
    let quoted = url.replace('\\', "\\\\").replace('"', "\\\"");
    let remote = format!(
        "[remote \"origin\"]\nurl = \"{quoted}\"\nfetch = +refs/heads/*:refs/remotes/origin/*\n"
    );
    File::options()
        .append(true)
        .open(folder.join(".git/config"))?
        .write_all(remote.as_bytes())?;
    // The tags give some projects their version. A short commit id can be looked up only after all is fetched.
    let commit = match git(&["fetch", "--quiet", "--tags", "origin", revision]) {
        Ok(_) => git(&["rev-parse", "FETCH_HEAD^{commit}"])?,
        Err(error) => git(&["fetch", "--quiet", "--tags", "origin"]).and_then(|_| {
            git(&["rev-parse", "--verify", &format!("{revision}^{{commit}}")]).or(Err(error))
        })?,
    };
    git(&["checkout", "--quiet", "--detach", &commit])?;
    git(&["submodule", "update", "--quiet", "--init", "--recursive"])?;
    Ok(commit)
}

//! Fetches a project's source into a private folder, so that a build leaves nothing in the user's own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::compilers::{Compiler, compilers_for};
use super::folder::{asks_git, files_of, reaches_outside};
use super::git::{Git, is_a_commit};
use crate::additions::python::download::Downloader;
use crate::additions::python::project::PROJECT_FILE;
use crate::additions::python::request::ProjectSource;
use crate::additions::python::wheel_file::WheelSource;
use crate::analysis::secrets::without_url_logins;
use crate::common::blob::Blob;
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

/// A project's source, ready for uv.
pub struct SourceTree {
    /// The project's folder, or its source release.
    pub path: PathBuf,
    pub origin: SourceOrigin,
    /// The compilers that its build probably runs.
    pub compilers: Vec<&'static Compiler>,
}

/// Which source a wheel is built from.
pub struct SourceOrigin {
    /// A text that differs whenever the source does.
    pub identity: String,
    /// Where it came from, as a lock says it.
    pub record: LockedPackage,
}

impl SourceOrigin {
    /// The origin of a source that names its commit. `None` for any other, which has to be fetched first.
    pub fn if_pinned(source: &ProjectSource) -> Option<Self> {
        match source {
            ProjectSource::Git {
                url,
                revision: Some(commit),
                subdirectory,
            } if is_a_commit(commit) => Some(Self::of_commit(
                url,
                commit.to_lowercase(),
                subdirectory.clone(),
            )),
            _ => None,
        }
    }

    fn of_commit(url: &str, commit_id: String, subdirectory: Option<String>) -> Self {
        let identity = format!("{commit_id} {subdirectory:?}");
        // The user before an SSH host is no secret, and the URL does not work without it.
        let is_ssh = url.starts_with("ssh://git@");
        let url = if is_ssh {
            url.into()
        } else {
            without_url_logins(url)
        };
        let vcs = LockedRepository {
            kind: "git".into(),
            url,
            commit_id,
            subdirectory,
        };
        Self {
            identity,
            record: LockedPackage {
                vcs: Some(vcs),
                ..LockedPackage::default()
            },
        }
    }
}

impl SourceTree {
    /// Puts the source below this folder.
    pub fn fetch(source: &ProjectSource, folder: &Path, downloader: &Downloader) -> Result<Self> {
        let root = folder.join("source");
        match source {
            ProjectSource::Folder(original) => Self::copy(original, &root, downloader.settings),
            ProjectSource::Git {
                url,
                revision,
                subdirectory,
            } => {
                let git = Git::in_folder(&root, downloader.settings)?;
                let commit = git.check_out(url, revision.as_deref().unwrap_or("HEAD"))?;
                let below = subdirectory.as_deref().unwrap_or_default();
                let path = root.join(below);
                if !path.is_dir() {
                    bail!("the repository has no folder {below}");
                }
                Ok(Self {
                    compilers: compilers_for(&files_of(&path)?),
                    origin: SourceOrigin::of_commit(url, commit, subdirectory.clone()),
                    path,
                })
            }
            ProjectSource::Archive {
                subdirectory: Some(_),
                ..
            } => {
                bail!(
                    "a folder inside a source release is not supported; unpack it, and name that folder"
                )
            }
            ProjectSource::Archive { url, digest, .. } => {
                Self::download(url, digest.as_ref(), &root, downloader)
            }
        }
    }

    /// Copies a project's folder. One in a Git checkout keeps its place in that, and the copy sees the same history.
    fn copy(original: &Path, root: &Path, settings: &Settings) -> Result<Self> {
        let own_files = files_of(original)?;
        let checkout = original
            .ancestors()
            .find(|folder| folder.join(".git").exists());
        let git = checkout.and_then(|checkout| Git::in_folder(checkout, settings).ok());
        let top = checkout.unwrap_or(original);
        let place = original.strip_prefix(top).unwrap_or(Path::new(""));

        let mut files: Vec<PathBuf> = own_files.iter().map(|file| place.join(file)).collect();
        if let Some(git) = git
            .as_ref()
            .filter(|_| top != original && reaches_outside(original))
        {
            let tracked = git.tracked_files().unwrap_or_default().into_iter();
            files.extend(
                tracked.filter(|file| !file.starts_with(place) && top.join(file).is_file()),
            );
        }
        let digest = copy_files(top, &files, root)?.to_string();

        let mut identity = digest.clone();
        if let Some(git) = git
            && let Ok(history) = git.history_folder()
        {
            fs::write(
                root.join(".git"),
                format!("gitdir: {}\n", history.display()),
            )?;
            identity += &git.describe().unwrap_or_default();
        }
        let directory = LockedFolder {
            path: original.display().to_string(),
            content_hash: Some(digest),
        };
        let record = LockedPackage {
            directory: Some(directory),
            ..LockedPackage::default()
        };
        Ok(Self {
            path: root.join(place),
            origin: SourceOrigin { identity, record },
            compilers: compilers_for(&own_files),
        })
    }

    /// Downloads a source release, and verifies it against the digest that is stated for it.
    fn download(
        url: &str,
        stated: Option<&Digest>,
        folder: &Path,
        downloader: &Downloader,
    ) -> Result<Self> {
        let name = file_name_in(url).replace('/', "_");
        let (blob, source) = downloader.fetch_file(url, &name, stated)?;
        let digest = digest_of_stream(blob.reader(), stated)?;
        let members = members_of(&blob).with_context(|| "it is not a source release")?;
        let path = folder.join(&name);
        fs::create_dir(folder)?;
        io::copy(&mut blob.reader(), &mut File::create(&path)?)?;

        let (url, local) = match source {
            WheelSource::Url(url) => (Some(url), None),
            WheelSource::File(path) => (None, Some(path.display().to_string())),
        };
        let hashes = BTreeMap::from([(digest.algorithm.to_owned(), digest.hex.clone())]);
        let sdist = LockedFile {
            upload_time: None,
            name: Some(name),
            url,
            path: local,
            hashes,
        };
        let record = LockedPackage {
            sdist: Some(sdist),
            ..LockedPackage::default()
        };
        Ok(Self {
            path,
            origin: SourceOrigin {
                identity: digest.to_string(),
                record,
            },
            compilers: compilers_for(&members),
        })
    }

    /// Whether its build asks git, which an image does not have, for its version.
    pub fn asks_git(&self) -> bool {
        asks_git(&self.path)
    }
}

/// Copies these files from one folder to another, and returns the digest of their names and contents.
fn copy_files(from: &Path, files: &[PathBuf], to: &Path) -> Result<Digest> {
    let mut hasher = Hasher::new(None);
    for relative in files {
        let (original, copy) = (from.join(relative), to.join(relative));
        fs::create_dir_all(copy.parent().unwrap_or(to))?;
        fs::copy(&original, &copy)
            .with_context(|| format!("cannot copy {} (see --tmpdir)", original.display()))?;
        // Build backends refuse the byte order mark that some editors write.
        if relative.ends_with(PROJECT_FILE)
            && let Some(text) = fs::read(&copy)?.strip_prefix("\u{feff}".as_bytes())
        {
            fs::write(&copy, text)?;
        }
        let digest = digest_of_stream(File::open(&copy)?, None)?;
        hasher.update(format!("{relative:?} {digest}\n").as_bytes());
    }
    hasher.finish()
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

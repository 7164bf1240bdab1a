//! Gets the wheels that a lock names, from this machine, the cache or an index, and verifies them.

use std::path::Path;

use url::Url;

use super::logins::Logins;
use super::place::{file_url, path_in};
use super::request::ProjectSource;
use super::wheel_file::{WheelFile, WheelSource};
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::parallel::in_parallel;
use crate::common::process_limits;
use crate::common::resources::Resources;
use crate::formats::oci::digest::Digest;
use crate::formats::pip::compatibility::SupportedTags;
use crate::formats::pip::pylock::{LockedFile, LockedFolder, LockedPackage, LockedRepository};
use crate::http::file_download::RemoteFile;
use crate::http::settings::Settings;

const PARALLEL_DOWNLOADS: usize = 4;

/// What the downloads of one install share.
pub struct Downloader<'a> {
    pub logins: Logins<'a>,
    pub settings: &'a Settings,
    pub resources: &'a Resources,
}

/// The wheel that pip would take: the one that fits best, among those with a hash that `prefers` accepts.
pub fn best_wheel<'a>(
    package: &'a LockedPackage,
    tags: &SupportedTags,
    prefers: impl Fn(&LockedFile) -> bool,
) -> Option<&'a LockedFile> {
    let fitting = package
        .wheel_files()
        .into_iter()
        .filter_map(|file| Some((prefers(file), tags.fit(&file.file_name())?, file)));
    fitting
        .max_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)))
        .map(|(_, _, file)| file)
}

/// The source of a package that has no wheel which fits. Relative paths start at `lock_folder`.
pub fn source_of(
    package: &LockedPackage,
    tags: &SupportedTags,
    lock_folder: &Path,
) -> Result<ProjectSource> {
    if let Some(LockedRepository {
        kind,
        url,
        commit_id,
        subdirectory,
    }) = &package.vcs
        && kind == "git"
    {
        return Ok(ProjectSource::Git {
            url: url.clone(),
            revision: Some(commit_id.clone()),
            subdirectory: subdirectory.clone(),
        });
    }
    if let Some(LockedFolder { path, .. }) = &package.directory {
        return Ok(ProjectSource::Folder(
            lock_folder
                .join(path)
                .canonicalize()
                .with_context(|| format!("cannot read {path}"))?,
        ));
    }
    let archive = package
        .archive
        .iter()
        .filter(|file| !file.file_name().ends_with(".whl"));
    let Some(file) = package.sdist.iter().chain(archive).next() else {
        bail!(
            "no wheel of {} {} fits: {}",
            package.name,
            package.version.as_deref().unwrap_or_default(),
            tags.mismatch()
        )
    };
    let url = match (&file.path, &file.url) {
        (Some(path), _) => file_url(&lock_folder.join(path))?,
        (None, url) => url.clone().unwrap_or_default(),
    };
    Ok(ProjectSource::Archive {
        url,
        digest: file.digest()?,
        subdirectory: None,
    })
}

impl Downloader<'_> {
    /// Relative paths start at `lock_folder`.
    pub fn fetch_all(
        &self,
        files: &[&LockedFile],
        lock_folder: Option<&Path>,
    ) -> Result<Vec<WheelFile>> {
        self.resources.progress.begin_stage("downloading", 0);
        let threads = PARALLEL_DOWNLOADS.min(process_limits::most_jobs());
        in_parallel(files, threads, |file| {
            self.fetch(file, lock_folder.unwrap_or(Path::new("")))
        })
    }

    fn fetch(&self, file: &LockedFile, lock_folder: &Path) -> Result<WheelFile> {
        let name = file.file_name();
        let digest = file.digest().with_context(|| &name)?;
        let url = file.url.as_deref();
        let path = file.path.as_ref().map(|path| lock_folder.join(path));
        let (blob, source) = match (path.or(url.and_then(path_in)), url) {
            (Some(path), _) => (
                Blob::closed(&path)?,
                WheelSource::File(path.canonicalize()?),
            ),
            (None, Some(url)) => self
                .download(url, &name, digest.as_ref())
                .with_context(|| format!("cannot download {name}"))?,
            (None, None) => bail!("{name} has neither a url nor a path"),
        };
        let wheel = WheelFile::read(&name, blob, source)?;
        if let Some(digest) = digest
            && !wheel.has_digest(&digest)
        {
            bail!(
                "{name} has the hash {}, and should have {digest}",
                wheel.digest
            );
        }
        Ok(wheel)
    }

    /// Gets a file by its URL, which may be a local one.
    pub fn fetch_file(
        &self,
        url: &str,
        name: &str,
        digest: Option<&Digest>,
    ) -> Result<(Blob, WheelSource)> {
        match path_in(url) {
            Some(path) => Ok((Blob::closed(&path)?, WheelSource::File(path))),
            None => self
                .download(url, name, digest)
                .with_context(|| format!("cannot download {name}")),
        }
    }

    fn download(
        &self,
        url: &str,
        name: &str,
        digest: Option<&Digest>,
    ) -> Result<(Blob, WheelSource)> {
        let mut url = Url::parse(url).with_context(|| "its URL is not valid")?;
        let authorization = self.logins.authorization(&url);
        if url.set_username("").and(url.set_password(None)).is_err() {
            bail!("its URL names no server");
        }
        url.set_fragment(None);
        let remote = RemoteFile {
            url: url.as_str(),
            name,
            authorization: authorization.as_deref(),
            digest,
        };
        let blob = remote.fetch(self.settings, self.resources)?;
        // A query may hold a token, and the URL goes into the image.
        url.set_query(None);
        Ok((blob, WheelSource::Url(url.into())))
    }
}

//! Gets the wheels that a lock names, from this machine, the cache or an index, and verifies them.

use std::path::Path;

use url::Url;

use super::logins::Logins;
use super::place::path_in;
use super::wheel_file::{WheelFile, WheelSource};
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::parallel::in_parallel;
use crate::common::process_limits;
use crate::common::resources::Resources;
use crate::formats::oci::digest::Digest;
use crate::formats::pip::compatibility::SupportedTags;
use crate::formats::pip::pylock::{LockedFile, LockedPackage};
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
) -> Result<&'a LockedFile> {
    let title = format!(
        "{} {}",
        package.name,
        package.version.as_deref().unwrap_or_default()
    );
    let title = title.trim_end();
    let files = package.wheel_files();
    if files.is_empty() {
        bail!("{title} has no wheel; make one with `pip wheel`, and pass it to --add-wheels");
    }
    let fitting = files
        .into_iter()
        .filter_map(|file| Some((prefers(file), tags.fit(&file.file_name())?, file)));
    match fitting.max_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1))) {
        Some((_, _, file)) => Ok(file),
        None => bail!("no wheel of {title} fits: {}", tags.mismatch()),
    }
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

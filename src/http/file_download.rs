//! Gets one file by its URL, such as a wheel, with the same proxies, retries and cache as a layer.

use ureq::http::{StatusCode, Uri};

use super::cache::Cache;
use super::download::Download;
use super::partial_blob::PartialBlob;
use crate::common::blob::Blob;
use crate::common::error::{Error, Result, ResultExt};
use crate::common::limits;
use crate::common::progress::{Progress, ProgressReader};
use crate::common::resources::Resources;
use crate::formats::oci::digest::Digest;
use crate::http::retry::{Failure, asked_wait, with_retries};
use crate::http::settings::Settings;
use crate::http::transport::{Answer, RequestKind, Transport};

/// One file on a web server.
pub struct RemoteFile<'a> {
    /// The URL, without a login. It may be plain HTTP, since the user or their index named it.
    pub url: &'a str,
    /// The name by which messages refer to the file.
    pub name: &'a str,
    /// The value of the `Authorization` header.
    pub authorization: Option<&'a str>,
    /// The expected digest. Without one the file can be neither verified nor cached.
    pub digest: Option<&'a Digest>,
}

impl RemoteFile<'_> {
    /// Gets the file through the cache or, if it has no digest, downloads it to a temporary file.
    pub fn fetch(&self, settings: &Settings, resources: &Resources) -> Result<Blob> {
        let progress = &resources.progress;
        let Some(digest) = self.digest else {
            let transport = self.transport(settings)?;
            return with_retries(self.name, progress, || {
                let mut body = ProgressReader {
                    inner: self.request(&transport, 0)?.into_reader(),
                    progress,
                };
                Ok(Blob::spool(
                    &mut body,
                    limits::DECOMPRESSED_BYTES,
                    resources,
                )?)
            });
        };
        let cache = Cache::locate(settings, resources);
        let download = |partial: &mut PartialBlob| {
            self.download(digest, partial, settings, resources)?;
            Ok(true)
        };
        let blob = cache.fetch(digest, download, progress)?;
        let blob = blob.ok_or_else(|| Error::new("the server does not have it"))?;
        // There may be more files than a process has descriptors.
        Ok(Blob::closed(&cache.path_of(digest)).unwrap_or(blob))
    }

    /// The server's marks of the file's present version. `None` where it gives none.
    pub fn version(&self, settings: &Settings) -> Result<Option<String>> {
        let transport = self.transport(settings)?;
        let answer = with_retries(self.name, &Progress::default(), || {
            transport.request(RequestKind::Headers, self.url, self.authorization, &[])
        })?;
        let mark = answer
            .header("ETag")
            .or(answer.header("Last-Modified"))
            .filter(|_| answer.status().is_success());
        Ok(mark.map(|mark| {
            format!(
                "{mark} {}",
                answer.header("Content-Length").unwrap_or_default()
            )
        }))
    }

    fn transport(&self, settings: &Settings) -> Result<Transport> {
        let uri: Uri = self.url.parse().with_context(|| "its URL is not valid")?;
        let host = uri.authority().map_or("", |authority| authority.as_str());
        Transport::new(host, uri.scheme_str() == Some("http"), settings)
    }

    /// Downloads the rest of the file, from where the partial blob ends.
    fn download(
        &self,
        digest: &Digest,
        partial: &mut PartialBlob,
        settings: &Settings,
        resources: &Resources,
    ) -> Result<()> {
        let transport = self.transport(settings)?;
        let mut told = 0;
        let mut tell_progress = |partial: &PartialBlob| {
            resources
                .progress
                .advance(partial.length().saturating_sub(told));
            told = partial.length();
            Ok(())
        };
        let mut download = Download {
            digest: digest.clone(),
            size: None,
            partial,
            watcher: &mut tell_progress,
        };
        with_retries(self.name, &resources.progress, || {
            let start = download.partial.length();
            let answer = self.request(&transport, start)?;
            match answer.status() {
                // It is all there, and the digest will tell whether it is right.
                StatusCode::RANGE_NOT_SATISFIABLE => Ok(()),
                StatusCode::PARTIAL_CONTENT => download.receive(answer.into_reader(), start),
                _ => download.receive(answer.into_reader(), 0),
            }
        })
    }

    /// Requests the bytes from `start` on. The server may send the whole file instead.
    fn request(&self, transport: &Transport, start: u64) -> Result<Answer, Failure> {
        let range = format!("bytes={start}-");
        let headers: &[(&str, &str)] = if start > 0 { &[("Range", &range)] } else { &[] };
        let answer = transport.request(RequestKind::Blob, self.url, self.authorization, headers)?;
        let status = answer.status();
        let cause = format!("the server answered {status}");
        match status {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => Ok(answer),
            StatusCode::RANGE_NOT_SATISFIABLE if start > 0 => Ok(answer),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Failure::permanent(format!(
                "{cause}; put a login in the URL, or in ~/.netrc"
            ))),
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                let asked_wait = answer.header("Retry-After").and_then(asked_wait);
                Err(Failure::Transient { cause, asked_wait })
            }
            _ => Err(Failure::permanent(cause)),
        }
    }
}

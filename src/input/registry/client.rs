//! The distribution protocol for one repository: manifests, and blobs that resume.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::challenge::{Authorization, Challenge, ask_for_token};
use super::credentials::{self, Login};
use super::mirrors::Endpoint;
use super::retry::{Failure, asked_wait, with_retries};
use super::settings::Settings;
use super::transport::{Answer, Transport, Wanted};
use crate::common::error::{Error, Result};
use crate::common::resources::{Event, Progress};
use crate::common::{limits, text};
use crate::formats::oci::digest::Digest;
use crate::formats::oci::manifest::Descriptor;

const LONGEST_QUOTE: usize = 300;
const ACCEPT_MANIFESTS: (&str, &str) = (
    "Accept",
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
     application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json",
);
/// A connection that brings less than this in all, or in `STALL_TIME`, counts as a failed try.
const HEADWAY_BYTES: u64 = 32 * limits::KIB;
const STALL_TIME: Duration = Duration::from_secs(20);

/// Speaks to one endpoint, from any number of threads.
pub struct Client<'a> {
    endpoint: Endpoint,
    transport: Transport<'a>,
    settings: &'a Settings,
    progress: &'a Progress,
    /// Looked up only when the registry asks, since a helper may prompt.
    login: OnceLock<Result<Option<Login>>>,
    authorization: Mutex<Option<Authorization>>,
    warnings_told: Mutex<HashSet<String>>,
}

/// How far one blob has come. Other processes may write the same bytes to the same places of the file.
struct Download<'a> {
    descriptor: &'a Descriptor,
    file: &'a File,
    position: u64,
}

impl<'a> Client<'a> {
    pub fn new(endpoint: Endpoint, settings: &'a Settings, progress: &'a Progress) -> Result<Self> {
        Ok(Self {
            transport: Transport::new(&endpoint.host, endpoint.is_plain_http, settings)?,
            endpoint,
            settings,
            progress,
            login: OnceLock::new(),
            authorization: Mutex::default(),
            warnings_told: Mutex::default(),
        })
    }

    pub fn manifest(&self, tag_or_digest: &str) -> Result<Vec<u8>> {
        with_retries("the manifest", self.progress, || {
            let answer = self.request(
                Wanted::Document,
                &format!("manifests/{tag_or_digest}"),
                &[ACCEPT_MANIFESTS],
            )?;
            if answer.status() == 404 {
                let repository = &self.endpoint.repository;
                return Err(Error::new(format!(
                    "the registry has no `{tag_or_digest}` in {repository}"
                ))
                .into());
            }
            self.successful(answer)?.into_document()
        })
    }

    /// Asks with HEAD first, which Docker Hub does not count as a pull.
    pub fn manifest_digest(&self, tag: &str) -> Result<Digest> {
        let stated = with_retries("the manifest", self.progress, || {
            let answer = self.request(
                Wanted::Headers,
                &format!("manifests/{tag}"),
                &[ACCEPT_MANIFESTS],
            )?;
            let digest = answer
                .header("Docker-Content-Digest")
                .and_then(|digest| Digest::parse(digest).ok());
            Ok(digest.filter(|_| answer.status() == 200))
        })?;
        match stated {
            Some(digest) => Ok(digest),
            None => Ok(Digest::of(&self.manifest(tag)?)),
        }
    }

    /// Continues from where `file` ends. Returns false where the registry does not have the blob.
    pub fn download(&self, descriptor: &Descriptor, file: &File) -> Result<bool> {
        let mut download = Download {
            descriptor,
            file,
            position: file.metadata()?.len(),
        };
        self.progress.tell(Event::Advance(download.position));
        let awaited = format!("blob {}", &descriptor.digest()?.hex[..12]);
        let mut furthest = download.position;
        with_retries(&awaited, self.progress, || {
            let result = self.download_rest(&mut download);
            let has_made_headway = download.position >= furthest + HEADWAY_BYTES;
            furthest = furthest.max(download.position);
            match result {
                Err(Failure::Passing {
                    asked_wait: None, ..
                }) if has_made_headway => Err(Failure::Interrupted),
                other => other,
            }
        })
    }

    fn download_rest(&self, download: &mut Download) -> Result<bool, Failure> {
        let start = download.position;
        if download.descriptor.size.is_some_and(|size| start >= size) {
            return Ok(true);
        }
        let path = format!("blobs/{}", download.descriptor.digest()?);
        let range = format!("bytes={start}-");
        let headers: &[(&str, &str)] = if start > 0 { &[("Range", &range)] } else { &[] };
        let mut answer = self.request(Wanted::Blob, &path, headers)?;
        let continues = answer.status() == 206
            && answer
                .header("Content-Range")
                .is_some_and(|range| range.starts_with(&format!("bytes {start}-")));
        if !continues && matches!(answer.status(), 206 | 416) {
            answer = self.request(Wanted::Blob, &path, &[])?;
        }
        if answer.status() == 404 {
            return Ok(false);
        }
        let body = self.successful(answer)?.response.into_body().into_reader();
        if !continues {
            download.position = 0;
        }
        self.receive(body, download)?;
        Ok(true)
    }

    fn receive(&self, mut body: impl Read, download: &mut Download) -> Result<(), Failure> {
        let most_bytes = download
            .descriptor
            .size
            .unwrap_or(limits::DECOMPRESSED_BYTES);
        let mut buffer = vec![0; 1 << 18];
        let mut last_headway = (Instant::now(), download.position);
        loop {
            let length = body
                .read(&mut buffer)
                .map_err(|cause| Failure::passing(format!("the download broke off: {cause}")))?;
            if length == 0 {
                break;
            }
            if download.position + length as u64 > most_bytes {
                return Err(Error::new(format!(
                    "the registry sent more than the {most_bytes} bytes of a blob"
                ))
                .into());
            }
            let written = download
                .file
                .write_all_at(&buffer[..length], download.position);
            written.map_err(|cause| Error::new(format!("cannot write to the cache: {cause}")))?;
            download.position += length as u64;
            self.progress.tell(Event::Advance(length as u64));

            if download.position >= last_headway.1 + HEADWAY_BYTES {
                last_headway = (Instant::now(), download.position);
            } else if last_headway.0.elapsed() > STALL_TIME {
                return Err(Failure::passing("the download has stalled"));
            }
        }
        if download
            .descriptor
            .size
            .is_some_and(|size| download.position < size)
        {
            return Err(Failure::passing("the download broke off"));
        }
        Ok(())
    }

    /// Registries refuse an expired token with 400, 401 or 403, and some with a challenge that leads nowhere. So after
    /// any of those, the request starts afresh as a stranger's.
    fn request(
        &self,
        wanted: Wanted,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Result<Answer, Failure> {
        let url = format!("{}/{path}", self.endpoint.url());
        let held = self
            .authorization
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        if let Some(held) = held.filter(Authorization::is_current) {
            let answer = self
                .transport
                .request(wanted, &url, Some(&held.header), headers)?;
            if !answer.is_from_origin || !matches!(answer.status(), 400 | 401 | 403) {
                return Ok(answer);
            }
        }
        let answer = self.transport.request(wanted, &url, None, headers)?;
        let Some(challenge) = Challenge::of(&answer)? else {
            return Ok(answer);
        };
        let Some(fresh) = self.answer_challenge(challenge)? else {
            return Ok(answer);
        };
        *self
            .authorization
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(fresh.clone());
        self.transport
            .request(wanted, &url, Some(&fresh.header), headers)
    }

    fn login(&self) -> Result<Option<&Login>> {
        let login = self
            .login
            .get_or_init(|| credentials::find(&self.endpoint, self.settings, self.progress));
        login.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    fn answer_challenge(&self, challenge: Challenge) -> Result<Option<Authorization>, Failure> {
        let secret = self.login()?.map(|login| &login.secret);
        let Challenge::Bearer { realm, service } = challenge else {
            return Ok(Authorization::of_password(secret));
        };
        let answer = ask_for_token(
            &self.transport,
            &realm,
            service.as_deref(),
            &self.endpoint.repository,
            secret,
        )?;
        Ok(Some(Authorization::of_token(
            &self.successful(answer)?.into_document()?,
        )?))
    }

    fn successful(&self, answer: Answer) -> Result<Answer, Failure> {
        self.tell_warnings(&answer);
        let status = answer.response.status();
        if matches!(status.as_u16(), 200 | 206) {
            return Ok(answer);
        }
        let asked_wait = answer.header("Retry-After").and_then(asked_wait);
        let cause = format!(
            "the registry answered {status}{}",
            explanation(answer).unwrap_or_default()
        );
        let advice = match status.as_u16() {
            408 | 429 | 500 | 502..=504 => return Err(Failure::Passing { cause, asked_wait }),
            401 | 403 => match self.login()? {
                Some(login) => format!(" to the credentials from {}", login.source),
                None => {
                    ", and no credentials were found: check the name, or log in or pass --authfile"
                        .into()
                }
            },
            400 if self.endpoint.is_plain_http => "; it may need TLS: leave out --no-https".into(),
            _ => String::new(),
        };
        Err(Error::new(cause + &advice).into())
    }

    /// Such as that the image is deprecated. The specification asks clients to show each one once.
    fn tell_warnings(&self, answer: &Answer) {
        let mut told = self
            .warnings_told
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        for warning in answer
            .headers("Warning")
            .filter_map(|value| value.strip_prefix("299 - "))
        {
            if told.insert(warning.to_owned()) {
                let quoted = text::shorten(warning, LONGEST_QUOTE);
                self.progress
                    .tell(Event::Warning(&format!("the registry says {quoted}")));
            }
        }
    }
}

/// The registry's own words for a failure, such as which quota ran out.
fn explanation(answer: Answer) -> Option<String> {
    let reply: Value = serde_json::from_slice(&answer.into_document().ok()?).ok()?;
    Some(format!(
        " ({})",
        text::shorten(reply["errors"][0]["message"].as_str()?, LONGEST_QUOTE)
    ))
}

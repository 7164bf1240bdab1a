//! The distribution protocol for one repository: manifests, and blobs that resume.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use serde_json::Value;
use ureq::http::StatusCode;

use super::auth_file::Login;
use super::challenge::{Authorization, Challenge, ask_for_token};
use super::credentials;
use super::endpoint::Endpoint;
use crate::common::error::{Error, Result};
use crate::common::progress::Progress;
use crate::common::text;
use crate::formats::oci::digest::Digest;
use crate::http::download::{Download, HEADWAY_BYTES, blob_name};
use crate::http::retry::{Failure, asked_wait, with_retries};
use crate::http::settings::Settings;
use crate::http::transport::{Answer, RequestKind, Transport};

/// How many characters of the registry's own words a message shows.
const LONGEST_QUOTE: usize = 300;
/// How a registry's `Warning` header starts: the code for a lasting warning, and no agent.
const WARNING_PREFIX: &str = "299 - ";
const ACCEPT_MANIFESTS: (&str, &str) = (
    "Accept",
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
     application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json",
);

/// Speaks to one endpoint, from any number of threads.
pub struct Client {
    endpoint: Endpoint,
    transport: Transport,
    settings: Settings,
    progress: Progress,
    /// The login, which is looked up only when the registry asks, since a helper may prompt.
    login: OnceLock<Result<Option<Login>>>,
    authorization: Mutex<Option<Authorization>>,
    warnings_told: Mutex<HashSet<String>>,
}

impl Client {
    pub fn new(endpoint: Endpoint, settings: &Settings, progress: &Progress) -> Result<Self> {
        Ok(Self {
            transport: Transport::new(&endpoint.host, endpoint.is_plain_http, settings)?,
            endpoint,
            settings: settings.clone(),
            progress: progress.clone(),
            login: OnceLock::new(),
            authorization: Mutex::default(),
            warnings_told: Mutex::default(),
        })
    }

    /// Downloads a manifest or index. The bytes are not verified here.
    pub fn manifest(&self, tag_or_digest: &str) -> Result<Vec<u8>> {
        let path = format!("manifests/{tag_or_digest}");
        with_retries("the manifest", &self.progress, || {
            let answer = self.request(RequestKind::Document, &path, &[ACCEPT_MANIFESTS])?;
            if answer.status() == StatusCode::NOT_FOUND {
                let repository = &self.endpoint.repository;
                return Err(Failure::permanent(format!(
                    "the registry has no `{tag_or_digest}` in {repository}"
                )));
            }
            self.ensure_success(answer)?.into_document()
        })
    }

    /// Returns the digest of a tag's manifest. It asks with HEAD first, which Docker Hub does not count as a pull.
    pub fn manifest_digest(&self, tag: &str) -> Result<Digest> {
        let path = format!("manifests/{tag}");
        let answer = with_retries("the manifest", &self.progress, || {
            let answer = self.request(RequestKind::Headers, &path, &[ACCEPT_MANIFESTS])?;
            // Any other failure is left to the GET, since some registries refuse HEAD.
            if is_transient(answer.status()) {
                return self.ensure_success(answer);
            }
            Ok(answer)
        })?;
        if let Some(digest) = stated_digest(answer) {
            return Ok(digest);
        }
        Ok(Digest::of(&self.manifest(tag)?))
    }

    /// Downloads the rest of a blob, with retries, from where the partial blob ends.
    /// Returns false if the registry does not have the blob.
    pub fn download(&self, mut download: Download) -> Result<bool> {
        with_retries(&blob_name(&download.digest), &self.progress, || {
            let before = download.partial.length();
            let result = self.download_rest(&mut download);
            let has_made_headway = download.partial.length() >= before + HEADWAY_BYTES;
            let may_resume_at_once = matches!(
                result,
                Err(Failure::Transient {
                    asked_wait: None,
                    ..
                })
            );
            if has_made_headway && may_resume_at_once {
                return Err(Failure::Interrupted);
            }
            result
        })
    }

    /// Makes one try at the rest of a blob. It starts from the beginning if the registry does not honour the range.
    fn download_rest(&self, download: &mut Download) -> Result<bool, Failure> {
        let start = download.partial.length();
        if download.size.is_some_and(|size| start >= size) {
            return Ok(true);
        }
        let path = format!("blobs/{}", download.digest);
        let range = format!("bytes={start}-");
        let headers: &[(&str, &str)] = if start > 0 { &[("Range", &range)] } else { &[] };
        let mut answer = self.request(RequestKind::Blob, &path, headers)?;
        let continues = continues_at(&answer, start);
        let is_about_a_range = matches!(
            answer.status(),
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE
        );
        if is_about_a_range && !continues {
            answer = self.request(RequestKind::Blob, &path, &[])?;
        }
        if answer.status() == StatusCode::NOT_FOUND {
            return Ok(false);
        }
        let body = self.ensure_success(answer)?.into_reader();
        download.receive(body, if continues { start } else { 0 })?;
        Ok(true)
    }

    /// Sends a request with the authorization that is held. If that is refused, the request starts afresh without one,
    /// and answers the challenge that it gets.
    fn request(
        &self,
        wanted: RequestKind,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Result<Answer, Failure> {
        let url = format!("{}/{path}", self.endpoint.url());
        let held = lock(&self.authorization).clone();
        if let Some(held) = held.filter(Authorization::is_current) {
            let answer = self
                .transport
                .request(wanted, &url, Some(&held.header), headers)?;
            if !refuses_authorization(&answer) {
                return Ok(answer);
            }
        }
        let answer = self.transport.request(wanted, &url, None, headers)?;
        let Some(challenge) = Challenge::from_answer(&answer)? else {
            return Ok(answer);
        };
        let Some(fresh) = self.answer_challenge(challenge)? else {
            return Ok(answer);
        };
        *lock(&self.authorization) = Some(fresh.clone());
        self.transport
            .request(wanted, &url, Some(&fresh.header), headers)
    }

    /// Returns the endpoint's login, which it looks up on the first call.
    fn login(&self) -> Result<Option<&Login>> {
        let login = self
            .login
            .get_or_init(|| credentials::find(&self.endpoint, &self.settings, &self.progress));
        login.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    /// Gets the authorization that a challenge asks for.
    /// Returns `None` if the registry wants a password and there is none.
    fn answer_challenge(&self, challenge: Challenge) -> Result<Option<Authorization>, Failure> {
        let secret = self.login()?.map(|login| &login.secret);
        let Challenge::Bearer { realm, service } = challenge else {
            return Ok(Authorization::basic(secret));
        };
        let answer = ask_for_token(
            &self.transport,
            &realm,
            service.as_deref(),
            &self.endpoint.repository,
            secret,
        )?;
        let reply = self.ensure_success(answer)?.into_document()?;
        Ok(Some(Authorization::bearer(&reply)?))
    }

    /// Passes on a 200 or 206 response. Turns any other status into a failure, with advice where there is some.
    fn ensure_success(&self, answer: Answer) -> Result<Answer, Failure> {
        self.tell_warnings(&answer);
        let status = answer.status();
        if matches!(status, StatusCode::OK | StatusCode::PARTIAL_CONTENT) {
            return Ok(answer);
        }
        let asked_wait = answer.header("Retry-After").and_then(asked_wait);
        let cause = match explanation(answer) {
            Some(explanation) => format!("the registry answered {status} ({explanation})"),
            None => format!("the registry answered {status}"),
        };
        if is_transient(status) {
            return Err(Failure::Transient { cause, asked_wait });
        }
        let message = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => match self.login()? {
                Some(login) => format!("{cause} to the credentials from {}", login.source),
                None => format!(
                    "{cause}, and no credentials were found: check the name, or log in or pass --authfile"
                ),
            },
            StatusCode::BAD_REQUEST if self.endpoint.is_plain_http => {
                format!("{cause}; it may need TLS: leave out --no-https")
            }
            _ => cause,
        };
        Err(Failure::permanent(message))
    }

    /// Shows the registry's warnings, such as that the image is deprecated.
    /// The specification asks clients to show each one once.
    fn tell_warnings(&self, answer: &Answer) {
        let mut told = lock(&self.warnings_told);
        for header in answer.headers("Warning") {
            if let Some(warning) = header.strip_prefix(WARNING_PREFIX)
                && told.insert(warning.to_owned())
            {
                let quoted = text::shorten(warning, LONGEST_QUOTE);
                self.progress.warn(&format!("the registry says {quoted}"));
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the digest in the headers of a manifest, if they have a valid one.
fn stated_digest(answer: Answer) -> Option<Digest> {
    if answer.status() != StatusCode::OK {
        return None;
    }
    Digest::parse(answer.header("Docker-Content-Digest")?).ok()
}

/// Whether the answer holds a blob from byte `start` on.
fn continues_at(answer: &Answer, start: u64) -> bool {
    let range = answer.header("Content-Range").unwrap_or_default();
    answer.status() == StatusCode::PARTIAL_CONTENT && range.starts_with(&format!("bytes {start}-"))
}

/// Whether the registry itself refused the authorization.
/// Registries refuse an expired token with 400, 401 or 403, and some with a challenge that leads nowhere.
fn refuses_authorization(answer: &Answer) -> bool {
    let is_refusal = matches!(
        answer.status(),
        StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
    );
    is_refusal && answer.is_from_origin
}

/// Whether the same request may succeed later.
fn is_transient(status: StatusCode) -> bool {
    matches!(
        status,
        StatusCode::REQUEST_TIMEOUT
            | StatusCode::TOO_MANY_REQUESTS
            | StatusCode::INTERNAL_SERVER_ERROR
            | StatusCode::BAD_GATEWAY
            | StatusCode::SERVICE_UNAVAILABLE
            | StatusCode::GATEWAY_TIMEOUT
    )
}

/// Extracts the registry's own message for a failure, such as which quota ran out.
fn explanation(answer: Answer) -> Option<String> {
    let body = answer.into_document().ok()?;
    let reply: Value = serde_json::from_slice(&body).ok()?;
    let message = reply["errors"][0]["message"].as_str()?;
    Some(text::shorten(message, LONGEST_QUOTE))
}

//! The distribution protocol for one repository: challenges, retries and resumed downloads.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::Duration;

use base64::Engine;
use oci_spec::distribution::Reference;
use regex::Regex;
use serde_json::Value;

use super::Settings;
use super::credentials::{self, Login, Secret};
use super::transport::{Answer, Failure, Transport};
use crate::error::{Doing, Error, Result};
use crate::image::manifest::Descriptor;
use crate::resources::{Event, Progress};
use crate::{limits, text};

const TRIES: u32 = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_QUOTE: usize = 300;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

pub struct Client<'a> {
    transport: Transport<'a>,
    reference: &'a Reference,
    settings: &'a Settings,
    progress: &'a Progress,
    base: String,
    /// Looked up only when the registry asks, since a helper may prompt.
    login: OnceLock<Result<Option<Login>>>,
    authorization: Mutex<Option<String>>,
    warnings_told: Mutex<HashSet<String>>,
}

impl<'a> Client<'a> {
    pub fn new(reference: &'a Reference, settings: &'a Settings, progress: &'a Progress) -> Result<Self> {
        let host = if credentials::is_docker_hub(reference.registry()) {
            "registry-1.docker.io"
        } else {
            reference.registry()
        };
        let base =
            format!("{}://{host}/v2/{}", if settings.no_https { "http" } else { "https" }, reference.repository());
        let transport = Transport::new(reference.registry(), settings)?;
        Ok(Self {
            transport,
            reference,
            settings,
            progress,
            base,
            login: OnceLock::new(),
            authorization: Mutex::default(),
            warnings_told: Mutex::default(),
        })
    }

    pub fn manifest(&self, tag_or_digest: &str) -> Result<Vec<u8>> {
        self.with_retries(|| {
            let answer = self.get(&format!("manifests/{tag_or_digest}"), &[("Accept", MANIFEST_TYPES)])?;
            if answer.status() == 404 {
                return Err(Error::new(format!(
                    "the registry has no `{tag_or_digest}` in {}",
                    self.reference.repository()
                ))
                .into());
            }
            document(self.successful(answer)?)
        })
    }

    /// Appends to what `file` already holds. Returns false where the registry does not have the blob.
    pub fn download(&self, descriptor: &Descriptor, file: &mut File) -> Result<bool> {
        self.progress.tell(Event::Advance(file.metadata()?.len()));
        loop {
            let before = file.metadata()?.len();
            // Tries start afresh while bytes keep arriving: a large layer may be cut more than five times.
            let done = self.with_retries(|| match self.download_rest(descriptor, file) {
                Err(Failure::Passing(_, None)) if file.metadata().is_ok_and(|now| now.len() > before) => Ok(None),
                other => other.map(Some),
            })?;
            if let Some(found) = done {
                return Ok(found);
            }
        }
    }

    fn download_rest(&self, descriptor: &Descriptor, file: &mut File) -> Result<bool, Failure> {
        let cannot_write = |cause| Error::new(format!("cannot write to the cache: {cause}"));
        let mut have = file.seek(SeekFrom::End(0)).map_err(cannot_write)?;
        if descriptor.size.is_some_and(|size| have >= size) {
            return Ok(true);
        }
        let (path, range) = (format!("blobs/{}", descriptor.digest()?), format!("bytes={have}-"));
        let mut answer = self.get(&path, &Vec::from_iter((have > 0).then_some(("Range", range.as_str()))))?;
        let continues = answer.status() == 206
            && answer.header("Content-Range").is_some_and(|range| range.starts_with(&format!("bytes {have}-")));
        if !continues && matches!(answer.status(), 206 | 416) {
            answer = self.get(&path, &[])?;
        }
        if answer.status() == 404 {
            return Ok(false);
        }
        let mut body = self.successful(answer)?.response.into_body().into_reader();
        if !continues {
            have = file.set_len(0).and_then(|()| file.seek(SeekFrom::Start(0))).map_err(cannot_write)?;
        }
        let (mut buffer, most) = (vec![0; 1 << 18], descriptor.size.unwrap_or(limits::DECOMPRESSED_BYTES));
        loop {
            let length = body
                .read(&mut buffer)
                .map_err(|cause| Failure::Passing(format!("the download broke off: {cause}"), None))?;
            have += length as u64;
            match length {
                0 if descriptor.size.is_some_and(|size| have < size) => {
                    return Err(Failure::Passing("the download broke off".into(), None));
                }
                0 => return Ok(true),
                _ if have > most => {
                    return Err(Error::new(format!("the registry sent more than the {most} bytes of {path}")).into());
                }
                _ => file.write_all(&buffer[..length]).map_err(cannot_write)?,
            }
            self.progress.tell(Event::Advance(length as u64));
        }
    }

    fn with_retries<T>(&self, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
        let mut tries = 0;
        loop {
            tries += 1;
            let (cause, asked) = match attempt() {
                Ok(result) => return Ok(result),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Passing(cause, _)) if tries == TRIES => {
                    return Err(Error::new(format!("{cause} (tried {TRIES} times)")));
                }
                Err(Failure::Passing(cause, Some(asked))) if asked > LONGEST_WAIT => {
                    return Err(Error::new(format!(
                        "{cause}; it asks to wait {} s, so try again then",
                        asked.as_secs()
                    )));
                }
                Err(Failure::Passing(cause, asked)) => (cause, asked),
            };
            // Jitter keeps the tasks of a job array from returning all at once.
            let jitter = Duration::from_millis(RandomState::new().hash_one(tries) % 250);
            let wait = asked.unwrap_or(Duration::from_millis(250 << tries)) + jitter;
            self.progress.tell(Event::Warning(&format!("{cause}; trying again in {:.1} s", wait.as_secs_f32())));
            std::thread::sleep(wait);
        }
    }

    /// Answers one challenge, which also renews a token that has expired.
    fn get(&self, path: &str, headers: &[(&str, &str)]) -> Result<Answer, Failure> {
        let url = format!("{}/{path}", self.base);
        let held = || self.authorization.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let used = held().clone();
        let answer = self.transport.get(&url, used.as_deref(), headers)?;
        let challenge =
            answer.headers("WWW-Authenticate").max_by_key(|challenge| challenge.to_lowercase().starts_with("bearer"));
        let Some(challenge) = challenge.filter(|_| answer.status() == 401 && answer.is_from_origin) else {
            return Ok(answer);
        };
        let Some(authorization) = self.authorize(challenge)? else { return Ok(answer) };
        *held() = Some(authorization.clone());
        self.transport.get(&url, Some(&authorization), headers)
    }

    fn login(&self) -> Result<Option<&Login>> {
        let login = self.login.get_or_init(|| credentials::find(self.reference, self.settings, self.progress));
        login.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    fn authorize(&self, challenge: &str) -> Result<Option<String>, Failure> {
        static PARAMETER: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(\w+)=(?:"([^"]*)"|([^,\s]*))"#).expect("valid"));
        let secret = self.login()?.map(|login| &login.secret);
        let basic = match secret {
            Some(Secret::Password(pair)) => {
                Some(format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(pair)))
            }
            _ => None,
        };
        if !challenge.to_lowercase().starts_with("bearer") {
            return Ok(basic);
        }
        let parameter = |name: &str| {
            let found = PARAMETER.captures_iter(challenge).find(|found| found[1].eq_ignore_ascii_case(name))?;
            Some(found.get(2).or(found.get(3))?.as_str())
        };
        let realm = parameter("realm").ok_or_else(|| Error::new("the registry's challenge names no realm"))?;
        let scope = format!("repository:{}:pull", self.reference.repository());
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(parameter("service").map(|service| ("service", service)));
        let answer = if let Some(Secret::IdentityToken(token)) = secret {
            fields.extend([("grant_type", "refresh_token"), ("client_id", "sifready"), ("refresh_token", token)]);
            self.transport.post_form(realm, &fields)?
        } else {
            let query: Vec<String> =
                fields.iter().map(|(name, value)| format!("{name}={}", text::percent_encode(value, ""))).collect();
            let url = format!("{realm}{}{}", if realm.contains('?') { '&' } else { '?' }, query.join("&"));
            self.transport.get(&url, basic.as_deref(), &[])?
        };
        let reply: Value = serde_json::from_slice(&document(self.successful(answer)?)?)
            .doing(|| "the token server's answer is not JSON")?;
        let token =
            ["token", "access_token"].iter().find_map(|key| reply[key].as_str().filter(|token| !token.is_empty()));
        Ok(Some(format!("Bearer {}", token.ok_or_else(|| Error::new("the token server sent no token"))?)))
    }

    fn successful(&self, answer: Answer) -> Result<Answer, Failure> {
        self.tell_warnings(&answer);
        let status = answer.status();
        if matches!(status, 200 | 206) {
            return Ok(answer);
        }
        let wait = answer.header("Retry-After").and_then(retry_after);
        let answered =
            format!("the registry answered {}{}", answer.response.status(), explanation(answer).unwrap_or_default());
        let advice = match status {
            408 | 429 | 500 | 502..=504 => return Err(Failure::Passing(answered, wait)),
            401 | 403 => match self.login()? {
                Some(login) => format!(" to the credentials from {}", login.source),
                None => ", and no credentials were found: check the name, or log in or pass --authfile".into(),
            },
            400 if self.settings.no_https => "; it may need TLS: leave out --no-https".into(),
            _ => String::new(),
        };
        Err(Error::new(answered + &advice).into())
    }

    /// Such as that the image is deprecated. The specification asks clients to show each one once.
    fn tell_warnings(&self, answer: &Answer) {
        let mut told = self.warnings_told.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        for warning in answer.headers("Warning").filter_map(|value| value.strip_prefix("299 - ")) {
            if told.insert(warning.to_owned()) {
                self.progress
                    .tell(Event::Warning(&format!("the registry says {}", text::shorten(warning, LONGEST_QUOTE))));
            }
        }
    }
}

/// The registry's own words for a failure, such as which quota ran out.
fn explanation(answer: Answer) -> Option<String> {
    let reply: Value = serde_json::from_slice(&document(answer).ok()?).ok()?;
    Some(format!(" ({})", text::shorten(reply["errors"][0]["message"].as_str()?, LONGEST_QUOTE)))
}

fn document(answer: Answer) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let read = answer.response.into_body().into_reader().take(limits::JSON_BYTES + 1).read_to_end(&mut bytes);
    if read.map_err(|cause| Failure::Passing(format!("the answer broke off: {cause}"), None))? as u64
        > limits::JSON_BYTES
    {
        return Err(Error::new(format!(
            "the registry's answer is larger than the limit of {}",
            text::size(limits::JSON_BYTES)
        ))
        .into());
    }
    Ok(bytes)
}

/// Seconds, or an HTTP date.
fn retry_after(value: &str) -> Option<Duration> {
    value.trim().parse().ok().map(Duration::from_secs).or_else(|| {
        let until = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        Some(jiff::Timestamp::now().duration_until(until).try_into().unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(retry_after("3"), Some(Duration::from_secs(3)));
        assert_eq!(retry_after("Wed, 21 Oct 2015 07:28:00 GMT"), Some(Duration::ZERO));
        assert!(retry_after("Fri, 01 Jan 2100 00:00:00 GMT").unwrap() > LONGEST_WAIT);
    }
}

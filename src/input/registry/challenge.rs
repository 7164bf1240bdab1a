//! Answers a registry's `WWW-Authenticate`, with a login or with a token from its token server.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use base64::Engine;
use regex::Regex;
use serde_json::Value;

use super::credentials::LoginSecret;
use super::retry::Failure;
use super::transport::{Answer, Transport, Wanted};
use crate::common::error::{Error, ResultExt};
use crate::common::text::percent_encode;

/// The value of an `Authorization` header, for as long as it is good.
#[derive(Clone)]
pub struct Authorization {
    pub header: String,
    expires: Option<Instant>,
}

impl Authorization {
    pub fn is_current(&self) -> bool {
        self.expires.is_none_or(|expires| Instant::now() < expires)
    }

    pub fn of_password(secret: Option<&LoginSecret>) -> Option<Self> {
        let Some(LoginSecret::Password(pair)) = secret else {
            return None;
        };
        let header = format!(
            "Basic {}",
            base64::engine::general_purpose::STANDARD.encode(pair)
        );
        Some(Self {
            header,
            expires: None,
        })
    }

    /// From a token server's answer.
    pub fn of_token(reply: &[u8]) -> Result<Self, Error> {
        let reply: Value = serde_json::from_slice(reply)
            .with_context(|| "the token server's answer is not JSON")?;
        let tokens = ["token", "access_token"].map(|key| reply[key].as_str().unwrap_or_default());
        let Some(token) = tokens.iter().find(|token| !token.is_empty()) else {
            return Err(Error::new("the token server sent no token"));
        };
        // A little early, so that it does not expire on its way.
        let lifetime = reply["expires_in"]
            .as_u64()
            .map(|seconds| Duration::from_secs(seconds) / 10 * 9);
        let expires = lifetime
            .filter(|time| !time.is_zero())
            .and_then(|time| Instant::now().checked_add(time));
        Ok(Self {
            header: format!("Bearer {token}"),
            expires,
        })
    }
}

/// What a registry asks of a client that it has refused.
pub enum Challenge {
    Basic,
    Bearer {
        realm: String,
        service: Option<String>,
    },
}

impl Challenge {
    /// Nothing where the answer is no challenge. One from a host that the registry redirected to is never answered.
    pub fn of(answer: &Answer) -> Result<Option<Self>, Error> {
        if answer.status() != 401 || !answer.is_from_origin {
            return Ok(None);
        }
        let is_bearer = |header: &&str| header.to_lowercase().starts_with("bearer");
        let Some(header) = answer.headers("WWW-Authenticate").find(is_bearer) else {
            return Ok(answer.header("WWW-Authenticate").map(|_| Self::Basic));
        };
        let realm = parameter(header, "realm")
            .ok_or_else(|| Error::new("the registry's challenge names no realm"))?;
        Ok(Some(Self::Bearer {
            realm,
            service: parameter(header, "service"),
        }))
    }
}

fn parameter(header: &str, name: &str) -> Option<String> {
    static PARAMETER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(\w+)=("[^"]*"|[^,\s]*)"#).expect("valid"));
    let found = PARAMETER
        .captures_iter(header)
        .find(|found| found[1].eq_ignore_ascii_case(name))?;
    Some(found[2].trim_matches('"').to_owned())
}

pub fn ask_for_token(
    transport: &Transport,
    realm: &str,
    service: Option<&str>,
    repository: &str,
    secret: Option<&LoginSecret>,
) -> Result<Answer, Failure> {
    let scope = format!("repository:{repository}:pull");
    let mut fields = vec![("scope", scope.as_str())];
    if let Some(service) = service {
        fields.push(("service", service));
    }
    if let Some(LoginSecret::IdentityToken(token)) = secret {
        fields.extend([
            ("grant_type", "refresh_token"),
            ("client_id", "sifready"),
            ("refresh_token", token),
        ]);
        return transport.post_form(realm, &fields);
    }
    let query: Vec<String> = fields
        .iter()
        .map(|(name, value)| format!("{name}={}", percent_encode(value, "")))
        .collect();
    let separator = if realm.contains('?') { '&' } else { '?' };
    let url = format!("{realm}{separator}{}", query.join("&"));
    let login = Authorization::of_password(secret);
    transport.request(
        Wanted::Document,
        &url,
        login.as_ref().map(|login| login.header.as_str()),
        &[],
    )
}

//! Answers a registry's `WWW-Authenticate`, with a login or with a token from its token server.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use serde_json::Value;
use ureq::http::StatusCode;
use url::Url;

use super::auth_file::LoginSecret;
use crate::common::error::{Result, ResultExt, bail};
use crate::http::retry::Failure;
use crate::http::transport::{Answer, RequestKind, Transport};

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

    /// Makes a `Basic` header from a password. Returns `None` if the secret is missing or is not a password.
    pub fn basic(secret: Option<&LoginSecret>) -> Option<Self> {
        let Some(LoginSecret::Password { user, password }) = secret else {
            return None;
        };
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        Some(Self {
            header: format!("Basic {encoded}"),
            expires: None,
        })
    }

    /// Makes a `Bearer` header from a token server's answer.
    pub fn bearer(reply: &[u8]) -> Result<Self> {
        let reply: Value = serde_json::from_slice(reply)
            .with_context(|| "the token server's answer is not JSON")?;
        let field = |name: &str| reply[name].as_str().filter(|value| !value.is_empty());
        let Some(token) = field("token").or(field("access_token")) else {
            bail!("the token server sent no token");
        };
        let expires = match reply["expires_in"].as_u64() {
            None | Some(0) => None,
            // Treat it as expired a little early, so that it does not expire on its way.
            Some(seconds) => Instant::now().checked_add(Duration::from_secs(seconds) / 10 * 9),
        };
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
        /// The URL of the token server.
        realm: String,
        service: Option<String>,
    },
}

impl Challenge {
    /// Reads the challenge in a 401 response. Returns `None` for any other response, and for one from a host that the
    /// registry redirected to, which is never answered.
    pub fn from_answer(answer: &Answer) -> Result<Option<Self>> {
        if answer.status() != StatusCode::UNAUTHORIZED || !answer.is_from_origin {
            return Ok(None);
        }
        let headers: Vec<&str> = answer.headers("WWW-Authenticate").collect();
        if headers.is_empty() {
            return Ok(None);
        }
        let bearer = headers
            .iter()
            .find(|header| header.to_lowercase().starts_with("bearer"));
        let Some(header) = bearer else {
            return Ok(Some(Self::Basic));
        };
        let Some(realm) = parameter(header, "realm") else {
            bail!("the registry's challenge names no realm");
        };
        let service = parameter(header, "service");
        Ok(Some(Self::Bearer { realm, service }))
    }
}

/// Returns the value of `name=value` or `name="value"` in a challenge.
fn parameter(header: &str, name: &str) -> Option<String> {
    static PARAMETER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(\w+)=("[^"]*"|[^,\s]*)"#).expect("valid"));
    let found = PARAMETER
        .captures_iter(header)
        .find(|found| found[1].eq_ignore_ascii_case(name))?;
    Some(found[2].trim_matches('"').to_owned())
}

/// Asks for a token to pull with: by OAuth 2 with an identity token, otherwise by GET with the password if any.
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
    let url = Url::parse_with_params(realm, &fields)
        .with_context(|| "the registry named an address that is not valid")?;
    let authorization = Authorization::basic(secret).map(|basic| basic.header);
    transport.request(
        RequestKind::Document,
        url.as_str(),
        authorization.as_deref(),
        &[],
    )
}

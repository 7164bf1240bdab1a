//! One HTTP request, with its redirects and time limits.

use std::io::{ErrorKind, Read};
use std::net::ToSocketAddrs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ureq::http::{Response, StatusCode, Uri};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    ConnectProxyConnector, Connector, SocksConnector, TcpConnector,
};
use ureq::{Agent, Body};
use url::Url;

use super::proxy;
use super::retry::Failure;
use super::settings::Settings;
use super::tls::TlsConnector;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::{limits, text};

const MOST_REDIRECTS: usize = 10;
const CONNECT_TIME: Duration = Duration::from_secs(20);
/// A caching proxy fetches a whole layer before it answers.
const SILENCE_TIME: Duration = Duration::from_secs(60);
const DOCUMENT_TIME: Duration = Duration::from_secs(20);

/// What a request is for, which decides its method and how long its answer may take.
#[derive(Clone, Copy)]
pub enum RequestKind {
    Headers,
    /// A manifest or token.
    Document,
    Blob,
}

/// A response whose body has not been read yet.
pub struct Answer {
    response: Response<Body>,
    /// Whether it came from the host that was asked, rather than from one that it redirected to.
    pub is_from_origin: bool,
}

impl Answer {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    pub fn headers(&self, name: &str) -> impl Iterator<Item = &str> {
        self.response
            .headers()
            .get_all(name)
            .iter()
            .filter_map(|value| value.to_str().ok())
    }

    /// Returns the `Location` of a redirect, or `None` for any other response.
    fn redirect(&self) -> Option<&str> {
        match self.status() {
            StatusCode::MOVED_PERMANENTLY
            | StatusCode::FOUND
            | StatusCode::SEE_OTHER
            | StatusCode::TEMPORARY_REDIRECT
            | StatusCode::PERMANENT_REDIRECT => self.header("Location"),
            _ => None,
        }
    }

    pub fn into_reader(self) -> impl Read {
        self.response.into_body().into_reader()
    }

    /// Reads the whole body of a manifest, token or error. Fails if it exceeds `limits::JSON_BYTES`.
    pub fn into_document(self) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        self.into_reader()
            .take(limits::JSON_BYTES + 1)
            .read_to_end(&mut bytes)
            .map_err(|cause| Failure::transient(format!("the answer broke off: {cause}")))?;
        if bytes.len() as u64 > limits::JSON_BYTES {
            let limit = text::size(limits::JSON_BYTES);
            return Err(Failure::permanent(format!(
                "the registry's answer is larger than the limit of {limit}"
            )));
        }
        Ok(bytes)
    }
}

/// The connections for one registry, and for the hosts that it redirects to.
pub struct Transport {
    agent: Agent,
    settings: Settings,
    allows_http: bool,
    /// Whether any request has been answered.
    /// Before that, a refused connection suggests a mistyped address; after it, an outage.
    has_had_an_answer: AtomicBool,
}

impl Transport {
    pub fn new(host: &str, allows_http: bool, settings: &Settings) -> Result<Self> {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(concat!("sifready/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(CONNECT_TIME))
            .timeout_recv_response(Some(SILENCE_TIME))
            .timeout_per_read(Some(SILENCE_TIME))
            .build();
        let connector = SocksConnector::default()
            .chain(ConnectProxyConnector::default())
            .chain(TcpConnector::default())
            .chain(TlsConnector::new(host, settings)?);
        let agent = Agent::with_parts(config, connector, DefaultResolver::default());
        Ok(Self {
            agent,
            settings: settings.clone(),
            allows_http,
            has_had_an_answer: AtomicBool::new(false),
        })
    }

    /// Sends a request and follows its redirects. `Authorization` goes only to the scheme, host and port of `url`.
    pub fn request(
        &self,
        wanted: RequestKind,
        url: &str,
        authorization: Option<&str>,
        headers: &[(&str, &str)],
    ) -> Result<Answer, Failure> {
        let origin = self.permitted(url)?;
        let mut uri = origin.clone();
        for _ in 0..MOST_REDIRECTS {
            let is_from_origin =
                uri.scheme() == origin.scheme() && uri.authority() == origin.authority();
            let mut headers = headers.to_vec();
            if is_from_origin && let Some(value) = authorization {
                headers.push(("Authorization", value));
            }
            let answer = Answer {
                response: self.send(wanted, &uri, &headers)?,
                is_from_origin,
            };
            let Some(location) = answer.redirect() else {
                return Ok(answer);
            };
            uri = self.permitted(absolute(&uri, location)?.as_str())?;
        }
        Err(Failure::permanent(format!(
            "the registry redirected more than {MOST_REDIRECTS} times"
        )))
    }

    /// Sends one request through its proxy, if it has one, and follows no redirect.
    fn send(
        &self,
        wanted: RequestKind,
        uri: &Uri,
        headers: &[(&str, &str)],
    ) -> Result<Response<Body>, Failure> {
        let request = match wanted {
            RequestKind::Headers => self.agent.head(uri),
            RequestKind::Document | RequestKind::Blob => self.agent.get(uri),
        };
        let body_time = match wanted {
            RequestKind::Document => Some(DOCUMENT_TIME),
            RequestKind::Headers | RequestKind::Blob => None,
        };
        let mut request = request
            .config()
            .proxy(proxy::for_request(uri, &self.settings)?)
            .timeout_recv_body(body_time)
            .build();
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        let response = request.call().map_err(|cause| self.failure(uri, cause))?;
        self.has_had_an_answer.store(true, Ordering::Relaxed);
        Ok(response)
    }

    /// Posts a form, and follows no redirect.
    pub fn post_form(&self, url: &str, fields: &[(&str, &str)]) -> Result<Answer, Failure> {
        let uri = self.permitted(url)?;
        let proxy = proxy::for_request(&uri, &self.settings)?;
        let request = self
            .agent
            .post(&uri)
            .config()
            .proxy(proxy)
            .timeout_recv_body(Some(DOCUMENT_TIME))
            .build();
        let response = request
            .send_form(fields.iter().copied())
            .map_err(|cause| self.failure(&uri, cause))?;
        Ok(Answer {
            response,
            is_from_origin: true,
        })
    }

    /// Parses a URL, and refuses one without TLS unless plain HTTP is allowed.
    fn permitted(&self, url: &str) -> Result<Uri> {
        let uri: Uri = url
            .parse()
            .with_context(|| "the registry named an address that is not valid")?;
        match uri.scheme_str() {
            Some("https") => Ok(uri),
            Some("http") if self.allows_http => Ok(uri),
            _ => {
                bail!(
                    "the registry pointed to {} without TLS, which needs --no-https",
                    uri.host().unwrap_or_default()
                )
            }
        }
    }

    /// Classifies a failed request. A user's mistake is permanent and gets advice; an outage gets another try.
    fn failure(&self, uri: &Uri, cause: ureq::Error) -> Failure {
        let host = uri.authority().map_or("", |authority| authority.as_str());
        let message = format!("cannot reach {host}: {cause}");
        let is_refused = is_connection_refused(&cause);
        let is_first_contact = !self.has_had_an_answer.load(Ordering::Relaxed);
        let advice = if matches!(
            tls_error(&cause),
            Some(rustls::Error::InvalidCertificate(_))
        ) {
            "if your site has its own certificate authority, pass --ca-file"
        } else if matches!(tls_error(&cause), Some(rustls::Error::InvalidMessage(_))) {
            "if the registry speaks plain HTTP, pass --no-https"
        } else if is_first_contact && is_unknown_name(uri, &cause) {
            "check the name, and HTTPS_PROXY if this machine needs a proxy"
        } else if is_refused && is_first_contact {
            return Failure::permanent(message);
        } else {
            return Failure::transient(message);
        };
        Failure::permanent(format!("{message}; {advice}"))
    }
}

fn is_connection_refused(error: &ureq::Error) -> bool {
    matches!(error, ureq::Error::Io(cause) if cause.kind() == ErrorKind::ConnectionRefused)
}

/// Returns the TLS error behind a failed request, if there is one.
fn tls_error(error: &ureq::Error) -> Option<&rustls::Error> {
    match error {
        ureq::Error::Io(cause) => cause.get_ref()?.downcast_ref(),
        _ => None,
    }
}

/// Whether the request failed because the host's name could not be resolved.
/// The standard library gives that error no kind, so this function repeats the lookup.
fn is_unknown_name(uri: &Uri, error: &ureq::Error) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_of_no_kind = matches!(error, ureq::Error::Io(cause) if cause.raw_os_error().is_none() && cause.get_ref().is_some());
    matches!(error, ureq::Error::HostNotFound)
        || (is_of_no_kind && (host, 0).to_socket_addrs().is_err())
}

/// Resolves a `Location` header against `base`, the URL that was requested.
fn absolute(base: &Uri, location: &str) -> Result<Url> {
    let base = Url::parse(&base.to_string());
    base.and_then(|base| base.join(location))
        .with_context(|| "the server named an address that is not valid")
}

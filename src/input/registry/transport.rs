//! One HTTP request, with its redirects and time limits.

use std::io::{ErrorKind, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ureq::http::{Response, Uri};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    ConnectProxyConnector, Connector, SocksConnector, TcpConnector,
};
use ureq::{Agent, Body};

use super::proxy;
use super::retry::Failure;
use super::settings::Settings;
use super::tls::TlsConnector;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::{limits, text};

const MOST_REDIRECTS: usize = 10;
const CONNECT_TIME: Duration = Duration::from_secs(20);
/// A caching proxy fetches a whole layer before it answers.
const SILENCE_TIME: Duration = Duration::from_secs(60);
const DOCUMENT_TIME: Duration = Duration::from_secs(20);

/// What a request is for, which decides its method and how long its answer may take.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Headers,
    /// A manifest or token.
    Document,
    Blob,
}

/// A response whose body has not been read yet.
pub struct Answer {
    pub response: Response<Body>,
    /// Whether it came from the host that was asked, rather than from one that it redirected to.
    pub is_from_origin: bool,
}

impl Answer {
    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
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

    pub fn into_document(self) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        let mut body = self
            .response
            .into_body()
            .into_reader()
            .take(limits::JSON_BYTES + 1);
        body.read_to_end(&mut bytes)
            .map_err(|cause| Failure::passing(format!("the answer broke off: {cause}")))?;
        if bytes.len() as u64 > limits::JSON_BYTES {
            let limit = text::size(limits::JSON_BYTES);
            return Err(Error::new(format!(
                "the registry's answer is larger than the limit of {limit}"
            ))
            .into());
        }
        Ok(bytes)
    }
}

/// The connections for one registry, and for the hosts that it redirects to.
pub struct Transport<'a> {
    agent: Agent,
    settings: &'a Settings,
    allows_http: bool,
    /// A refused connection is a mistyped address at first, and an outage once there has been an answer.
    has_had_an_answer: AtomicBool,
}

impl<'a> Transport<'a> {
    pub fn new(host: &str, allows_http: bool, settings: &'a Settings) -> Result<Self> {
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
            settings,
            allows_http,
            has_had_an_answer: AtomicBool::new(false),
        })
    }

    /// Follows redirects. `Authorization` goes only to the scheme, host and port that were asked.
    pub fn request(
        &self,
        wanted: Wanted,
        url: &str,
        authorization: Option<&str>,
        headers: &[(&str, &str)],
    ) -> Result<Answer, Failure> {
        let first = self.permitted(url)?;
        let mut uri = first.clone();
        for _ in 0..MOST_REDIRECTS {
            let request = if wanted == Wanted::Headers {
                self.agent.head(&uri)
            } else {
                self.agent.get(&uri)
            };
            let mut request = request
                .config()
                .proxy(proxy::for_request(&uri, self.settings)?)
                .timeout_recv_body((wanted == Wanted::Document).then_some(DOCUMENT_TIME))
                .build();
            for (name, value) in headers {
                request = request.header(*name, *value);
            }
            let is_from_origin =
                uri.scheme() == first.scheme() && uri.authority() == first.authority();
            if is_from_origin && let Some(value) = authorization {
                request = request.header("Authorization", value);
            }
            let response = request.call().map_err(|cause| self.failure(&uri, cause))?;
            self.has_had_an_answer.store(true, Ordering::Relaxed);
            let answer = Answer {
                response,
                is_from_origin,
            };
            match (answer.status(), answer.header("Location")) {
                (301..=303 | 307 | 308, Some(location)) => {
                    uri = self.permitted(&absolute(&uri, location))?
                }
                _ => return Ok(answer),
            }
        }
        Err(Error::new(format!(
            "the registry redirected more than {MOST_REDIRECTS} times"
        ))
        .into())
    }

    pub fn post_form(&self, url: &str, fields: &[(&str, &str)]) -> Result<Answer, Failure> {
        let uri = self.permitted(url)?;
        let proxy = proxy::for_request(&uri, self.settings)?;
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

    fn failure(&self, uri: &Uri, cause: ureq::Error) -> Failure {
        let host = uri.authority().map_or("", |authority| authority.as_str());
        let message = format!("cannot reach {host}: {cause}");
        let is_unknown_name =
            matches!(cause, ureq::Error::HostNotFound) || message.contains("lookup address");
        let is_refused = matches!(&cause, ureq::Error::Io(cause) if cause.kind() == ErrorKind::ConnectionRefused);
        let is_first_contact = !self.has_had_an_answer.load(Ordering::Relaxed);
        let advice = if message.contains("certificate") {
            "; if your site has its own certificate authority, pass --ca-file"
        } else if message.contains("corrupt message") {
            "; if the registry speaks plain HTTP, pass --no-https"
        } else if is_unknown_name && is_first_contact {
            "; check the name, and HTTPS_PROXY if this machine needs a proxy"
        } else if is_refused && is_first_contact {
            ""
        } else {
            return Failure::passing(message);
        };
        Error::new(message + advice).into()
    }
}

fn absolute(base: &Uri, location: &str) -> String {
    let (scheme, host) = (
        base.scheme_str().unwrap_or("https"),
        base.authority().map_or("", |host| host.as_str()),
    );
    if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{scheme}://{host}{location}")
    } else if location
        .split('/')
        .next()
        .is_some_and(|first| first.ends_with(':'))
    {
        location.to_owned()
    } else {
        format!(
            "{scheme}://{host}{}/{location}",
            base.path()
                .rsplit_once('/')
                .map_or("", |(folder, _)| folder)
        )
    }
}

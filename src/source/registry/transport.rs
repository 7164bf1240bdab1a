//! One HTTP request: trust store, proxy and redirects.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use super::Settings;
use crate::error::{Doing, Error, Result, bail};

const MOST_REDIRECTS: usize = 10;

pub enum Failure {
    /// Worth another try, after the wait that the server asked for if it did.
    Passing(String, Option<Duration>),
    Final(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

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
        self.response.headers().get_all(name).iter().filter_map(|value| value.to_str().ok())
    }
}

pub struct Transport<'a> {
    agent: Agent,
    settings: &'a Settings,
}

impl<'a> Transport<'a> {
    pub fn new(host: &str, settings: &'a Settings) -> Result<Self> {
        // The other provider is a large C++ and assembly build, for post-quantum key exchange that no registry requires.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(trusted(host, settings)?).unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(concat!("sifready/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(Duration::from_secs(20)))
            .timeout_per_read(Some(Duration::from_secs(60)));
        Ok(Self { agent: config.build().new_agent(), settings })
    }

    /// Follows redirects. `Authorization` goes only to the scheme, host and port that were asked.
    pub fn get(&self, url: &str, authorization: Option<&str>, headers: &[(&str, &str)]) -> Result<Answer, Failure> {
        let first = self.permitted(url)?;
        let mut uri = first.clone();
        for _ in 0..MOST_REDIRECTS {
            let is_from_origin = (uri.scheme(), uri.authority()) == (first.scheme(), first.authority());
            let mut request = self.agent.get(&uri).config().proxy(self.proxy_for(&uri)?).build();
            for (name, value) in headers
                .iter()
                .copied()
                .chain(authorization.filter(|_| is_from_origin).map(|value| ("Authorization", value)))
            {
                request = request.header(name, value);
            }
            let answer =
                Answer { response: request.call().map_err(|cause| self.failure(&uri, cause))?, is_from_origin };
            match answer.header("Location").filter(|_| matches!(answer.status(), 301..=303 | 307 | 308)) {
                Some(location) => uri = self.permitted(&absolute(&uri, location))?,
                None => return Ok(answer),
            }
        }
        Err(Error::new(format!("the registry redirected more than {MOST_REDIRECTS} times")).into())
    }

    pub fn post_form(&self, url: &str, fields: &[(&str, &str)]) -> Result<Answer, Failure> {
        let uri = self.permitted(url)?;
        let request = self.agent.post(&uri).config().proxy(self.proxy_for(&uri)?).build();
        let response = request.send_form(fields.iter().copied()).map_err(|cause| self.failure(&uri, cause))?;
        Ok(Answer { response, is_from_origin: true })
    }

    fn permitted(&self, url: &str) -> Result<Uri> {
        let uri: Uri = url.parse().doing(|| "the registry named an address that is not valid")?;
        match uri.scheme_str() {
            Some("https") => Ok(uri),
            Some("http") if self.settings.no_https => Ok(uri),
            _ => {
                bail!("the registry pointed to {} without TLS, which needs --no-https", uri.host().unwrap_or_default())
            }
        }
    }

    /// Chosen as Go does, and so Apptainer: by the URL's scheme, and never for loopback.
    fn proxy_for(&self, uri: &Uri) -> Result<Option<Proxy>> {
        let names = if uri.scheme_str() == Some("https") {
            ["HTTPS_PROXY", "https_proxy"]
        } else {
            ["HTTP_PROXY", "http_proxy"]
        };
        let exceptions = self.settings.variable(&["NO_PROXY", "no_proxy"]).unwrap_or_default();
        let address = self.settings.variable(&names).filter(|_| !is_direct(uri, exceptions));
        // The address may hold a password, so the error names only the variable.
        address
            .map(|address| {
                Proxy::new(address).map_err(|_| Error::new(format!("{} is not a proxy's address", names[0])))
            })
            .transpose()
    }

    fn failure(&self, uri: &Uri, cause: ureq::Error) -> Failure {
        let (host, text) = (uri.authority().map_or("", |authority| authority.as_str()), cause.to_string());
        let advice = if text.contains("certificate") {
            "; if your site has its own certificate authority, pass --ca-file"
        } else if text.contains("corrupt message") {
            "; if the registry speaks plain HTTP, pass --no-https"
        } else if matches!(cause, ureq::Error::HostNotFound) || text.contains("lookup address") {
            "; check the name, and HTTPS_PROXY if this machine needs a proxy"
        } else {
            ""
        };
        let message = format!("cannot reach {host}: {text}{advice}");
        let is_refused =
            matches!(&cause, ureq::Error::Io(cause) if cause.kind() == std::io::ErrorKind::ConnectionRefused);
        if advice.is_empty() && !is_refused { Failure::Passing(message, None) } else { Error::new(message).into() }
    }
}

fn absolute(base: &Uri, location: &str) -> String {
    let (scheme, host) = (base.scheme_str().unwrap_or("https"), base.authority().map_or("", |host| host.as_str()));
    if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{scheme}://{host}{location}")
    } else if location.split('/').next().is_some_and(|first| first.ends_with(':')) {
        location.to_owned()
    } else {
        format!("{scheme}://{host}{}/{location}", base.path().rsplit_once('/').map_or("", |(folder, _)| folder))
    }
}

fn is_direct(uri: &Uri, exceptions: &str) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let address: Option<std::net::IpAddr> = host.parse().ok();
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
    let in_network = |rule: &str| {
        let ((network, bits), std::net::IpAddr::V4(address)) = (rule.split_once('/')?, address?) else { return None };
        let differing = network.parse::<std::net::Ipv4Addr>().ok()?.to_bits() ^ address.to_bits();
        Some(differing.leading_zeros() >= bits.parse().ok()?)
    };
    let matches = |rule: &str| {
        let domain =
            rule.strip_suffix(&format!(":{port}")).unwrap_or(rule).trim_start_matches(['*', '.']).to_lowercase();
        rule == "*"
            || host == domain
            || (!domain.is_empty() && host.ends_with(&format!(".{domain}")))
            || in_network(rule) == Some(true)
    };
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || exceptions.split(',').map(str::trim).any(matches)
}

/// The system's store, and the certificates that podman and Docker keep for this host.
fn trusted(host: &str, settings: &Settings) -> Result<RootCerts> {
    let system = rustls_native_certs::load_native_certs().certs;
    let mut certificates: Vec<_> = system.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    let in_home = settings.variable(&["HOME"]).map(|home| Path::new(home).join(".config/containers/certs.d"));
    let folders = in_home.into_iter().chain(["/etc/containers/certs.d", "/etc/docker/certs.d"].map(PathBuf::from));
    let for_host =
        folders.filter_map(|folder| folder.join(host).read_dir().ok()).flatten().flatten().map(|entry| entry.path());
    for file in for_host.filter(|file| file.extension().is_some_and(|end| end == "crt")).chain(settings.ca_file.clone())
    {
        let (pem, before) =
            (std::fs::read(&file).doing(|| format!("cannot read {}", file.display()))?, certificates.len());
        certificates.extend(
            ureq::tls::parse_pem(&pem)
                .filter_map(|item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None }),
        );
        if certificates.len() == before {
            bail!("{} holds no PEM certificate", file.display());
        }
    }
    Ok(if certificates.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&certificates) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_matches_domains_ports_and_networks() {
        let direct = |url: &str, rules| is_direct(&url.parse().unwrap(), rules);
        assert!(
            direct("https://hub.site.example/", "a, .site.example")
                && !direct("https://offsite.example/", "site.example")
        );
        assert!(direct("https://hub:5000/", "hub:5000") && !direct("https://hub/", "hub:5000"));
        assert!(direct("https://192.0.2.9/", "192.0.2.0/24") && !direct("https://192.0.3.9/", "192.0.2.0/24"));
        assert!(direct("http://127.0.0.1:1/", "") && !direct("https://hub/", ""));
    }
}

//! A package index on loopback, which stops when it is dropped. Each of its wheels says where it came from.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde::Deserialize;

use crate::mock_registry::response;
use crate::support::images::sha256;
use crate::support::python::Dist;

/// One version of a package.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Release {
    pub name: String,
    pub version: String,
    pub requires: Vec<String>,
    pub requires_python: Option<String>,
    pub is_yanked: bool,
}

impl Release {
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            ..Self::default()
        }
    }

    /// Its wheel, whose one module reads `<<NAME VERSION ORIGIN>>`.
    pub fn dist(&self, origin: &str) -> Dist {
        let Self { name, version, .. } = self;
        let mut dist = Dist::new(name, version)
            .python("py3-none")
            .platform("any")
            .text(
                &format!("{name}.py"),
                format!("'<<{name} {version} {origin}>>'\n"),
            );
        for requirement in &self.requires {
            dist = dist.requires(requirement);
        }
        match &self.requires_python {
            Some(versions) => dist.requires_python(versions),
            None => dist,
        }
    }
}

/// A release as an index offers it.
struct Offer {
    page: String,
    link: String,
    path: String,
    wheel: Vec<u8>,
}

impl Offer {
    fn new(release: &Release, origin: &str) -> Self {
        let dist = release.dist(origin);
        let (file_name, wheel) = (dist.file_name(), dist.wheel());
        let mut attributes = String::from(if release.is_yanked {
            " data-yanked=\"faulty\""
        } else {
            ""
        });
        if let Some(versions) = &release.requires_python {
            let escaped = versions.replace('<', "&lt;").replace('>', "&gt;");
            attributes += &format!(" data-requires-python=\"{escaped}\"");
        }
        let (path, hash) = (format!("/files/{file_name}"), sha256(&wheel));
        Self {
            page: format!("/simple/{}/", release.name),
            link: format!("<a href=\"{path}#sha256={hash}\"{attributes}>{file_name}</a>\n"),
            path,
            wheel,
        }
    }
}

pub struct PackageIndex {
    /// It is an index below `/simple`, and one page of all its files at `/links`.
    pub url: String,
    pub host: String,
    stopped: Arc<AtomicBool>,
}

impl PackageIndex {
    pub fn serve(origin: &str, releases: &[Release]) -> Self {
        Self::start(origin, releases, None)
    }

    /// The certificate and its key are in PEM.
    pub fn serve_tls(origin: &str, releases: &[Release], certificate: &[u8], key: &[u8]) -> Self {
        // The only provider that the crate is built with.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(certificate).unwrap()],
                PrivateKeyDer::from_pem_slice(key).unwrap(),
            );
        Self::start(origin, releases, Some(Arc::new(tls.unwrap())))
    }

    fn start(origin: &str, releases: &[Release], tls: Option<Arc<ServerConfig>>) -> Self {
        let offers: Vec<Offer> = releases
            .iter()
            .map(|release| Offer::new(release, origin))
            .collect();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let index = Self {
            url: format!("{}://{host}", if tls.is_some() { "https" } else { "http" }),
            host,
            stopped: Arc::default(),
        };
        let stopped = index.stopped.clone();
        std::thread::spawn(move || {
            let connections = listener.incoming().flatten();
            for stream in connections.take_while(|_| !stopped.load(Ordering::Relaxed)) {
                match tls.clone().map(ServerConnection::new) {
                    Some(tls) => answer(StreamOwned::new(tls.unwrap(), stream), &offers),
                    None => answer(stream, &offers),
                }
            }
        });
        index
    }
}

impl Drop for PackageIndex {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect(&self.host);
    }
}

fn answer(mut stream: impl Read + Write, offers: &[Offer]) {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(target) = request.first().and_then(|line| line.split(' ').nth(1)) else {
        return;
    };
    let target = target.replace("%2B", "+");

    let listed = offers
        .iter()
        .filter(|offer| offer.page == target || target.starts_with("/links"));
    let page: String = listed.map(|offer| offer.link.as_str()).collect();
    let reply = match offers.iter().find(|offer| offer.path == target) {
        Some(offer) => response(200, &[], &offer.wheel),
        None if page.is_empty() => response(404, &[], b""),
        None => response(200, &["Content-Type: text/html".into()], page.as_bytes()),
    };
    let _ = stream.write_all(&reply).and_then(|()| stream.flush());
}

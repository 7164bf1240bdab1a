//! TLS for the HTTP client. The client's own cannot be told to accept a self-signed certificate as Go does.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore,
    SignatureScheme, StreamOwned,
};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, Transport,
    TransportAdapter,
};

use super::settings::{Settings, files_with_extension};
use crate::common::error::{Result, ResultExt, bail};

/// Loads the system's certificates, those of `--ca-file`, and those that podman and Docker keep for this host.
fn trusted_certificates(host: &str, settings: &Settings) -> Result<Vec<CertificateDer<'static>>> {
    let mut certificates = rustls_native_certs::load_native_certs().certs;
    for file in certificate_files(host, settings) {
        let pem =
            std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let found: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().collect();
        if found.is_empty() {
            bail!("{} holds no PEM certificate", file.display());
        }
        certificates.extend(found);
    }
    Ok(certificates)
}

/// Returns the certificates that are trusted for every host, as a PEM file for another program.
pub fn trusted_bundle(settings: &Settings) -> Result<String> {
    let mut bundle = String::new();
    for certificate in trusted_certificates("", settings)? {
        let encoded = STANDARD.encode(&certificate);
        let lines = textwrap::fill(&encoded, 64);
        bundle += &format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n");
    }
    Ok(bundle)
}

/// Lists the files of `--ca-file`, and the `.crt` files in podman's and Docker's folders for this host.
fn certificate_files(host: &str, settings: &Settings) -> Vec<PathBuf> {
    let mut folders = vec![
        PathBuf::from("/etc/containers/certs.d"),
        PathBuf::from("/etc/docker/certs.d"),
    ];
    folders.extend(settings.path_under("HOME", ".config/containers/certs.d"));
    let mut files = settings.ca_files.clone();
    for folder in folders {
        files.extend(files_with_extension(&folder.join(host), "crt"));
    }
    files
}

/// Makes the usual checks, except that a server may present a trusted certificate itself.
/// `openssl req -x509` marks its certificates as authorities, and those are otherwise refused for a server.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
    /// The user has said that any certificate will do for these hosts.
    unverified_hosts: Vec<String>,
}

/// Whether the error is that a server presented an authority's certificate as its own.
/// The dates are checked before this, so an expired certificate gives another error.
fn is_authority_as_server(error: &rustls::Error) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(cause)) = error else {
        return false;
    };
    matches!(
        cause.0.downcast_ref(),
        Some(webpki::Error::CaUsedAsEndEntity)
    )
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self
            .unverified_hosts
            .iter()
            .any(|host| *host == name.to_str())
        {
            return Ok(ServerCertVerified::assertion());
        }
        match self
            .usual
            .verify_server_cert(presented, intermediates, name, ocsp_response, now)
        {
            Err(error) if is_authority_as_server(&error) => {
                if !self.trusted.contains(presented) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                let certificate = ParsedCertificate::try_from(presented)?;
                rustls::client::verify_server_name(&certificate, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// The last step in making a connection: it encrypts one that is for an `https` address.
#[derive(Debug)]
pub struct TlsConnector(Arc<ClientConfig>);

impl TlsConnector {
    pub fn new(host: &str, settings: &Settings) -> Result<Self> {
        // The other provider is a large C++ and assembly build, for a key exchange that no registry requires.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let trusted = trusted_certificates(host, settings)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        if roots.is_empty() {
            roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        }
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .with_context(|| "TLS")?;
        // An entry with a port holds for that port alone.
        let name_of = |address: &String| match address.rsplit_once(':') {
            Some((name, _)) => (address == host).then(|| name.to_owned()),
            None => Some(address.clone()),
        };
        let unverified_hosts = settings
            .unverified_hosts
            .iter()
            .filter_map(name_of)
            .collect();
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .with_context(|| "TLS")?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                usual,
                trusted,
                unverified_hosts,
            }))
            .with_no_client_auth();
        Ok(Self(Arc::new(config)))
    }
}

impl<Plain: Transport> Connector<Plain> for TlsConnector {
    type Out = Either<Plain, Encrypted>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        plain: Option<Plain>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        let Some(plain) = plain else { return Ok(None) };
        if !details.needs_tls() {
            return Ok(Some(Either::A(plain)));
        }
        let host = details
            .uri
            .host()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(|_| ureq::Error::HostNotFound)?;
        let mut session =
            ClientConnection::new(self.0.clone(), name).map_err(std::io::Error::other)?;
        let mut socket = TransportAdapter::new(plain.boxed(), details.current_time.clone());
        socket.set_timeout(details.timeout);
        session.complete_io(&mut socket)?;
        let buffers = LazyBuffers::new(
            details.config.input_buffer_size(),
            details.config.output_buffer_size(),
        );
        let stream = StreamOwned::new(session, socket);
        Ok(Some(Either::B(Encrypted { stream, buffers })))
    }
}

/// A TLS connection, in the shape that the HTTP client asks for.
pub struct Encrypted {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl std::fmt::Debug for Encrypted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Encrypted")
    }
}

impl Transport for Encrypted {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, length: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        Ok(self.stream.write_all(&self.buffers.output()[..length])?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let length = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(length);
        Ok(length != 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

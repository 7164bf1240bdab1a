//! An image's name in a registry.

use oci_spec::distribution::Reference;

use super::endpoint::Endpoint;
use crate::common::error::{Result, ResultExt};
use crate::http::settings::Settings;

/// A parsed reference with its text, because reports spell the name as the user did.
pub struct ImageReference<'a> {
    text: &'a str,
    parsed: Reference,
}

impl<'a> ImageReference<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let parsed = text.parse().with_context(|| {
            format!("`{text}` is not an image reference such as docker://rocm/jax:latest")
        })?;
        Ok(Self { text, parsed })
    }

    pub fn tag(&self) -> &str {
        self.parsed.tag().unwrap_or("latest")
    }

    pub fn digest(&self) -> Option<&str> {
        self.parsed.digest()
    }

    /// As the user wrote it, without tag and digest.
    pub fn name(&self) -> &str {
        let without_digest = self.text.split('@').next().unwrap_or(self.text);
        match without_digest.rsplit_once(':') {
            // With a slash after it, the colon is that of a port.
            Some((name, tag)) if !tag.contains('/') => name,
            _ => without_digest,
        }
    }

    /// The registry that the reference itself names.
    pub fn origin(&self, settings: &Settings) -> Endpoint {
        Endpoint {
            host: self.parsed.registry().into(),
            repository: self.parsed.repository().into(),
            is_plain_http: settings.no_https,
        }
    }
}

//! Gets an image by its address on a web server, through the cache.
//!
//! The cache goes by digests. Where the address states none, a small file remembers which digest it had when the
//! server last gave this version of it.

use std::sync::LazyLock;

use regex::Regex;
use url::Url;

use super::cache::Cache;
use super::file_download::RemoteFile;
use super::login::{basic_authorization, login_in, netrc_login};
use super::settings::Settings;
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::resources::Resources;
use crate::formats::oci::digest::{Digest, digest_of_stream};

/// A digest in the path of a registry's storage.
static DIGEST_IN_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"/sha256[:/](?:\w\w/)?([0-9a-f]{64})\b").expect("valid"));

/// An address, taken apart.
struct Address {
    /// Without its login and its fragment.
    url: String,
    authorization: Option<String>,
    digest: Option<Digest>,
}

impl Address {
    /// Plain HTTP is refused unless the user has allowed it.
    fn parse(typed: &str, settings: &Settings) -> Result<Self> {
        let mut url = Url::parse(typed).with_context(|| "it is not a valid address")?;
        if url.scheme() == "http" && !settings.no_https {
            bail!("an address without TLS needs --no-https");
        }
        let digest = stated_digest(&url)?;
        let login = login_in(&url).or_else(|| netrc_login(&url, settings));
        url.set_fragment(None);
        // These fail only for an address without a host.
        let _ = url.set_password(None);
        let _ = url.set_username("");
        Ok(Self {
            url: url.into(),
            authorization: login.as_deref().map(basic_authorization),
            digest,
        })
    }

    fn file(&self) -> RemoteFile<'_> {
        RemoteFile {
            url: &self.url,
            name: "the image",
            authorization: self.authorization.as_deref(),
            digest: self.digest.as_ref(),
        }
    }
}

/// Downloads the file, unless the cache has this version of it.
pub fn fetch(url: &str, settings: &Settings, resources: &Resources) -> Result<Blob> {
    let address = Address::parse(url, settings)?;
    let file = address.file();
    let progress = &resources.progress;
    progress.begin_stage("downloading", 0);
    if address.digest.is_some() {
        return file.fetch(settings, resources);
    }
    let Some(version) = file.version(settings)? else {
        return file.fetch(settings, resources);
    };

    let cache = Cache::locate(settings, resources);
    let name = format!("{} {version}", address.url);
    if let Some(blob) = cache.blob_named(&name) {
        return Ok(blob);
    }
    let blob = file.fetch(settings, resources)?;
    if let Err(error) = cache.store_named(&name, &blob, progress) {
        progress.warn(&format!("the download is not kept: {error}"));
    }
    Ok(blob)
}

/// A text that changes when the file does. Where neither the address nor the server says, the file is downloaded.
pub fn version(url: &str, settings: &Settings, resources: &Resources) -> Result<String> {
    let address = Address::parse(url, settings)?;
    if let Some(digest) = &address.digest {
        return Ok(digest.to_string());
    }
    if let Some(version) = address.file().version(settings)? {
        return Ok(version);
    }
    let blob = address.file().fetch(settings, resources)?;
    Ok(digest_of_stream(blob.reader(), None)?.to_string())
}

/// The digest in a `#sha256=` at the end of an address, as pip has it, or else in its path.
fn stated_digest(url: &Url) -> Result<Option<Digest>> {
    let in_fragment = url
        .fragment()
        .and_then(|fragment| fragment.strip_prefix("sha256="));
    let in_path = || Some(DIGEST_IN_PATH.captures(url.path())?.get(1)?.as_str());
    let Some(hex) = in_fragment.or_else(in_path) else {
        return Ok(None);
    };
    match Digest::parse(&format!("sha256:{}", hex.to_lowercase())) {
        Ok(digest) => Ok(Some(digest)),
        Err(_) => bail!("#sha256= must be followed by 64 hexadecimal digits"),
    }
}

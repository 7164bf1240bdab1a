//! Gets an image by its address on a web server, through the cache.
//!
//! The cache goes by digests. Where the address states none, a small file remembers which digest it had when the
//! server last gave this version of it.

use std::sync::LazyLock;

use regex::Regex;

use super::cache::Cache;
use super::file_download::RemoteFile;
use super::settings::Settings;
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::resources::Resources;
use crate::formats::oci::digest::Digest;

/// A digest in a fragment, as pip's addresses have it, or in the path of a registry's storage.
static STATED_DIGEST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:#sha256=|/sha256[:/](?:\w\w/)?)([0-9a-f]{64})\b").expect("valid")
});

/// Downloads the file, unless the cache has this version of it.
pub fn fetch(url: &str, settings: &Settings, resources: &Resources) -> Result<Blob> {
    let cache = Cache::locate(settings, resources);
    let stated = stated_digest(url);
    let file = RemoteFile {
        url: permitted(url, settings)?,
        name: "the image",
        authorization: None,
        digest: stated.as_ref(),
    };
    resources.progress.begin_stage("downloading", 0);
    if stated.is_some() {
        return file.fetch(settings, resources);
    }

    let key = file
        .version(settings)?
        .map(|version| format!("{url} {version}"));
    if let Some(blob) = key.as_ref().and_then(|key| cache.blob_named(key)) {
        return Ok(blob);
    }
    let blob = file.fetch(settings, resources)?;
    if let Some(key) = key
        && let Err(error) = cache.store_named(&key, &blob, &resources.progress)
    {
        resources
            .progress
            .warn(&format!("the download is not kept: {error}"));
    }
    Ok(blob)
}

/// A text that changes when the file does, as far as the server says.
pub fn version(url: &str, settings: &Settings) -> Result<String> {
    if let Some(digest) = stated_digest(url) {
        return Ok(digest.to_string());
    }
    let file = RemoteFile {
        url: permitted(url, settings)?,
        name: "the image",
        authorization: None,
        digest: None,
    };
    Ok(file.version(settings)?.unwrap_or_default())
}

fn stated_digest(url: &str) -> Option<Digest> {
    Digest::parse(&format!("sha256:{}", &STATED_DIGEST.captures(url)?[1])).ok()
}

/// The address without its fragment. Plain HTTP is refused unless the user has allowed it.
fn permitted<'a>(url: &'a str, settings: &Settings) -> Result<&'a str> {
    if url.starts_with("http://") && !settings.no_https {
        bail!("an address without TLS needs --no-https");
    }
    Ok(url.split('#').next().unwrap_or(url))
}

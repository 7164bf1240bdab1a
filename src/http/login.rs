//! The login for a web server, from an address or from `.netrc`.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use url::Url;

use super::settings::Settings;
use crate::common::text::read_text_file;

/// The `USER:PASSWORD` that an address holds.
pub fn login_in(url: &Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let encoded = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    Some(
        percent_decode_str(&encoded)
            .decode_utf8_lossy()
            .into_owned(),
    )
}

/// The `USER:PASSWORD` that `.netrc` has for the host of an address.
pub fn netrc_login(url: &Url, settings: &Settings) -> Option<String> {
    let named = settings.variable(&["NETRC"]).map(PathBuf::from);
    let path = named.or(settings.path_under("HOME", ".netrc"))?;
    let text = read_text_file(&path).ok()?;
    let words: Vec<&str> = text.split_whitespace().collect();
    let mut entries = words.split(|word| ["machine", "default"].contains(word));
    let entry = entries.find(|entry| entry.first().copied() == url.host_str())?;
    let value_of = |key: &str| {
        entry
            .windows(2)
            .find(|pair| pair[0] == key)
            .map(|pair| pair[1])
    };
    Some(format!(
        "{}:{}",
        value_of("login").unwrap_or_default(),
        value_of("password")?
    ))
}

/// The `Authorization` header that sends a `USER:PASSWORD`.
pub fn basic_authorization(login: &str) -> String {
    format!("Basic {}", STANDARD.encode(login))
}

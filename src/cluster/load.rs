//! Finds a profile: one of those that are built in, or a file.

use std::path::Path;

use super::site::Site;
use super::{built_in, profile};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text;

/// Returns the text of the built-in profile with this name, or else of the file at this path.
pub fn profile_text(name_or_file: &Path) -> Result<String> {
    let name = name_or_file.to_string_lossy();
    if let Some(profile) = built_in::profile_named(&name) {
        return Ok(profile.to_owned());
    }
    let looks_like_a_path = name.contains(['/', '.']);
    if !name_or_file.exists() && !looks_like_a_path {
        let known = built_in::names();
        bail!(
            "there is no site `{name}`, only {}, or a profile's file{}",
            text::list(&known, known.len()),
            text::suggestion(&name, known)
        );
    }
    text::read_text_file(name_or_file)
}

/// Reads and parses a built-in profile or a file. A profile that states no name is named after its file.
pub fn load_site(name_or_file: &Path) -> Result<Site> {
    let text = profile_text(name_or_file)?;
    let mut site = profile::parse(&text).with_context(|| name_or_file.display())?;
    if site.name.is_none()
        && let Some(stem) = name_or_file.file_stem()
    {
        site.name = Some(stem.to_string_lossy().into_owned());
    }
    Ok(site)
}

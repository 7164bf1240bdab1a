//! Finds a profile: one of those that are built in, or a file.

use std::path::Path;

use super::profile;
use super::site::Site;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text;

pub const BUILT_IN: [(&str, &str); 5] = [
    ("adastra", include_str!("../data/sites/adastra.toml")),
    ("frontier", include_str!("../data/sites/frontier.toml")),
    ("jean-zay", include_str!("../data/sites/jean-zay.toml")),
    ("leonardo", include_str!("../data/sites/leonardo.toml")),
    ("lumi", include_str!("../data/sites/lumi.toml")),
];

/// The text of a built-in profile or of a file.
pub fn profile_text(name_or_file: &Path) -> Result<String> {
    let name = name_or_file.to_string_lossy();
    if let Some((_, profile)) = BUILT_IN
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(&name))
    {
        return Ok((*profile).to_owned());
    }
    if !name_or_file.exists() && !name.contains(['/', '.']) {
        let known = BUILT_IN.map(|(name, _)| name);
        bail!(
            "there is no site `{name}`, only {}, or a profile's file{}",
            text::list(known, 9),
            text::suggestion(&name, known)
        );
    }
    text::read_text_file(name_or_file)
}

pub fn load_site(name_or_file: &Path) -> Result<Site> {
    let mut site =
        profile::parse(&profile_text(name_or_file)?).with_context(|| name_or_file.display())?;
    site.name = site
        .name
        .or_else(|| Some(name_or_file.file_stem()?.to_string_lossy().into_owned()));
    Ok(site)
}

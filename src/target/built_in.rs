//! Finds a profile: one of those that are built in, or a file.

use std::path::Path;

use super::profile;
use super::site::Site;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text;

/// A profile that is compiled in, so that `--site` takes its name.
pub struct BuiltInSite {
    pub name: &'static str,
    pub profile: &'static str,
}

pub const BUILT_IN: &[BuiltInSite] = &[
    BuiltInSite {
        name: "adastra",
        profile: include_str!("../data/sites/adastra.toml"),
    },
    BuiltInSite {
        name: "frontier",
        profile: include_str!("../data/sites/frontier.toml"),
    },
    BuiltInSite {
        name: "jean-zay",
        profile: include_str!("../data/sites/jean-zay.toml"),
    },
    BuiltInSite {
        name: "leonardo",
        profile: include_str!("../data/sites/leonardo.toml"),
    },
    BuiltInSite {
        name: "lumi",
        profile: include_str!("../data/sites/lumi.toml"),
    },
];

/// The text of a built-in profile or of a file.
pub fn profile_text(name_or_file: &Path) -> Result<String> {
    let name = name_or_file.to_string_lossy();
    for site in BUILT_IN {
        if site.name.eq_ignore_ascii_case(&name) {
            return Ok(site.profile.to_owned());
        }
    }
    let looks_like_a_path = name.contains(['/', '.']);
    if !name_or_file.exists() && !looks_like_a_path {
        let known: Vec<&str> = BUILT_IN.iter().map(|site| site.name).collect();
        bail!(
            "there is no site `{name}`, only {}, or a profile's file{}",
            text::list(&known, known.len()),
            text::suggestion(&name, known)
        );
    }
    text::read_text_file(name_or_file)
}

/// A profile that states no name is named after its file.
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

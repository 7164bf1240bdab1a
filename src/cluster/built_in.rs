//! The profiles that are compiled in.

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

/// Returns the text of the built-in profile with this name, ignoring case.
pub fn profile_named(name: &str) -> Option<&'static str> {
    let site = BUILT_IN
        .iter()
        .find(|site| site.name.eq_ignore_ascii_case(name))?;
    Some(site.profile)
}

pub fn names() -> Vec<&'static str> {
    BUILT_IN.iter().map(|site| site.name).collect()
}

//! The cluster that an image is meant for: its facts, its advice and its policy.

pub mod gpu;
pub mod policy;
pub mod probe;
mod profile;
pub mod runtime;
mod toml_reader;

use std::path::Path;

use crate::error::{Doing, Result, bail};
use crate::image::platform::Architecture;
use crate::text;
use crate::version::Version;
use gpu::{Driver, Gpu};
use policy::Policy;
use runtime::Runtime;

pub const BUILT_IN: [(&str, &str); 5] = [
    ("adastra", include_str!("profiles/adastra.toml")),
    ("frontier", include_str!("profiles/frontier.toml")),
    ("jean-zay", include_str!("profiles/jean-zay.toml")),
    ("leonardo", include_str!("profiles/leonardo.toml")),
    ("lumi", include_str!("profiles/lumi.toml")),
];

/// Every fact may be unknown. With no site given, all are.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub name: Option<String>,
    pub description: String,
    pub architecture: Option<&'static Architecture>,
    pub glibc: Option<Version>,
    pub runtime: Option<Runtime>,
    /// An empty list means that it is known to have none.
    pub gpus: Option<Vec<Gpu>>,
    pub driver: Option<Driver>,
    /// Host folders that are mounted over the image's.
    pub binds: Vec<String>,
    pub advice: Advice,
    pub policy: Policy,
}

/// What the site's own documentation says about running a container.
#[derive(Clone, Debug, Default)]
pub struct Advice {
    pub command: Option<String>,
    pub omit_gpu_flag: bool,
    pub flags: Vec<String>,
    /// Commands to run first; `{image}` stands for the SIF.
    pub before: Vec<String>,
    /// Where the SIF is afterwards; `{image}` stands for its file name.
    pub image_path: Option<String>,
    pub notes: Vec<String>,
}

impl Site {
    /// The text of a built-in profile or of a file.
    pub fn profile_text(name_or_file: &Path) -> Result<String> {
        let name = name_or_file.to_string_lossy();
        if let Some((_, profile)) = BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name)) {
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
        text::read_typed_file(name_or_file)
    }

    pub fn load(name_or_file: &Path) -> Result<Self> {
        let mut site = profile::parse(&Self::profile_text(name_or_file)?).doing(|| name_or_file.display())?;
        site.name = site.name.or_else(|| Some(name_or_file.file_stem()?.to_string_lossy().into_owned()));
        Ok(site)
    }

    pub fn gpus(&self) -> &[Gpu] {
        self.gpus.as_deref().unwrap_or_default()
    }

    /// What to call the target in a message.
    pub fn title(&self) -> &str {
        self.name.as_deref().unwrap_or("the target")
    }
}

pub fn parse_glibc(text: &str) -> Result<Version> {
    match Version::parse(text.trim()).filter(|version| version.part(0) == 2 && version.parts() > 1) {
        Some(version) => Ok(version),
        None => bail!("`{text}` is not a glibc version such as 2.28"),
    }
}

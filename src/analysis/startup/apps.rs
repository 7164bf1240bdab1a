//! SCIF apps: further commands of one image, each with variables of its own, which `--app` chooses.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::image::Image;
use crate::image::launcher::paths::APPS;

/// Each gets a copy of the environment, so more are not followed.
pub const MOST_APPS: usize = 256;

/// One app of a built image or of a definition file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct App {
    pub name: String,
}

impl App {
    /// In the order of their names.
    pub fn all(image: &Image) -> Vec<Self> {
        let mut apps = BTreeSet::new();
        for name in image.rootfs.names_in(APPS) {
            apps.insert(Self { name: name.into() });
        }
        for section in image
            .definition
            .iter()
            .flat_map(|definition| definition.sections())
        {
            if section.name.starts_with("app")
                && let Some(name) = section.arguments().first()
            {
                apps.insert(Self {
                    name: name.to_string(),
                });
            }
        }
        apps.into_iter().collect()
    }

    pub fn folder(&self) -> String {
        format!("{APPS}/{}", self.name)
    }

    /// What its `%appenv` becomes.
    pub fn env_script(&self) -> PathBuf {
        format!("{}/scif/env/90-environment.sh", self.folder()).into()
    }

    /// What its `%apprun` becomes.
    pub fn runscript(&self) -> PathBuf {
        format!("{}/scif/runscript", self.folder()).into()
    }

    /// The definition file's section replaces the script of the base image.
    pub fn runscript_text(&self, image: &Image) -> Option<String> {
        let mut sections = image
            .definition
            .iter()
            .flat_map(|definition| definition.sections_named("apprun"));
        match sections.find(|section| section.arguments().first() == Some(&self.name.as_str())) {
            Some(section) => Some(section.text()),
            None => Some(image.rootfs.text(self.runscript())?.into_owned()),
        }
    }
}

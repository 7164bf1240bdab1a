//! The scripts that a person wrote and that a runtime sources as a container starts.

use std::path::{Path, PathBuf};

use super::apps::App;
use crate::image::Image;
use crate::image::launcher::paths::{
    CONDA_ENV, EXACT_ENV, HOST_FILES_ENV, IMAGE_ENV, STOCK_SCRIPTS, USER_ENV, env_scripts,
};
use crate::image::launcher::script_name::ScriptName;
use crate::image::rootfs::tree::Rootfs;

/// One such script.
pub struct EnvScript {
    pub name: ScriptName,
    pub text: String,
    /// It is sourced only for this app. `None` for one that is sourced at every start.
    pub app: Option<String>,
}

impl EnvScript {
    pub fn read(rootfs: &Rootfs, path: PathBuf) -> Option<Self> {
        let text = rootfs.text(&path)?.into_owned();
        Some(Self {
            name: ScriptName::File(path),
            text,
            app: None,
        })
    }
}

/// The image's own Env scripts, in the order in which they are followed.
pub fn own_scripts(image: &Image) -> Vec<EnvScript> {
    let mut scripts = vec![EnvScript {
        name: ScriptName::File(IMAGE_ENV.into()),
        text: image.added_env_lines.clone(),
        app: None,
    }];
    for path in env_scripts(&image.rootfs) {
        // A build replaces the script of `%environment`.
        let is_replaced =
            path == Path::new(USER_ENV) && !image.source.is_built() && !image.is_added(&path);
        if !is_replaced && !is_generated(&path) {
            scripts.extend(EnvScript::read(&image.rootfs, path));
        }
    }
    for app in App::all(image) {
        if let Some(script) = EnvScript::read(&image.rootfs, app.env_script()) {
            scripts.push(EnvScript {
                app: Some(app.name),
                ..script
            });
        }
    }
    for section in image
        .definition
        .iter()
        .flat_map(|definition| definition.env_sections())
    {
        scripts.push(EnvScript {
            name: ScriptName::Section(section.title),
            text: section.text,
            app: section.app,
        });
    }
    scripts
}

/// Whether a runtime or sifready wrote the script.
fn is_generated(script: &Path) -> bool {
    [IMAGE_ENV, EXACT_ENV, HOST_FILES_ENV, CONDA_ENV]
        .iter()
        .any(|own| script == Path::new(own))
        || STOCK_SCRIPTS.iter().any(|name| script.ends_with(name))
}

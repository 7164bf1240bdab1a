//! Tells whether an input has changed, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

use super::name::{Input, bases_of, definition_named};
use super::recipe::RecipeFlags;
use super::registry;
use crate::common::error::{Result, bail};
use crate::common::resources::Resources;
use crate::formats::oci::digest::Hasher;
use crate::http::settings::Settings;
use crate::http::url_download;

/// Returns a digest that changes when a file, or anything in a folder, changes in size or modification time.
pub fn stamp(path: &Path) -> Result<String> {
    digest_of_tree(path, |file| {
        format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec())
    })
}

/// Returns a stamp that also changes if a writer sets the modification time back.
/// It is for one run only, since a copy or a rename changes it too.
pub fn strict_stamp(path: &Path) -> Result<String> {
    digest_of_tree(path, |file| {
        format!("{} {}.{}", file.len(), file.ctime(), file.ctime_nsec())
    })
}

/// Hashes the name of each entry at or below `path`, together with what `describe` says of it.
fn digest_of_tree(path: &Path, describe: fn(&Metadata) -> String) -> Result<String> {
    let mut hasher = Hasher::new(None);
    for found in WalkDir::new(path).sort_by_file_name() {
        let found = found.map_err(std::io::Error::from)?;
        // Only the root may be a link that is followed: the user named it.
        let metadata = if found.depth() == 0 {
            path.metadata()?
        } else {
            found.path().symlink_metadata()?
        };
        let name = found.path().strip_prefix(path).unwrap_or(path).display();
        hasher.update(format!("{name} {}\n", describe(&metadata)).as_bytes());
    }
    Ok(hasher.finish()?.to_string())
}

/// Returns a string that changes when the input does, without reading the input whole.
/// For a definition file, it also changes when the image of any stage does.
pub fn input_version(
    argument: &str,
    recipe: &RecipeFlags,
    settings: &Settings,
    resources: &Resources,
) -> Result<String> {
    let argument = Path::new(argument);
    let mut versions = vec![image_version(Input::parse(argument)?, settings, resources)?];
    if let Some(mut definition) = definition_named(argument)? {
        definition.given_arguments.clone_from(&recipe.arguments);
        for base in bases_of(&definition) {
            versions.push(image_version(
                Input::parse(Path::new(&base))?,
                settings,
                resources,
            )?);
        }
    }
    Ok(versions.join(" "))
}

/// Returns the manifest's digest for an image in a registry, and the stamp for a local one.
fn image_version(image: Input, settings: &Settings, resources: &Resources) -> Result<String> {
    match image {
        Input::Stdin => bail!("standard input cannot be read twice"),
        Input::Url(url) => url_download::version(&url, settings, resources),
        Input::Registry(reference) | Input::Oras(reference) => {
            let digest = registry::resolve(&reference, settings, resources)?;
            Ok(digest.to_string())
        }
        Input::Local { path, .. } => stamp(&path),
    }
}

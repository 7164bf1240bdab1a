//! Tells whether an input has changed, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

use super::name::{Input, image_of_definition};
use super::registry;
use super::registry::settings::Settings;
use crate::common::error::{Result, bail};
use crate::common::resources::Resources;
use crate::formats::oci::digest::Hasher;

/// Changes when a file, or anything in a folder, changes in size or time.
pub fn stamp(path: &Path) -> Result<String> {
    digest_of_tree(path, |file| {
        format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec())
    })
}

/// Also changes where a writer sets the time back. It is for one run only, since a copy or a rename changes it too.
pub fn strict_stamp(path: &Path) -> Result<String> {
    digest_of_tree(path, |file| {
        format!("{} {}.{}", file.len(), file.ctime(), file.ctime_nsec())
    })
}

fn digest_of_tree(path: &Path, describe: fn(&Metadata) -> String) -> Result<String> {
    let mut hasher = Hasher::new(None);
    for found in WalkDir::new(path).sort_by_file_name() {
        let found = found.map_err(std::io::Error::from)?;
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

/// Changes when the input does, without reading it whole. For a definition file, also when its image does.
pub fn input_version(typed: &str, settings: &Settings, resources: &Resources) -> Result<String> {
    let of_image = |input| match input {
        Input::Stdin => bail!("standard input cannot be read twice"),
        Input::Registry(reference) => {
            Ok(registry::resolve(&reference, settings, resources)?.to_string())
        }
        Input::Local { path, .. } => stamp(&path),
    };
    let input = Input::parse(Path::new(typed))?;
    if let Input::Local { path, .. } = &input
        && let Some(image) = image_of_definition(path)?
    {
        return Ok(format!("{} {}", stamp(path)?, of_image(image)?));
    }
    of_image(input)
}

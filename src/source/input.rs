//! What a typed INPUT refers to, and what a folder of inputs holds.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{registry, sif};
use crate::blob::Blob;
use crate::definition::Definition;
use crate::error::{Result, bail};
use crate::image::digest::Hasher;
use crate::resources::Resources;
use crate::shell::quote_if_needed;

const LOCAL_PREFIXES: [&str; 5] = ["docker-archive:", "oci-archive:", "oci:", "dir:", "sif:"];
pub const IMAGE_ENDINGS: [&str; 12] = [
    ".sif",
    ".simg",
    ".sqsh",
    ".squashfs",
    ".tar",
    ".tar.gz",
    ".tgz",
    ".tar.zst",
    ".tzst",
    ".tar.xz",
    ".txz",
    ".tar.bz2",
];

pub enum Input {
    Stdin,
    Registry(String),
    Local { path: PathBuf, image: Option<String> },
}

impl Input {
    pub fn parse(typed: &Path) -> Result<Self> {
        let text = typed.to_string_lossy();
        if text == "-" {
            return Ok(Self::Stdin);
        }
        if let Some(reference) = text.strip_prefix("docker://") {
            return Ok(Self::Registry(reference.to_owned()));
        }
        let cause = match typed.metadata() {
            Ok(_) => return Ok(Self::Local { path: typed.into(), image: None }),
            Err(cause) => cause,
        };
        if let Some(image) = text.strip_prefix("docker-daemon:") {
            let image = quote_if_needed(image.trim_start_matches('/'));
            bail!(
                "sifready does not talk to a Docker daemon; pipe the image in: docker save {image} | sifready check -"
            );
        }
        if let Some(rest) = LOCAL_PREFIXES.iter().find_map(|prefix| text.strip_prefix(prefix)) {
            return with_prefix(rest);
        }
        if let Some((scheme, _)) = text.split_once("://") {
            bail!("{scheme}:// is not supported; fetch the image first, for example with `apptainer pull`");
        }
        // Never guessed: a mistyped file name must not be sent to a registry.
        let looks_like_a_reference = text.contains(':') && !text.starts_with(['/', '.']);
        bail!(
            "{cause}{}",
            if looks_like_a_reference { format!("; for a registry, write docker://{text}") } else { String::new() }
        )
    }
}

/// `PATH[:IMAGE]`, where the path may itself hold colons.
fn with_prefix(rest: &str) -> Result<Input> {
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let splits = rest.rmatch_indices(':').map(|(at, _)| (&rest[..at], Some(&rest[at + 1..])));
    match std::iter::once((rest, None)).chain(splits).find(|(path, _)| Path::new(path).exists()) {
        Some((path, image)) => {
            Ok(Input::Local { path: path.into(), image: image.filter(|name| !name.is_empty()).map(str::to_owned) })
        }
        None => bail!("{rest}: no such file or folder"),
    }
}

#[derive(PartialEq)]
pub enum FolderKind {
    Image,
    Sandbox,
    Collection,
}

impl FolderKind {
    pub fn of(folder: &Path) -> Self {
        let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
        if has(".singularity.d") || (has("etc") && has("bin") && has("usr")) {
            Self::Sandbox
        } else if has("oci-layout") || has("manifest.json") || (has("index.json") && has("blobs")) {
            Self::Image
        } else {
            Self::Collection
        }
    }
}

#[derive(Default)]
pub struct Contents {
    pub images: Vec<PathBuf>,
    pub wheels: Vec<PathBuf>,
}

/// A file with an image's ending, or a folder that cannot be listed, counts even if unreadable: it must be reported.
pub fn contents(folder: &Path) -> Contents {
    let mut contents = Contents::default();
    let mut walk = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    while let Some(found) = walk.next() {
        let found = match found {
            Ok(found) => found,
            Err(error) => {
                contents.images.extend(error.path().filter(|path| *path != folder).map(Path::to_owned));
                continue;
            }
        };
        let (path, name) = (found.path(), found.file_name().to_string_lossy().to_lowercase());
        let is_image_folder = path.is_dir() && FolderKind::of(path) != FolderKind::Collection;
        let is_sif = || Blob::open(path).and_then(|blob| blob.head(64)).is_ok_and(|head| sif::is_sif(&head));
        let is_hidden = name.starts_with('.');
        if found.file_type().is_dir() && (is_hidden || is_image_folder) {
            walk.skip_current_dir();
        }
        if is_hidden || (path.is_dir() && !is_image_folder) {
            continue;
        }
        if name.ends_with(".whl") {
            contents.wheels.push(path.into());
        } else if is_image_folder || IMAGE_ENDINGS.iter().any(|end| name.ends_with(end)) || is_sif() {
            contents.images.push(path.into());
        }
    }
    contents
}

/// A folder of images stands for each of them, and for its loose wheels as one more input.
pub fn expand(typed: &Path) -> Vec<PathBuf> {
    if !typed.is_dir() || FolderKind::of(typed) != FolderKind::Collection {
        return vec![typed.into()];
    }
    let Contents { mut images, wheels } = contents(typed);
    if !wheels.is_empty() || images.is_empty() {
        images.push(typed.into());
    }
    images
}

/// A file name for what is made from an input: `jax_0.4.30` for `docker://rocm/jax:0.4.30`.
pub fn base_name(typed: &str) -> String {
    let local = LOCAL_PREFIXES.iter().find_map(|prefix| typed.strip_prefix(prefix)).unwrap_or(typed);
    let last = local.trim_end_matches('/').rsplit('/').next().unwrap_or(local);
    let last = last
        .split_once("@sha256:")
        .map_or(last.to_owned(), |(name, hex)| format!("{name}_{}", hex.get(..12).unwrap_or(hex)));
    let stem =
        IMAGE_ENDINGS.iter().chain(&[".def", ".oci"]).find_map(|ending| last.strip_suffix(ending)).unwrap_or(&last);
    let plain: String =
        stem.chars().take(100).map(|c| if c.is_alphanumeric() || "-_.+".contains(c) { c } else { '_' }).collect();
    Some(plain.trim_start_matches(['.', '-'])).filter(|name| !name.is_empty()).unwrap_or("image").to_owned()
}

/// The files and folders that a typed input stands for. One that does not exist counts too: it may be about to.
pub fn local_paths(typed: &Path) -> Vec<PathBuf> {
    let path = match Input::parse(typed) {
        Ok(Input::Local { path, .. }) => path,
        Ok(Input::Stdin | Input::Registry(_)) => return Vec::new(),
        Err(_) => typed.to_owned(),
    };
    match image_of_definition(&path).ok().flatten() {
        Some(Input::Local { path: image, .. }) => vec![path, image],
        _ => vec![path],
    }
}

/// Nothing where the file is not a definition file.
fn image_of_definition(path: &Path) -> Result<Option<Input>> {
    if !Blob::open(path).is_ok_and(|blob| Definition::is_in(&blob)) {
        return Ok(None);
    }
    let image = Definition::read(path)?.image()?;
    Input::parse(Path::new(&image)).map(Some)
}

/// Changes when a file, or anything in a folder, changes in size or time.
pub fn stamp(path: &Path) -> Result<String> {
    digest_of_tree(path, |file| format!("{} {}.{}", file.len(), file.mtime(), file.mtime_nsec()))
}

/// Also changes where a writer sets the time back. It is for one run only, since a copy or a rename changes it too.
pub fn strict_stamp(path: &Path) -> Result<String> {
    digest_of_tree(path, |file| format!("{} {}.{}", file.len(), file.ctime(), file.ctime_nsec()))
}

fn digest_of_tree(path: &Path, describe: fn(&Metadata) -> String) -> Result<String> {
    let mut hasher = Hasher::new(None);
    for found in WalkDir::new(path).sort_by_file_name() {
        let found = found.map_err(std::io::Error::from)?;
        let metadata = if found.depth() == 0 { path.metadata()? } else { found.path().symlink_metadata()? };
        let name = found.path().strip_prefix(path).unwrap_or(path).display();
        hasher.update(format!("{name} {}\n", describe(&metadata)).as_bytes());
    }
    Ok(hasher.finish()?.to_string())
}

/// Changes when the input does, without reading it whole. For a definition file, also when its image does.
pub fn version(typed: &str, settings: &registry::Settings, resources: &Resources) -> Result<String> {
    let of_image = |input| match input {
        Input::Stdin => bail!("standard input cannot be read twice"),
        Input::Registry(reference) => Ok(registry::resolve(&reference, settings, resources)?.to_string()),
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

//! What an INPUT on the command line refers to.

use std::path::{Path, PathBuf};

use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::formats::definition::Definition;
use crate::formats::shell::quote::quote_if_needed;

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
    Local {
        path: PathBuf,
        image: Option<String>,
    },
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
            Ok(_) => {
                return Ok(Self::Local {
                    path: typed.into(),
                    image: None,
                });
            }
            Err(cause) => cause,
        };
        if let Some(image) = text.strip_prefix("docker-daemon:") {
            let image = quote_if_needed(image.trim_start_matches('/'));
            bail!(
                "sifready does not talk to a Docker daemon; pipe the image in: docker save {image} | sifready check -"
            );
        }
        if let Some(rest) = LOCAL_PREFIXES
            .iter()
            .find_map(|prefix| text.strip_prefix(prefix))
        {
            return with_prefix(rest);
        }
        if let Some((scheme, _)) = text.split_once("://") {
            bail!(
                "{scheme}:// is not supported; fetch the image first, for example with `apptainer pull`"
            );
        }
        // Never guessed: a mistyped file name must not be sent to a registry.
        let looks_like_a_reference = text.contains(':') && !text.starts_with(['/', '.']);
        bail!(
            "{cause}{}",
            if looks_like_a_reference {
                format!("; for a registry, write docker://{text}")
            } else {
                String::new()
            }
        )
    }
}

/// `PATH[:IMAGE]`, where the path may itself hold colons.
fn with_prefix(rest: &str) -> Result<Input> {
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let splits = rest
        .rmatch_indices(':')
        .map(|(at, _)| (&rest[..at], Some(&rest[at + 1..])));
    match std::iter::once((rest, None))
        .chain(splits)
        .find(|(path, _)| Path::new(path).exists())
    {
        Some((path, image)) => Ok(Input::Local {
            path: path.into(),
            image: image.filter(|name| !name.is_empty()).map(str::to_owned),
        }),
        None => bail!("{rest}: no such file or folder"),
    }
}

/// A file name for what is made from an input: `jax_0.4.30` for `docker://rocm/jax:0.4.30`.
pub fn base_name(typed: &str) -> String {
    let local = LOCAL_PREFIXES
        .iter()
        .find_map(|prefix| typed.strip_prefix(prefix))
        .unwrap_or(typed);
    let last = local
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or(local);
    let last = last
        .split_once("@sha256:")
        .map_or(last.to_owned(), |(name, hex)| {
            format!("{name}_{}", hex.get(..12).unwrap_or(hex))
        });
    let stem = IMAGE_ENDINGS
        .iter()
        .chain(&[".def", ".oci"])
        .find_map(|ending| last.strip_suffix(ending))
        .unwrap_or(&last);
    let plain: String = stem
        .chars()
        .take(100)
        .map(|c| {
            if c.is_alphanumeric() || "-_.+".contains(c) {
                c
            } else {
                '_'
            }
        })
        .collect();
    Some(plain.trim_start_matches(['.', '-']))
        .filter(|name| !name.is_empty())
        .unwrap_or("image")
        .to_owned()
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
pub fn image_of_definition(path: &Path) -> Result<Option<Input>> {
    if !Blob::open(path).is_ok_and(|blob| Definition::is_in(&blob)) {
        return Ok(None);
    }
    let image = Definition::read(path)?.image()?;
    Input::parse(Path::new(&image)).map(Some)
}

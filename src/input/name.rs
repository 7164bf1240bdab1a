//! What an INPUT on the command line refers to.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::table::table;
use crate::formats::definition::Definition;
use crate::formats::shell::quote::quote_if_needed;

/// The transports that may stand before a path. The content decides the kind of input, so they are only stripped.
const LOCAL_PREFIXES: [&str; 5] = ["docker-archive:", "oci-archive:", "oci:", "dir:", "sif:"];
/// How many digits of a digest go into a file name.
const SHORT_DIGEST_DIGITS: usize = 12;
const LONGEST_BASE_NAME: usize = 100;

#[derive(Deserialize)]
struct EndingList {
    group: Vec<EndingGroup>,
}

#[derive(Deserialize)]
struct EndingGroup {
    endings: Vec<String>,
}

static IMAGE_ENDINGS: LazyLock<Vec<String>> = table!("image_endings.toml", |list: EndingList| {
    list.group
        .into_iter()
        .flat_map(|group| group.endings)
        .collect()
});

/// `None` where the name does not end as an image's does.
pub fn strip_image_ending(name: &str) -> Option<&str> {
    IMAGE_ENDINGS
        .iter()
        .find_map(|ending| name.strip_suffix(ending))
}

/// Where an input is to be read from. What kind it is shows only when it is opened.
pub enum Input {
    Stdin,
    /// A reference, without its `docker://`.
    Registry(String),
    /// The reference of a SIF in a registry, without its `oras://`.
    Oras(String),
    /// The address of a file on a web server.
    Url(String),
    Local {
        path: PathBuf,
        /// The IMAGE of `PATH:IMAGE`, which chooses among several.
        image: Option<String>,
    },
}

impl Input {
    /// A path that exists wins over any prefix but `docker://`.
    pub fn parse(argument: &Path) -> Result<Self> {
        let text = argument.to_string_lossy();
        if text == "-" {
            return Ok(Self::Stdin);
        }
        if let Some(reference) = text.strip_prefix("docker://") {
            return Ok(Self::Registry(reference.to_owned()));
        }
        if let Some(reference) = text.strip_prefix("oras://") {
            return Ok(Self::Oras(reference.to_owned()));
        }
        if text.starts_with("https://") || text.starts_with("http://") {
            return Ok(Self::Url(text.into_owned()));
        }
        let Err(cause) = argument.metadata() else {
            return Ok(Self::Local {
                path: argument.into(),
                image: None,
            });
        };
        if let Ok(target) = argument.read_link() {
            bail!(
                "it is a link to {}, which cannot be reached: {cause}",
                target.display()
            );
        }
        if let Some(image) = text.strip_prefix("docker-daemon:") {
            let image = quote_if_needed(image.trim_start_matches('/'));
            bail!(
                "sifready does not talk to a Docker daemon; pipe the image in: docker save {image} | sifready check -"
            );
        }
        if let Some(rest) = strip_local_prefix(&text) {
            return parse_path_and_image(rest);
        }
        if let Some((scheme, _)) = text.split_once("://") {
            bail!(
                "{scheme}:// is not supported; fetch the image first, for example with `apptainer pull`"
            );
        }
        // Never guessed: a mistyped file name must not be sent to a registry.
        let looks_like_a_reference = text.contains(':') && !text.starts_with(['/', '.']);
        if looks_like_a_reference {
            bail!("{cause}; for a registry, write docker://{text}");
        }
        Err(cause.into())
    }
}

fn strip_local_prefix(argument: &str) -> Option<&str> {
    LOCAL_PREFIXES
        .iter()
        .find_map(|prefix| argument.strip_prefix(prefix))
}

/// `PATH[:IMAGE]`, where the path may itself hold colons. The longest path that exists wins.
fn parse_path_and_image(text: &str) -> Result<Input> {
    let text = text.strip_prefix("//").unwrap_or(text);
    if Path::new(text).exists() {
        return Ok(Input::Local {
            path: text.into(),
            image: None,
        });
    }
    for (colon, _) in text.rmatch_indices(':') {
        let path = Path::new(&text[..colon]);
        let image = &text[colon + 1..];
        if path.exists() {
            return Ok(Input::Local {
                path: path.into(),
                image: (!image.is_empty()).then(|| image.to_owned()),
            });
        }
    }
    bail!("{text}: no such file or folder")
}

/// A file name for what is made from an input: `jax_0.4.30` for `docker://rocm/jax:0.4.30`.
pub fn output_stem(argument: &str) -> String {
    let path = strip_local_prefix(argument).unwrap_or(argument);
    let path = path.trim_end_matches('/');
    let path = if path.contains("://") {
        path.split(['?', '#']).next().unwrap_or(path)
    } else {
        path
    };
    let last = path.rsplit('/').next().unwrap_or(path);
    let name = with_short_digest(last);
    let stem = strip_image_ending(&name)
        .or(name.strip_suffix(".def"))
        .or(name.strip_suffix(".oci"))
        .unwrap_or(&name);
    let plain: String = stem
        .chars()
        .take(LONGEST_BASE_NAME)
        .map(safe_in_a_file_name)
        .collect();
    match plain.trim_start_matches(['.', '-']) {
        "" => "image".into(),
        name => name.into(),
    }
}

/// `NAME@sha256:DIGEST` becomes `NAME_` and the start of the digest.
fn with_short_digest(name: &str) -> String {
    let Some((name, hex)) = name.split_once("@sha256:") else {
        return name.into();
    };
    let short = hex.get(..SHORT_DIGEST_DIGITS).unwrap_or(hex);
    format!("{name}_{short}")
}

fn safe_in_a_file_name(character: char) -> char {
    if character.is_alphanumeric() || "-_.+".contains(character) {
        character
    } else {
        '_'
    }
}

/// The files and folders that an argument stands for. One that does not exist counts too: it may be about to.
pub fn local_paths(argument: &Path) -> Vec<PathBuf> {
    let path = match Input::parse(argument) {
        Ok(Input::Local { path, .. }) => path,
        Ok(_) => return Vec::new(),
        Err(_) => argument.to_owned(),
    };
    let definition = definition_named(&path).ok().flatten();
    let mut paths = vec![path];
    for base in definition.iter().flat_map(bases_of) {
        if let Ok(Input::Local { path, .. }) = Input::parse(Path::new(&base)) {
            paths.push(path);
        }
    }
    paths
}

/// The definition file that an argument names. `None` for any other input, or one that cannot be found.
pub fn definition_named(argument: &Path) -> Result<Option<Definition>> {
    let Ok(Input::Local { path, .. }) = Input::parse(argument) else {
        return Ok(None);
    };
    if !Blob::open(&path).is_ok_and(|blob| Definition::is_in(&blob)) {
        return Ok(None);
    }
    Definition::read(&path).map(Some)
}

/// The image of each stage, as an INPUT. One that lacks an argument, or that only a builder can fetch, is left out.
pub fn bases_of(definition: &Definition) -> Vec<String> {
    let stages = definition.stages();
    stages
        .iter()
        .filter_map(|stage| stage.image().ok())
        .collect()
}

//! A wheel that is about to be installed, with what its metadata says.

use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use pep508_rs::pep440_rs::Version;
use url::Url;
use zip::ZipArchive;

use crate::additions::listing::is_restricted;
use crate::common::blob::{Blob, BlobReader};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::{limits, text};
use crate::formats::oci::digest::{Digest, digest_of_stream};
use crate::formats::pip::pylock::LockedPackage;
use crate::formats::pip::requirement::normalise_name;
use crate::formats::wheel::{WheelName, header_values, open_zip};

pub type WheelArchive = ZipArchive<BufReader<BlobReader>>;

/// Where a wheel can be had again, for a lock.
#[derive(Clone)]
pub enum WheelSource {
    /// Without any login.
    Url(String),
    File(PathBuf),
}

impl WheelSource {
    /// The folder that holds the file, or the server that has it.
    pub fn folder(&self) -> Option<String> {
        match self {
            Self::Url(url) => Some(Url::parse(url).ok()?.origin().ascii_serialization()),
            Self::File(path) => Some(path.parent()?.display().to_string()),
        }
    }
}

/// A wheel that is whole on this machine.
#[derive(Clone)]
pub struct WheelFile {
    pub file_name: String,
    /// Normalised.
    pub name: String,
    pub version: Version,
    pub source: WheelSource,
    /// The index or folder that it was found in, without any login.
    pub index: Option<String>,
    /// Its file on this machine, where not every user may read that.
    pub restricted_original: Option<PathBuf>,
    /// Where its source is, as a lock says it, if this job has built it.
    pub built_from: Option<LockedPackage>,
    pub blob: Blob,
    /// Always a SHA-256.
    pub digest: Digest,
    /// The name of its `.dist-info` folder.
    pub dist_info: String,
    /// The headers of its METADATA.
    pub(super) headers: String,
    pub root_is_purelib: bool,
}

impl WheelFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let source = WheelSource::File(std::path::absolute(path)?);
        Self::read(&file_name, Blob::closed(path)?, source)
    }

    pub fn read(file_name: &str, blob: Blob, source: WheelSource) -> Result<Self> {
        Self::read_metadata(file_name, blob, source).with_context(|| file_name)
    }

    fn read_metadata(file_name: &str, blob: Blob, source: WheelSource) -> Result<Self> {
        let (name, version) = name_and_version(file_name)?;
        let mut archive = open_zip(&blob)?;
        let dist_info = dist_info_of(&archive, &name)?;
        let wheel = required_text(&mut archive, &format!("{dist_info}/WHEEL"))?;
        let format_version = header_values(&wheel, "Wheel-Version").next().unwrap_or("1");
        if format_version.split('.').next() != Some("1") {
            bail!("its Wheel-Version is {format_version}, and only 1.x is known");
        }
        let root_is_purelib = header_values(&wheel, "Root-Is-Purelib")
            .any(|value| value.eq_ignore_ascii_case("true"));
        let metadata = required_text(&mut archive, &format!("{dist_info}/METADATA"))?;
        let headers: Vec<&str> = metadata
            .lines()
            .take_while(|line| !line.is_empty())
            .collect();
        let restricted_original = match &source {
            WheelSource::File(path) if is_restricted(path)? => Some(path.clone()),
            _ => None,
        };
        Ok(Self {
            file_name: file_name.to_owned(),
            name,
            version,
            source,
            index: None,
            built_from: None,
            restricted_original,
            digest: digest_of_stream(blob.reader(), None)?,
            blob,
            dist_info,
            headers: headers.join("\n"),
            root_is_purelib,
        })
    }

    pub fn requires(&self) -> Vec<String> {
        let lines = header_values(&self.headers, "Requires-Dist");
        lines.map(str::to_owned).collect()
    }

    /// The Pythons that it is for. Its tags do not tell, since a pure wheel is tagged for every Python 3.
    pub fn requires_python(&self) -> Option<&str> {
        header_values(&self.headers, "Requires-Python").next()
    }

    /// Whether it has this digest, in whichever algorithm.
    pub fn has_digest(&self, digest: &Digest) -> bool {
        if digest.algorithm == self.digest.algorithm {
            return *digest == self.digest;
        }
        digest_of_stream(self.blob.reader(), Some(digest)).is_ok()
    }
}

/// The normalised name and the version that a wheel's file name gives.
pub fn name_and_version(file_name: &str) -> Result<(String, Version)> {
    if let Some(parts) = WheelName::parse(file_name)
        && !file_name.contains([' ', '('])
        && let Ok(version) = parts.version.parse()
    {
        return Ok((normalise_name(parts.name), version));
    }
    if file_name.ends_with(").whl") {
        bail!("a browser has added a number to its name; rename it without the ` (1)`");
    }
    bail!("its name is not that of a wheel, NAME-VERSION-PYTHON-ABI-PLATFORM.whl")
}

fn dist_info_of(archive: &WheelArchive, name: &str) -> Result<String> {
    let mut found = None;
    for member in archive.file_names() {
        let member = member.with_context(|| "a name in it cannot be read")?;
        let Some((folder, _)) = member.split_once('/') else {
            continue;
        };
        if !folder.ends_with(".dist-info") || found.as_deref() == Some(folder) {
            continue;
        }
        if found.is_some() || !normalise_name(folder).starts_with(&format!("{name}-")) {
            bail!("it holds {folder}, which is not its own metadata");
        }
        found = Some(folder.to_owned());
    }
    let Some(folder) = found else {
        bail!("it has no .dist-info folder")
    };
    Ok(folder)
}

fn required_text(archive: &mut WheelArchive, member: &str) -> Result<String> {
    let Some(text) = member_text(archive, member)? else {
        bail!("it has no {member}")
    };
    Ok(text)
}

/// `None` where the wheel has no such member.
pub fn member_text(archive: &mut WheelArchive, member: &str) -> Result<Option<String>> {
    let Some(index) = archive.index_for_name(member) else {
        return Ok(None);
    };
    let mut file = archive.by_index(index).with_context(|| member)?;
    let bytes = read_small(&mut file).with_context(|| member)?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

/// The whole of a file that must be held in memory.
pub fn read_small(file: &mut dyn Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limits::KEPT_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limits::KEPT_FILE_BYTES {
        bail!(
            "it is larger than the limit of {}",
            text::size(limits::KEPT_FILE_BYTES)
        );
    }
    Ok(bytes)
}

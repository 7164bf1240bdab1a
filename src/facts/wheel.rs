//! Reads a `.whl` file: its metadata and every ELF file in it.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zip::ZipArchive;

use super::elf::Elf;
use super::{Facts, Inspector};
use crate::blob::{Blob, little_endian};
use crate::error::{Doing, Result, bail};
use crate::resources::Resources;
use crate::{limits, text};

#[derive(Debug, Default)]
pub struct Wheel {
    /// The excerpts of METADATA and WHEEL.
    pub headers: String,
    pub binaries: Vec<(PathBuf, Arc<Elf>)>,
    pub unreadable: Vec<(PathBuf, String)>,
}

/// The parts of `name-version[-build]-python-abi-platform.whl`.
pub struct WheelName<'a> {
    pub name: &'a str,
    pub version: &'a str,
    tag_sets: [&'a str; 3],
}

impl<'a> WheelName<'a> {
    pub fn parse(file_name: &'a str) -> Option<Self> {
        match *file_name.strip_suffix(".whl")?.split('-').collect::<Vec<_>>() {
            [name, version, python, abi, platform] | [name, version, _, python, abi, platform]
                if !name.starts_with('.') =>
            {
                Some(Self { name, version, tag_sets: [python, abi, platform] })
            }
            _ => None,
        }
    }

    pub fn tags(&self) -> Vec<String> {
        expand_tag(&self.tag_sets.join("-"))
    }
}

/// `py2.py3-none-any` stands for two tags.
pub fn expand_tag(compressed: &str) -> Vec<String> {
    let [pythons, abis, platforms] = *compressed.split('-').collect::<Vec<_>>() else { return Vec::new() };
    let pairs = pythons.split('.').flat_map(|python| abis.split('.').map(move |abi| (python, abi)));
    pairs
        .flat_map(|(python, abi)| platforms.split('.').map(move |platform| format!("{python}-{abi}-{platform}")))
        .take(256)
        .collect()
}

pub fn read(blob: &Blob, resources: &Resources) -> Result<Wheel> {
    refuse_too_many_members(stated_members(blob)?)?;
    let mut archive = ZipArchive::new(BufReader::new(blob.reader())).doing(|| "it is not a whole zip file")?;
    refuse_too_many_members(archive.len() as u64)?;
    let most_bytes = limits::ARCHIVE_EXPANSION.of(blob.size);
    if archive.decompressed_size().is_some_and(|size| size > most_bytes.into()) {
        bail!("it expands beyond the limit of {} for a wheel of its size", text::size(most_bytes));
    }
    let mut wheel = Wheel::default();
    let mut inspectors = [Inspector::new(resources, false), Inspector::new(resources, true)];
    for index in 0..archive.len() {
        for inspector in &mut inspectors {
            let mut member = archive.by_index(index).doing(|| "a member cannot be read")?;
            let name = String::from_utf8_lossy(member.name_raw()).into_owned();
            // A wheel inside a wheel is data: nothing loads it, and following it could go on for ever.
            if name.ends_with(".whl") {
                break;
            }
            // Reading to the end makes the zip reader verify the member's checksum.
            let facts =
                inspector.inspect(&Path::new("/").join(&name), member.size(), &mut member, None).doing(|| &name)?;
            std::io::copy(&mut member, &mut std::io::sink()).doing(|| &name)?;
            let is_own_metadata =
                name.split('/').count() == 2 && (name.ends_with("/METADATA") || name.ends_with("/WHEEL"));
            match facts {
                Some(Facts::NeedsSpooling) => continue,
                Some(Facts::Elf(elf)) => wheel.binaries.push((name.into(), elf)),
                Some(Facts::Unreadable(cause)) => wheel.unreadable.push((name.into(), cause)),
                Some(Facts::Excerpt(lines)) if is_own_metadata => wheel.headers.extend([&lines, "\n"]),
                _ => {}
            }
            break;
        }
    }
    if wheel.headers.is_empty() {
        bail!("it is a zip file but not a wheel: it has no .dist-info/METADATA");
    }
    Ok(wheel)
}

/// The zip reader loads the whole member list at once, so a zip64 count is checked before it starts.
fn stated_members(blob: &Blob) -> Result<u64> {
    let length = blob.size.min(66 * limits::KIB);
    let tail = blob.bytes_at(blob.size - length, length as usize)?;
    Ok(memchr::memmem::rfind(&tail, b"PK\x06\x06\x2c\0\0\0")
        .and_then(|at| little_endian(&tail, at + 32, 8))
        .unwrap_or(0))
}

fn refuse_too_many_members(members: u64) -> Result<()> {
    if members > limits::ZIP_MEMBERS as u64 {
        bail!("it has more members than the limit of {}", limits::ZIP_MEMBERS);
    }
    Ok(())
}

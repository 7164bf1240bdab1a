//! Tells by a file's content whether a folder search should take it for an image.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path};

use super::store::is_part_of_an_image;
use crate::formats::compression::Compression;

/// Any of these shows that a tar is a root file system.
const SIGNS_OF_A_ROOT: [&str; 8] = [
    ".dockerenv",
    ".singularity.d",
    "bin/sh",
    "bin/busybox",
    "usr/bin/sh",
    "etc/os-release",
    "etc/passwd",
    "etc/ld.so.cache",
];

/// What a server or a proxy sent in place of a file, or left of it.
pub fn failed_download(head: &[u8]) -> Option<&'static str> {
    if head.is_empty() {
        return Some("it is empty");
    }
    match head.trim_ascii_start() {
        [b'<', b'!' | b'?' | b'a'..=b'z' | b'A'..=b'Z', ..] => {
            Some("it is a web page and no image")
        }
        [b'{', ..] => Some("it is a JSON document and no image"),
        _ => None,
    }
}

/// Whether the file is a tar that reads to its end and holds no image. A damaged one may have held an image.
pub fn is_some_other_tar(path: &Path) -> bool {
    matches!(holds_an_image(path), Ok(false))
}

fn holds_an_image(path: &Path) -> io::Result<bool> {
    let file = File::open(path)?;
    let stored_bytes = file.metadata()?.len();
    let mut stream = BufReader::new(file);
    let compression = Compression::sniff(stream.fill_buf()?);
    if compression == Compression::None {
        return any_sign(tar::Archive::new(stream).entries_with_seek()?);
    }
    any_sign(tar::Archive::new(compression.decoder(stream, stored_bytes)?).entries()?)
}

fn any_sign(entries: tar::Entries<impl Read>) -> io::Result<bool> {
    let mut is_empty = true;
    for entry in entries {
        if is_sign_of_an_image(&entry?.path()?) {
            return Ok(true);
        }
        is_empty = false;
    }
    // An empty file reads as a tar of nothing.
    Ok(is_empty)
}

fn is_sign_of_an_image(member: &Path) -> bool {
    let names: Vec<Component> = member
        .components()
        .filter(|part| matches!(part, Component::Normal(_)))
        .collect();
    let below = |depth: usize| {
        Path::new("/").join(names.iter().skip(depth).collect::<std::path::PathBuf>())
    };
    let path = below(0);
    // `tar -cf image.tar folder` puts everything one level down.
    let in_a_folder = below(1);
    SIGNS_OF_A_ROOT
        .iter()
        .any(|sign| path == Path::new("/").join(sign))
        || path == Path::new("/manifest.json")
        || is_part_of_an_image(&path)
        || ["/oci-layout", "/repositories"]
            .iter()
            .any(|name| in_a_folder == Path::new(name))
        || in_a_folder.ends_with("layer.tar")
}

//! Tells by a file's content whether a folder search should take it for an image.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::store::is_part_of_an_image;
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::limits;
use crate::formats::compression::Compression;
use crate::formats::entry::{Entry, clean_path};
use crate::formats::tar;

/// Any of these shows that a tar is an image archive or a root file system.
const SIGNS: [&str; 10] = [
    "oci-layout",
    "repositories",
    ".dockerenv",
    ".singularity.d",
    "bin/sh",
    "bin/busybox",
    "usr/bin/sh",
    "etc/os-release",
    "etc/passwd",
    "etc/ld.so.cache",
];

/// Recognises a failed download: an empty file, or a web page or JSON that a server or proxy sent in its place.
/// Returns the message for it, or `None` for other content.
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

/// Whether a `manifest.json` belongs to something other than an image, such as a web application.
/// False for a damaged one, which may be an image's.
pub fn is_some_other_manifest(file: impl Read) -> bool {
    let Ok(document) =
        serde_json::from_reader::<_, Value>(BufReader::new(file.take(limits::TEXT_FILE_BYTES)))
    else {
        return false;
    };
    // `docker save` writes a list of images, and skopeo the manifest itself.
    document.is_object()
        && document.get("schemaVersion").is_none()
        && document.get("layers").is_none()
}

/// Whether the file is a tar that reads to its end and holds no image.
/// False for a damaged one, which may have held an image.
pub fn is_some_other_tar(path: &Path) -> bool {
    count_other_members(path).is_ok_and(|count| count > 0)
}

/// Counts the members of a tar. It stops with an error at the first one that is a sign of an image.
fn count_other_members(path: &Path) -> Result<usize> {
    let mut count = 0;
    let mut visit = |entry: Entry, body: &mut dyn Read| {
        let path = clean_path(&entry.path);
        if is_sign_of_an_image(&path)
            || (path == Path::new("/manifest.json") && !is_some_other_manifest(body))
        {
            bail!("it holds an image");
        }
        count += 1;
        Ok(())
    };

    let blob = Blob::open(path)?;
    let mut stream = BufReader::new(blob.reader());
    match Compression::sniff(stream.fill_buf()?) {
        Compression::None => tar::index(&blob, |header, body| {
            visit(header.entry, &mut body.reader())
        })
        .map(drop),
        compression => {
            tar::walk(&mut compression.decoder(stream, blob.size)?, &mut visit).map(drop)
        }
    }?;
    Ok(count)
}

/// Whether a member at this absolute path shows that its tar is an image archive or a root file system.
fn is_sign_of_an_image(path: &Path) -> bool {
    // `tar -cf image.tar folder` puts everything one level down.
    let in_the_top_folder: PathBuf = path.iter().skip(2).collect();
    let is_named =
        |sign: &&str| path == Path::new("/").join(sign) || in_the_top_folder == Path::new(sign);
    is_part_of_an_image(path) || SIGNS.iter().any(is_named) || path.ends_with("layer.tar")
}

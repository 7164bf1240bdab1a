//! Java's class files, and the jars that hold them.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use zip::ZipArchive;

use crate::common::blob::Blob;
use crate::common::limits;
use crate::formats::wheel::open_zip;

pub const CLASS_MAGIC: &[u8] = b"\xca\xfe\xba\xbe";
/// A class file's major version is its Java release plus this.
pub const RELEASE_TO_VERSION: u16 = 44;
/// Where Spring Boot keeps the application, behind a launcher of its own.
const SPRING_CLASSES: &str = "BOOT-INF/classes/";

/// The Java release that a class was compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassRelease(pub u16);

/// What decides whether a Java can run a jar.
#[derive(Debug, Default)]
pub struct Jar {
    /// The release of the class that `java -jar` starts.
    pub main: Option<ClassRelease>,
    /// For each folder of classes, such as `org/example`, the release of its first class.
    pub packages: BTreeMap<Box<str>, ClassRelease>,
}

impl ClassRelease {
    /// Reads it from the start of a class file. `None` for any other file.
    pub fn read(head: &[u8]) -> Option<Self> {
        let version = head.strip_prefix(CLASS_MAGIC)?.get(2..4)?;
        let major = u16::from_be_bytes(version.try_into().ok()?);
        major.checked_sub(RELEASE_TO_VERSION).map(Self)
    }
}

impl Jar {
    /// `None` for a file that is no whole zip file.
    pub fn read(blob: &Blob) -> Option<Self> {
        let mut archive = open_zip(blob).ok()?;
        let manifest = start_of(&mut archive, "META-INF/MANIFEST.MF", limits::SCRIPT_BYTES)
            .unwrap_or_default();
        let manifest = String::from_utf8_lossy(&manifest);
        let mut jar = Self::default();
        for (header, folder) in [("Main-Class", ""), ("Start-Class", SPRING_CLASSES)] {
            if let Some(class) = main_attribute(&manifest, header) {
                jar.main = jar.main.max(release_of(
                    &mut archive,
                    &format!("{folder}{}", class_file(&class)),
                ));
            }
        }
        for index in 0..archive.len() {
            let Some(name) = archive
                .name_for_index(index)
                .and_then(|name| name.ok())
                .map(|name| name.to_string())
            else {
                continue;
            };
            // `module-info` and what lies in META-INF are for later releases, and an earlier one never reads them.
            let is_loaded = name.ends_with(".class") && !name.contains('-');
            if is_loaded
                && !jar.packages.contains_key(package_of(&name))
                && let Some(release) = release_of(&mut archive, &name)
            {
                jar.packages.insert(package_of(&name).into(), release);
            }
        }
        Some(jar)
    }
}

/// The file of a class: `org/example/Main.class` for `org.example.Main`.
pub fn class_file(class: &str) -> String {
    format!("{}.class", class.replace('.', "/"))
}

/// The folder of a class file, which is empty for the unnamed package.
pub fn package_of(file: &str) -> &str {
    file.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn release_of(archive: &mut ZipArchive<impl Read + Seek>, member: &str) -> Option<ClassRelease> {
    ClassRelease::read(&start_of(archive, member, 8)?)
}

fn start_of(
    archive: &mut ZipArchive<impl Read + Seek>,
    member: &str,
    most: u64,
) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    archive
        .by_name(member)
        .ok()?
        .take(most)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(bytes)
}

/// Returns a value from a manifest's first section. A long one goes on in lines that begin with a space.
fn main_attribute(manifest: &str, name: &str) -> Option<String> {
    let unfolded = manifest.replace("\r\n", "\n").replace("\n ", "");
    let mut section = unfolded.lines().take_while(|line| !line.is_empty());
    section.find_map(|line| {
        Some(
            line.strip_prefix(name)?
                .strip_prefix(':')?
                .trim()
                .to_owned(),
        )
    })
}

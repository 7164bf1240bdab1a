//! Tells uv what the image has, by wheels that hold only metadata. No index need know a vendor's `0.5.0+rocm`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use pep508_rs::PackageName;
use pep508_rs::pep440_rs::Version;
use regex::Regex;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::selection::Selection;
use crate::common::error::{Result, ResultExt};
use crate::formats::pip::requirement::{is_met_by, parse_pep508, url_of};

const WHEEL: &str = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n";

static EXTRA: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"extra\s*==\s*['"]([\w.-]+)['"]"#).expect("valid"));

/// An installed package as the resolver is to see it.
pub struct Stub {
    pub name: String,
    pub version: Version,
    requires: Vec<String>,
    /// It requires a package that may change, so it must be part of the resolution even if nothing asks for it.
    pub is_affected: bool,
}

/// One for each package. `changeable` are the packages that need not stay as they are.
///
/// A requirement is kept only if the resolution could break it. What the vendor's image does not meet today is left
/// out, or uv would refuse the image, or add the very package that the vendor replaced with its own.
pub fn stubs(selection: &Selection, changeable: &BTreeSet<&str>) -> Vec<Stub> {
    let mut stubs = Vec::new();
    for (name, lines) in selection.requirements() {
        let (Ok(_), Some(version)) = (name.parse::<PackageName>(), selection.version_of(name))
        else {
            continue;
        };
        let mut stub = Stub {
            name: name.to_owned(),
            version,
            requires: Vec::new(),
            is_affected: false,
        };
        for line in lines {
            stub.consider(line, selection, changeable);
        }
        stubs.push(stub);
    }
    stubs
}

impl Stub {
    fn consider(&mut self, line: String, selection: &Selection, changeable: &BTreeSet<&str>) {
        let Ok(requirement) = parse_pep508(&line) else {
            return;
        };
        if url_of(&requirement).is_some() {
            return;
        }
        if !requirement.evaluate_markers(&selection.markers, &[]) {
            // It may belong to an extra that the user asks for.
            self.requires.push(line);
            return;
        }
        let name: &str = requirement.name.as_ref();
        let is_met = selection
            .version_of(name)
            .is_some_and(|version| is_met_by(&requirement, &version));
        if is_met && changeable.contains(name) {
            self.requires.push(line);
            self.is_affected = true;
        }
    }

    /// Returns the path of the wheel.
    pub fn write(&self, folder: &Path) -> Result<PathBuf> {
        let stem = format!("{}-{}", self.name.replace('-', "_"), self.version);
        let path = folder.join(format!("{stem}-py3-none-any.whl"));
        self.write_zip(&path, &stem)
            .with_context(|| format!("cannot write {} (see --tmpdir)", path.display()))?;
        Ok(path)
    }

    fn write_zip(&self, path: &Path, stem: &str) -> zip::result::ZipResult<()> {
        let mut writer = ZipWriter::new(File::create(path)?);
        let metadata = self.metadata();
        for (name, text) in [
            ("METADATA", metadata.as_str()),
            ("WHEEL", WHEEL),
            ("RECORD", ""),
        ] {
            writer.start_file(
                format!("{stem}.dist-info/{name}"),
                SimpleFileOptions::default(),
            )?;
            writer.write_all(text.as_bytes())?;
        }
        writer.finish()?;
        Ok(())
    }

    fn metadata(&self) -> String {
        let mut text = format!(
            "Metadata-Version: 2.1\nName: {}\nVersion: {}\n",
            self.name, self.version
        );
        let mut extras = BTreeSet::new();
        for line in &self.requires {
            text += &format!("Requires-Dist: {line}\n");
            extras.extend(EXTRA.captures_iter(line).map(|found| found[1].to_owned()));
        }
        for extra in extras {
            text += &format!("Provides-Extra: {extra}\n");
        }
        text
    }
}

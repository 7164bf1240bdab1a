//! pip's checking of the hashes in requirements and constraints.

use pep508_rs::VersionOrUrl;
use pep508_rs::pep440_rs::Operator;

use super::request::Wanted;
use crate::common::error::{Result, bail};
use crate::formats::oci::digest::Digest;
use crate::formats::pip::pylock::LockedFile;
use crate::formats::pip::requirement::url_of;

/// What one request says about the files of one package.
pub struct Hashes<'a> {
    name: &'a str,
    /// The lines that name the package and hold for this Python.
    lines: Vec<&'a Wanted>,
}

impl<'a> Hashes<'a> {
    pub fn of(name: &'a str, lines: impl IntoIterator<Item = &'a Wanted>) -> Self {
        Self {
            name,
            lines: lines
                .into_iter()
                .filter(|line| line.name() == name)
                .collect(),
        }
    }

    /// Refuses a package that is not pinned or has no hash, as `--require-hashes` does.
    pub fn ensure_given(&self) -> Result<()> {
        let (name, why) = (
            self.name,
            "hashes are required, by --require-hashes or by another line's --hash",
        );
        let has_hash = |line: &&Wanted| {
            !line.digests.is_empty()
                || url_of(&line.requirement).is_some_and(|url| url.contains("#sha256="))
        };
        if !self.lines.iter().any(|line| is_pinned(line)) {
            bail!("{why}, and {name} is not pinned with `==`");
        }
        if !self.lines.iter().any(has_hash) {
            bail!("{why}, and {name} has none");
        }
        Ok(())
    }

    /// Whether the hash that an index states for a file is allowed.
    pub fn list(&self, file: &LockedFile) -> bool {
        self.allow(|digest| file.hashes.get(digest.algorithm) == Some(&digest.hex))
    }

    /// Whether each line that lists hashes lists one that passes this test.
    pub fn allow(&self, matches: impl Fn(&Digest) -> bool) -> bool {
        self.lines
            .iter()
            .all(|line| line.digests.is_empty() || line.digests.iter().any(&matches))
    }
}

fn is_pinned(line: &Wanted) -> bool {
    match &line.requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(specifiers)) => specifiers
            .iter()
            .any(|one| matches!(one.operator(), Operator::Equal | Operator::ExactEqual)),
        Some(VersionOrUrl::Url(_)) => true,
        None => false,
    }
}

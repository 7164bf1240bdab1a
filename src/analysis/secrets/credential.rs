//! Files that hold credentials. Only the kind is kept, never the content.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};

use regex::bytes::Regex;
use serde::Deserialize;

use super::recognise::in_text;
use crate::common::table::table;
use crate::input::inspect::facts::Fact;
use crate::input::inspect::interest::{Interest, Keep, PassingFile};

/// A file that holds a credential, and where its layer put it.
#[derive(Debug)]
pub struct Credential {
    /// Such as "a private key".
    pub what: &'static str,
    pub path: PathBuf,
}

impl Fact for Credential {
    fn retained_bytes(&self) -> usize {
        self.path.as_os_str().len()
    }
}

pub const CREDENTIALS: Interest = Interest {
    wants: |file| kind_of(file).is_some(),
    keep: Keep::FromStart(read_credential),
};

#[derive(Deserialize)]
struct Table {
    kind: Vec<CredentialKind>,
    not_real: Vec<NotReal>,
    templates: Templates,
}

/// Files that show what to write, and source code that is named like a file of settings.
#[derive(Deserialize)]
struct Templates {
    endings: Vec<String>,
}

/// Where one kind of credential is kept, and what it looks like.
#[derive(Deserialize)]
struct CredentialKind {
    what: String,
    endings: Vec<String>,
    /// A file directly in one of these may have any name.
    #[serde(default)]
    folders: Vec<String>,
    /// A file whose name contains one of these counts too.
    #[serde(default)]
    name_parts: Vec<String>,
    /// A regex that shows that the file really holds one, rather than settings or a placeholder.
    /// Without it, the file is searched for secrets as Env is.
    content: Option<String>,
    /// A file counts only if its first block holds this. It spares reading the many files with a common ending.
    #[serde(default)]
    marker: String,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

/// Places where a key is a throwaway one.
#[derive(Deserialize)]
struct NotReal {
    parts: Vec<String>,
}

static TABLE: LazyLock<Table> = table!("credential_files.toml");

impl CredentialKind {
    fn matches_file(&self, file: &PassingFile) -> bool {
        let folder = &file.path[..file.path.len() - file.name.len()];
        let has_the_name = self
            .endings
            .iter()
            .any(|ending| file.path.ends_with(ending))
            || self.folders.iter().any(|known| folder.ends_with(known))
            || self.name_parts.iter().any(|part| file.name.contains(part));
        has_the_name && memchr::memmem::find(file.head, self.marker.as_bytes()).is_some()
    }

    fn matches_content(&self, bytes: &[u8]) -> bool {
        let Some(pattern) = &self.content else {
            let text = String::from_utf8_lossy(bytes);
            let mut settings = text.lines().map(|line| line.replace(" = ", "="));
            return settings.any(|line| !in_text(&line).is_empty());
        };
        let compile = || Regex::new(pattern).expect("the built-in patterns are valid");
        self.compiled.get_or_init(compile).is_match(bytes)
    }
}

fn read_credential(file: &PassingFile, bytes: &[u8]) -> Option<Arc<dyn Fact>> {
    let kind = kind_of(file)?;
    if !kind.matches_content(bytes) {
        return None;
    }
    Some(Arc::new(Credential {
        what: &kind.what,
        path: file.path.into(),
    }))
}

/// Returns the kind of credential that a file may hold, going by its path and first block.
/// Returns `None` for templates and test keys.
fn kind_of(file: &PassingFile) -> Option<&'static CredentialKind> {
    let kind = TABLE.kind.iter().find(|kind| kind.matches_file(file))?;
    let is_a_template = TABLE
        .templates
        .endings
        .iter()
        .any(|ending| file.name.ends_with(ending));
    if is_a_template || is_throwaway(file.path) {
        return None;
    }
    Some(kind)
}

/// Whether a key at this path is only for tests or examples.
pub fn is_throwaway(path: &str) -> bool {
    // A user may be called `test`.
    let path = without_home(path);
    let mut parts = TABLE.not_real.iter().flat_map(|group| &group.parts);
    parts.any(|part| path.contains(part))
}

/// Strips a user's home from a path: `/home/user/x` gives `/x`. Any other path stays as it is.
fn without_home(path: &str) -> &str {
    if let Some(rest) = path.strip_prefix("/home/")
        && let Some(end_of_user) = rest.find('/')
    {
        return &rest[end_of_user..];
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles_and_spares_an_empty_file() {
        for kind in &TABLE.kind {
            assert!(!kind.matches_content(b""), "{}", kind.what);
        }
    }
}

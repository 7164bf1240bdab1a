//! Files that hold credentials. Only the kind is kept, never the content.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};

use regex::bytes::Regex;
use serde::Deserialize;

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
}

/// Where one kind of credential is kept, and what it looks like.
#[derive(Deserialize)]
struct CredentialKind {
    what: String,
    endings: Vec<String>,
    /// A file directly in one of these may have any name.
    #[serde(default)]
    folders: Vec<String>,
    /// A regex that shows that the file really holds one, rather than settings or a placeholder.
    content: String,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

/// Places where a key is a throwaway one.
#[derive(Deserialize)]
struct NotReal {
    parts: Vec<String>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/credential_files.toml"))
        .expect("the built-in table is valid")
});

impl CredentialKind {
    fn matches_path(&self, file: &PassingFile) -> bool {
        let folder = &file.path[..file.path.len() - file.name.len()];
        self.endings
            .iter()
            .any(|ending| file.path.ends_with(ending))
            || self.folders.iter().any(|known| folder.ends_with(known))
    }

    fn matches_content(&self, bytes: &[u8]) -> bool {
        self.compiled
            .get_or_init(|| Regex::new(&self.content).expect("the built-in patterns are valid"))
            .is_match(bytes)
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

/// What a file may hold, going by its path alone.
fn kind_of(file: &PassingFile) -> Option<&'static CredentialKind> {
    let kind = TABLE.kind.iter().find(|kind| kind.matches_path(file))?;
    if is_throwaway(file.path) {
        return None;
    }
    Some(kind)
}

fn is_throwaway(path: &str) -> bool {
    // A user may be called `test`.
    let path = without_home(path);
    let mut parts = TABLE.not_real.iter().flat_map(|group| &group.parts);
    parts.any(|part| path.contains(part))
}

/// `/x` for `/home/user/x`. Any other path stays as it is.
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
            assert!(!kind.matches_content(b""), "{}", kind.content);
        }
    }
}

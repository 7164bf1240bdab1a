//! Which files describe a Python installation, and the lines of each that are worth keeping.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::formats::pip::record;
use crate::formats::wheel::header_lines;
use crate::input::inspect::facts::Excerpt;
use crate::input::inspect::interest::{Interest, Keep};

/// What kind of file describes an installation.
#[derive(Clone, Copy, PartialEq)]
pub enum MetadataFile {
    /// METADATA, PKG-INFO or WHEEL.
    Headers,
    Record,
    /// A file that is short and wanted in full.
    Lines,
    /// Source whose unindented statements are wanted.
    TopLevel,
}

const JAX_SOURCES: [&str; 2] = ["/jax/version.py", "/jaxlib/version.py"];

/// Replacing a package needs the whole list of its files, which would otherwise cost another pass over its layer.
pub const FILE_LISTS: Interest = Interest {
    wants: |file| {
        file.path.ends_with(".dist-info/RECORD")
            || file.path.ends_with(".egg-info/installed-files.txt")
    },
    keep: Keep::Stashed,
};

pub const PYTHON_METADATA: Interest = Interest {
    wants: |file| MetadataFile::of(file.path, file.name, file.head).is_some(),
    keep: Keep::FromWhole(|file, bytes| {
        let kind = MetadataFile::of(file.path, file.name, file.head)?;
        Some(Arc::new(Excerpt(
            kind.excerpt(&String::from_utf8_lossy(bytes)),
        )))
    }),
};

impl MetadataFile {
    pub fn of(path: &str, name: &str, head: &[u8]) -> Option<Self> {
        let folder = &path[..path.len() - name.len()];
        let in_metadata = folder.ends_with(".dist-info/") || folder.ends_with(".egg-info/");
        match name {
            "METADATA" | "PKG-INFO" | "WHEEL" if in_metadata => Some(Self::Headers),
            "RECORD" if in_metadata => Some(Self::Record),
            "direct_url.json" | "top_level.txt" if in_metadata => Some(Self::Lines),
            "pyvenv.cfg" => Some(Self::Lines),
            "version" if folder.ends_with("pyenv/") => Some(Self::Lines),
            "plugin_support.py" if folder.ends_with("/jaxlib/") => Some(Self::Lines),
            _ if name.ends_with(".egg-info") => Some(Self::Headers),
            // PyTorch checkpoints end in .pth too.
            _ if name.ends_with(".pth") || name.ends_with(".egg-link") => {
                (!head.contains(&0)).then_some(Self::Lines)
            }
            _ if name.starts_with("__editable__") && name.ends_with(".py") => Some(Self::TopLevel),
            _ => JAX_SOURCES
                .iter()
                .any(|end| path.ends_with(end))
                .then_some(Self::TopLevel),
        }
    }

    pub fn excerpt(self, text: &str) -> String {
        let lines: Vec<&str> = match self {
            Self::Lines => return text.to_owned(),
            Self::Headers => return header_lines(text),
            Self::TopLevel => text
                .lines()
                .filter(|line| line.starts_with(|c: char| c.is_alphabetic() || c == '_'))
                .collect(),
            Self::Record => return Vec::from_iter(record_excerpt(text)).join("\n"),
        };
        lines.join("\n")
    }
}

/// Libraries and the outermost `__init__.py` files in full, and of every other file only the top folder.
fn record_excerpt(text: &str) -> BTreeSet<String> {
    let paths: BTreeSet<String> = record::paths(text).into_iter().collect();
    let is_outermost_package = |folder: &str| {
        let mut above = folder.match_indices('/').map(|(slash, _)| &folder[..slash]);
        !above.any(|outer| paths.contains(format!("{outer}/__init__.py").as_str()))
    };
    let mut kept = BTreeSet::new();
    for path in &paths {
        kept.extend(path.split('/').next().map(String::from));
        if path.contains(".so")
            || path
                .strip_suffix("/__init__.py")
                .is_some_and(is_outermost_package)
        {
            kept.insert(path.clone());
        }
    }
    kept
}

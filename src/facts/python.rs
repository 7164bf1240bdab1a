//! Which files describe a Python installation, and the lines of each that are worth keeping.

use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// METADATA, PKG-INFO or WHEEL.
    Headers,
    Record,
    /// A file that is short and wanted in full.
    Lines,
    /// Source whose unindented statements are wanted.
    TopLevel,
}

const HEADERS: [&str; 4] = ["Name:", "Version:", "Requires-Dist:", "Tag:"];
const JAX_SOURCES: [&str; 4] =
    ["/jax/version.py", "/jaxlib/version.py", "/jax/lib/__init__.py", "/jax/_src/lib/__init__.py"];

impl Kind {
    pub fn of(path: &str, name: &str, head: &[u8]) -> Option<Self> {
        let folder = &path[..path.len() - name.len()];
        let in_metadata = folder.ends_with(".dist-info/") || folder.ends_with(".egg-info/");
        match name {
            "METADATA" | "PKG-INFO" | "WHEEL" if in_metadata => Some(Self::Headers),
            "RECORD" if in_metadata => Some(Self::Record),
            "direct_url.json" if in_metadata => Some(Self::Lines),
            "plugin_support.py" if folder.ends_with("/jaxlib/") => Some(Self::Lines),
            _ if name.ends_with(".egg-info") => Some(Self::Headers),
            // PyTorch checkpoints end in .pth too.
            _ if name.ends_with(".pth") || name.ends_with(".egg-link") => (!head.contains(&0)).then_some(Self::Lines),
            _ if name.starts_with("__editable__") && name.ends_with(".py") => Some(Self::TopLevel),
            _ => JAX_SOURCES.iter().any(|end| path.ends_with(end)).then_some(Self::TopLevel),
        }
    }

    pub fn excerpt(self, text: &str) -> String {
        let lines: Vec<&str> = match self {
            Self::Lines => return text.to_owned(),
            Self::Headers => {
                let headers = text.lines().take_while(|line| !line.is_empty());
                headers.filter(|line| HEADERS.iter().any(|name| line.starts_with(name))).collect()
            }
            Self::TopLevel => {
                text.lines().filter(|line| line.starts_with(|c: char| c.is_alphabetic() || c == '_')).collect()
            }
            // Libraries in full, and of every other file only the top folder.
            Self::Record => {
                let paths =
                    text.lines().filter_map(|line| line.rsplitn(3, ',').last()).map(|path| path.trim_matches('"'));
                let wanted =
                    paths.filter_map(|path| if path.contains(".so") { Some(path) } else { path.split('/').next() });
                wanted.collect::<BTreeSet<_>>().into_iter().collect()
            }
        };
        lines.join("\n")
    }
}

/// The values of one header in an excerpt of METADATA or WHEEL.
pub fn header_values<'a>(excerpt: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    excerpt.lines().filter_map(move |line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

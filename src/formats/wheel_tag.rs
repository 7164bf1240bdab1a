//! The tags that say which Python and which system a wheel is built for.

use std::fmt;

use super::libc::Flavour;
use crate::common::version::Version;

/// The manylinux tags from before PEP 600, with the minor version of glibc 2 that each stands for.
const LEGACY_MANYLINUX: [(&str, u32); 3] = [("1_", 5), ("2010_", 12), ("2014_", 17)];

/// What a wheel is built for, such as `cp311-abi3-manylinux2014_x86_64`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag {
    pub python: String,
    pub abi: String,
    pub platform: String,
}

/// The binary interface of CPython 3 that an extension module is built for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Abi {
    pub minor: u32,
    /// Under the stable ABI, `abi3`, later versions fit too.
    pub is_stable: bool,
    /// For a build without the GIL, as in `cp313t`.
    pub is_free_threaded: bool,
}

/// A `manylinux` or `musllinux` tag: the oldest C library that a wheel promises to work with.
#[derive(Clone, Debug, PartialEq)]
pub struct PlatformTag<'a> {
    pub text: &'a str,
    pub flavour: Flavour,
    pub version: Version,
    pub machine: &'a str,
}

impl Tag {
    /// Returns the minor version of the Python 3 that the tag names, or 0 for any.
    /// Returns `None` for Python 2 and for PyPy.
    pub fn python_minor(&self) -> Option<u32> {
        let digits = self
            .python
            .strip_prefix("py3")
            .or(self.python.strip_prefix("cp3"))?;
        if digits.is_empty() {
            return Some(0);
        }
        digits.parse().ok()
    }

    /// Returns the CPython ABI that the tag needs.
    /// Returns `None` for a wheel without extension modules, or one for a Python other than CPython 3.
    pub fn cpython_abi(&self) -> Option<Abi> {
        let Some(flags) = self.abi.strip_prefix("abi3") else {
            return Abi::of_version_and_flags(self.abi.strip_prefix("cp")?);
        };
        Some(Abi {
            minor: self.python_minor()?,
            is_stable: true,
            is_free_threaded: flags == "t",
        })
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{}-{}", self.python, self.abi, self.platform)
    }
}

/// Expands a compressed tag into the tags that it stands for, such as the two of `py2.py3-none-any`.
pub fn expand_tag(compressed: &str) -> Vec<Tag> {
    const MOST_TAGS: usize = 256;
    let tag_sets: Vec<&str> = compressed.split('-').collect();
    let [pythons, abis, platforms] = *tag_sets else {
        return Vec::new();
    };
    let mut tags = Vec::new();
    for python in pythons.split('.') {
        for abi in abis.split('.') {
            for platform in platforms.split('.') {
                if tags.len() == MOST_TAGS {
                    return tags;
                }
                tags.push(Tag {
                    python: python.into(),
                    abi: abi.into(),
                    platform: platform.into(),
                });
            }
        }
    }
    tags
}

impl Abi {
    /// Reads the ABI from a module's file name, such as `a.cpython-312-x86_64-linux-gnu.so`.
    pub fn of_module(file_name: &str) -> Option<Self> {
        let (_, suffix) = file_name.split_once(".cpython-")?;
        Self::of_version_and_flags(suffix.split(['-', '.']).next()?)
    }

    /// Reads a text such as `313t` or `37m`.
    fn of_version_and_flags(text: &str) -> Option<Self> {
        let digits = text.trim_end_matches(char::is_alphabetic);
        Some(Self {
            minor: digits.strip_prefix('3')?.parse().ok()?,
            is_stable: false,
            is_free_threaded: text[digits.len()..].contains('t'),
        })
    }

    /// Whether a module with this ABI loads in a Python whose own ABI is `python`.
    pub fn loads_in(self, python: Self) -> bool {
        let is_version_right =
            python.minor == self.minor || (self.is_stable && python.minor > self.minor);
        is_version_right && python.is_free_threaded == self.is_free_threaded
    }

    /// Returns `t` for a build without the GIL, and otherwise an empty string.
    pub fn threading_suffix(self) -> &'static str {
        if self.is_free_threaded { "t" } else { "" }
    }
}

impl<'a> PlatformTag<'a> {
    /// Parses a `manylinux` or `musllinux` tag. Returns `None` for `any` and plain `linux_*`, which promise nothing.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (flavour, rest) = match text.strip_prefix("manylinux") {
            Some(rest) => (Flavour::Glibc, rest),
            None => (Flavour::Musl, text.strip_prefix("musllinux")?),
        };
        for (name, minor) in LEGACY_MANYLINUX {
            if let Some(machine) = rest.strip_prefix(name) {
                return Some(Self {
                    text,
                    flavour,
                    version: Version::from_parts(&[2, minor]),
                    machine,
                });
            }
        }
        let mut parts = rest.strip_prefix('_')?.splitn(3, '_');
        let major = parts.next()?.parse().ok()?;
        let minor = parts.next()?.parse().ok()?;
        Some(Self {
            text,
            flavour,
            version: Version::from_parts(&[major, minor]),
            machine: parts.next()?,
        })
    }

    /// Returns the platform tag with the oldest C library, which is the one that the wheel must honour.
    pub fn lowest_of(tags: impl IntoIterator<Item = &'a Tag>) -> Option<Self> {
        tags.into_iter()
            .filter_map(|tag| Self::parse(&tag.platform))
            .min_by(|a, b| a.version.cmp(&b.version))
    }
}

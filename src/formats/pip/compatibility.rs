//! Which wheels a Python can install, and which of several it prefers.

use std::fmt;

use crate::formats::wheel::{Tag, WheelName};

/// The first manylinux tags, with the minor version of glibc 2 that each stands for.
const OLD_MANYLINUX: [(&str, u32); 3] = [
    ("manylinux1", 5),
    ("manylinux2010", 12),
    ("manylinux2014", 17),
];

/// A CPython on a Linux system: all that a wheel's tags are compared with.
#[derive(Clone)]
pub struct Interpreter {
    /// Major and minor.
    pub version: (u32, u32),
    pub is_free_threaded: bool,
    /// As `uname -m` prints it.
    pub machine: &'static str,
    pub libc: LibcVersion,
}

/// A C library, with its major and minor version.
#[derive(Clone, Copy)]
pub enum LibcVersion {
    Glibc(u32, u32),
    Musl(u32, u32),
    /// A static program, or one whose loader is missing.
    Unknown,
}

/// How well a tag fits. A greater one is preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fit {
    abi: AbiFit,
    python_minor: u32,
    platform: PlatformFit,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum AbiFit {
    None,
    Stable,
    Exact,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PlatformFit {
    Any,
    /// `linux_x86_64`, which promises nothing about the C library.
    Linux,
    Libc(u32, u32),
}

impl Interpreter {
    /// Nothing where no tag of that file name fits.
    pub fn fit(&self, file_name: &str) -> Option<Fit> {
        let tags = WheelName::parse(file_name)?.tags();
        tags.iter().filter_map(|tag| self.fit_of_tag(tag)).max()
    }

    fn fit_of_tag(&self, tag: &Tag) -> Option<Fit> {
        let (abi, python_minor) = self.python_fit(tag)?;
        Some(Fit {
            abi,
            python_minor,
            platform: self.platform_fit(&tag.platform)?,
        })
    }

    fn python_fit(&self, tag: &Tag) -> Option<(AbiFit, u32)> {
        let (major, own_minor) = self.version;
        let (implementation, digits) = tag.python.split_at_checked(2)?;
        let minor = match digits.strip_prefix(&major.to_string())? {
            "" => 0,
            minor => minor.parse().ok()?,
        };
        let abi = match (implementation, tag.abi.as_str()) {
            ("py", "none") if minor <= own_minor => AbiFit::None,
            ("cp", "none") if minor == own_minor => AbiFit::None,
            ("cp", "abi3") if minor <= own_minor && !self.is_free_threaded => AbiFit::Stable,
            ("cp", abi) if minor == own_minor && abi == self.abi() => AbiFit::Exact,
            _ => return None,
        };
        Some((abi, minor))
    }

    fn platform_fit(&self, platform: &str) -> Option<PlatformFit> {
        if platform == "any" {
            return Some(PlatformFit::Any);
        }
        let system = platform.strip_suffix(self.machine)?.strip_suffix('_')?;
        if system == "linux" {
            return Some(PlatformFit::Linux);
        }
        let (needed, own) = match self.libc {
            LibcVersion::Glibc(major, minor) => (glibc_of(system)?, (major, minor)),
            LibcVersion::Musl(major, minor) => {
                (version_after("musllinux_", system)?, (major, minor))
            }
            LibcVersion::Unknown => return None,
        };
        (needed <= own).then_some(PlatformFit::Libc(needed.0, needed.1))
    }

    fn abi(&self) -> String {
        let (major, minor) = self.version;
        let flags = if self.is_free_threaded {
            "t"
        } else if self.version < (3, 8) {
            "m"
        } else {
            ""
        };
        format!("cp{major}{minor}{flags}")
    }

    pub fn version_text(&self) -> String {
        let (major, minor) = self.version;
        format!("{major}.{minor}")
    }

    /// The tags to look for, in words.
    pub fn what_fits(&self) -> String {
        let (major, minor) = self.version;
        let machine = self.machine;
        let platform = match self.libc {
            LibcVersion::Glibc(major, minor) => {
                format!("manylinux_{major}_{minor}_{machine} (or an older manylinux)")
            }
            LibcVersion::Musl(major, minor) => {
                format!("musllinux_{major}_{minor}_{machine} (or an older musllinux)")
            }
            LibcVersion::Unknown => format!("linux_{machine}"),
        };
        format!(
            "cp{major}{minor}-{}-{platform}, or py{major}-none-any",
            self.abi()
        )
    }
}

fn glibc_of(system: &str) -> Option<(u32, u32)> {
    match OLD_MANYLINUX.iter().find(|(name, _)| *name == system) {
        Some(&(_, minor)) => Some((2, minor)),
        None => version_after("manylinux_", system),
    }
}

fn version_after(prefix: &str, system: &str) -> Option<(u32, u32)> {
    let (major, minor) = system.strip_prefix(prefix)?.split_once('_')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

impl fmt::Display for Interpreter {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "Python {} on {}",
            self.version_text(),
            self.machine
        )?;
        match self.libc {
            LibcVersion::Glibc(major, minor) => write!(formatter, " with glibc {major}.{minor}"),
            LibcVersion::Musl(major, minor) => write!(formatter, " with musl {major}.{minor}"),
            LibcVersion::Unknown => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_fit_and_rank_as_for_pip() {
        let python = Interpreter {
            version: (3, 11),
            is_free_threaded: false,
            machine: "x86_64",
            libc: LibcVersion::Glibc(2, 28),
        };
        let fit = |tag: &str| python.fit(&format!("a-1-{tag}.whl"));
        let from_worst_to_best = [
            "py2.py3-none-any",
            "py3-none-manylinux1_x86_64",
            "cp37-abi3-manylinux2014_x86_64",
            "cp311-cp311-linux_x86_64",
            "cp311-cp311-manylinux2014_x86_64",
            "cp311-cp311-manylinux_2_28_x86_64",
        ];
        let fits = from_worst_to_best.map(|tag| fit(tag).unwrap());
        assert!(fits.is_sorted_by(|a, b| a < b));
        for tag in [
            "py2-none-any",
            "py312-none-any",
            "cp312-abi3-manylinux1_x86_64",
            "cp310-cp310-manylinux1_x86_64",
            "cp311-cp311-manylinux_2_29_x86_64",
            "cp311-cp311-musllinux_1_1_x86_64",
            "cp311-cp311-manylinux2014_aarch64",
            "cp311-cp311-macosx_11_0_x86_64",
            "pp311-pypy311_pp73-manylinux1_x86_64",
        ] {
            assert!(fit(tag).is_none(), "{tag}");
        }
    }
}

//! Which wheels a Python can install, and which of several it prefers.

use std::fmt;

use crate::common::version::Version;
use crate::formats::libc::Flavour;
use crate::formats::wheel::WheelName;
use crate::formats::wheel_tag::{Abi, PlatformTag, Tag};

/// All that a wheel's tags are compared with: a CPython 3 on a Linux system.
#[derive(Clone)]
pub struct SupportedTags {
    pub abi: Abi,
    /// As `uname -m` prints it.
    pub machine: &'static str,
    /// `None` for a static program, or one whose loader is missing.
    pub libc: Option<(Flavour, Version)>,
}

/// How well a tag fits. A greater one is preferred.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fit {
    abi: AbiFit,
    python_minor: u32,
    platform: PlatformFit,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum AbiFit {
    None,
    Stable,
    Exact,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum PlatformFit {
    Any,
    /// `linux_x86_64`, which promises nothing about the C library.
    Linux,
    Libc(Version),
}

impl SupportedTags {
    /// How well the best tag in a wheel's file name fits. `None` where none does.
    pub fn fit(&self, file_name: &str) -> Option<Fit> {
        let tags = WheelName::parse(file_name)?.tags();
        tags.iter().filter_map(|tag| self.fit_of_tag(tag)).max()
    }

    fn fit_of_tag(&self, tag: &Tag) -> Option<Fit> {
        let python_minor = tag.python_minor()?;
        let is_cpythons = tag.python.starts_with("cp");
        let abi = match tag.cpython_abi() {
            Some(abi) if !abi.loads_in(self.abi) => return None,
            Some(abi) if abi.is_stable => AbiFit::Stable,
            Some(_) => AbiFit::Exact,
            None if tag.abi != "none" || python_minor > self.abi.minor => return None,
            None if is_cpythons && python_minor != self.abi.minor => return None,
            None => AbiFit::None,
        };
        Some(Fit {
            abi,
            python_minor,
            platform: self.platform_fit(&tag.platform)?,
        })
    }

    fn platform_fit(&self, platform: &str) -> Option<PlatformFit> {
        if platform == "any" {
            return Some(PlatformFit::Any);
        }
        if platform.strip_prefix("linux_") == Some(self.machine) {
            return Some(PlatformFit::Linux);
        }
        let tag = PlatformTag::parse(platform)?;
        let (flavour, version) = self.libc.as_ref()?;
        let fits =
            tag.machine == self.machine && tag.flavour == *flavour && tag.version <= *version;
        fits.then_some(PlatformFit::Libc(tag.version))
    }

    /// Says what the image has and which tags to look for, for a wheel that does not fit.
    pub fn mismatch(&self) -> String {
        let machine = self.machine;
        let platform = match &self.libc {
            Some((flavour, version)) => {
                let family = if *flavour == Flavour::Glibc {
                    "manylinux"
                } else {
                    "musllinux"
                };
                let (major, minor) = version.major_minor();
                format!("{family}_{major}_{minor}_{machine} (or an older {family})")
            }
            None => format!("linux_{machine}"),
        };
        let minor = self.abi.minor;
        let flags = if minor < 8 {
            "m"
        } else {
            self.abi.threading_suffix()
        };
        format!(
            "the image has {self}, which takes wheels tagged cp3{minor}-cp3{minor}{flags}-{platform}, or py3-none-any"
        )
    }
}

impl fmt::Display for SupportedTags {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { abi, machine, libc } = self;
        write!(
            formatter,
            "Python 3.{}{} on {machine}",
            abi.minor,
            abi.threading_suffix()
        )?;
        match libc {
            Some((flavour, version)) => write!(formatter, " with {} {version}", flavour.name()),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_fit_and_rank_as_for_pip() {
        let python = SupportedTags {
            abi: Abi {
                minor: 11,
                is_stable: false,
                is_free_threaded: false,
            },
            machine: "x86_64",
            libc: Some((Flavour::Glibc, Version::from_parts(&[2, 28]))),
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
            "cp311-cp311t-manylinux1_x86_64",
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

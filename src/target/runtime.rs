//! Runtime versions, and which of them a fault affects.

use std::fmt;

use crate::common::error::{Result, bail};
use crate::common::version::Version;

#[derive(Clone, Debug, PartialEq)]
pub struct Runtime {
    pub is_apptainer: bool,
    pub version: Option<Version>,
}

impl Runtime {
    /// Accepts `apptainer-1.3.6`, `singularity-ce`, and what `--version` prints.
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let (name, number) = lower.split_at(
            lower
                .find(|c: char| c.is_ascii_digit())
                .unwrap_or(lower.len()),
        );
        let version = Version::leading(number);
        let is_apptainer = match name
            .replace("version", "")
            .replace([' ', '-', '_', '='], "")
            .trim_end_matches('v')
        {
            "apptainer" => true,
            "singularity" | "singularityce" | "singularitypro" | "ce" => false,
            "" if version.is_some() => number.starts_with('1'),
            _ => bail!("`{text}` is not a runtime such as apptainer-1.3.6 or singularity-ce-3.9.5"),
        };
        Ok(Self {
            is_apptainer,
            version,
        })
    }

    pub fn command(&self) -> &'static str {
        if self.is_apptainer {
            "apptainer"
        } else {
            "singularity"
        }
    }

    pub fn reads_zstd_layers(&self) -> bool {
        Affects::NO_ZSTD_LAYERS.spares(Some(self))
    }

    pub fn reads_zstd_sif(&self) -> bool {
        Affects::NO_ZSTD_SIF.spares(Some(self))
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.command())?;
        match &self.version {
            Some(version) => write!(formatter, "-{version}"),
            None => Ok(()),
        }
    }
}

type Release = [u32; 3];

/// The first release with a behaviour, and the first without it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Releases(Release, Release);

const FIRST: Release = [0; 3];
const UNRELEASED: Release = [u32::MAX; 3];
const EVERY: Releases = Releases(FIRST, UNRELEASED);
const NONE: Releases = Releases(UNRELEASED, UNRELEASED);

/// The runtimes that have one behaviour. Apptainer and SingularityCE each changed it in a release of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affects {
    apptainer: Releases,
    singularity: Releases,
    pub description: &'static str,
}

impl Affects {
    pub const ALL: Self = Self {
        apptainer: EVERY,
        singularity: EVERY,
        description: "every Apptainer and SingularityCE",
    };
    pub const KEEPS_INVALID_NAMES: Self = Self {
        apptainer: Releases(FIRST, [1, 3, 5]),
        singularity: Releases(FIRST, [4, 3, 0]),
        description: "images built by Apptainer before 1.3.5 or SingularityCE before 4.3",
    };
    pub const ESCAPES_TWICE: Self = Self {
        apptainer: Releases(FIRST, [1, 5, 0]),
        singularity: Releases(FIRST, [4, 4, 0]),
        description: "images built by Apptainer before 1.5 or SingularityCE before 4.4",
    };
    pub const NO_ZSTD_LAYERS: Self = Self {
        apptainer: Releases(FIRST, [1, 4, 0]),
        singularity: Releases(FIRST, [4, 1, 0]),
        description: "Apptainer before 1.4, and SingularityCE before 4.1",
    };
    pub const NO_ZSTD_SIF: Self = Self {
        apptainer: Releases(FIRST, [1, 4, 0]),
        singularity: EVERY,
        description: "Apptainer before 1.4, and SingularityCE",
    };
    pub const BINDS_ROCM_LIBRARIES: Self = Self::NO_ZSTD_SIF;
    pub const STRICT_DOCKER_ARCHIVE: Self = Self {
        apptainer: Releases([1, 4, 0], UNRELEASED),
        singularity: Releases([4, 1, 0], UNRELEASED),
        description: "Apptainer from 1.4, and SingularityCE from 4.1",
    };
    pub const NO_NESTED_INDEX: Self = Self {
        apptainer: Releases([1, 4, 0], [1, 4, 1]),
        singularity: Releases([4, 1, 0], UNRELEASED),
        description: "Apptainer 1.4.0, and SingularityCE from 4.1",
    };
    /// Where a Docker archive has both, `index.json` counts and `manifest.json` does not.
    pub const PREFERS_INDEX: Self = Self {
        apptainer: Releases([1, 4, 1], UNRELEASED),
        singularity: NONE,
        description: "Apptainer from 1.4.1",
    };
    pub const HOST_LIBRARIES_FIRST: Self = Self {
        apptainer: Releases(FIRST, [1, 5, 0]),
        singularity: EVERY,
        description: "Apptainer before 1.5, and SingularityCE",
    };
    pub const IMAGE_LIBRARIES_FIRST: Self = Self {
        apptainer: Releases([1, 5, 0], UNRELEASED),
        singularity: NONE,
        description: "Apptainer from 1.5",
    };

    /// The runtime that built an image decided this, and no later one can undo it.
    pub fn is_decided_by_the_build(self) -> bool {
        self == Self::KEEPS_INVALID_NAMES || self == Self::ESCAPES_TWICE
    }

    /// Nothing where it is not known. `1.4` may be any 1.4.x, and a bare `singularity` even Apptainer's alias.
    fn includes(self, runtime: Option<&Runtime>) -> Option<bool> {
        let runtime = runtime?;
        let version = runtime.version.as_ref()?;
        let Releases(first, end) = if runtime.is_apptainer {
            self.apptainer
        } else {
            self.singularity
        };
        let lowest: Release = std::array::from_fn(|index| version.part(index));
        let highest: Release = std::array::from_fn(|index| {
            if index < version.parts() {
                version.part(index)
            } else {
                u32::MAX - 1
            }
        });
        if highest < first || lowest >= end {
            Some(false)
        } else {
            (lowest >= first && highest < end).then_some(true)
        }
    }

    /// True only where the runtime is known to be free of the behaviour.
    pub fn spares(self, runtime: Option<&Runtime>) -> bool {
        self.includes(runtime) == Some(false)
    }

    /// True only where the runtime is known to have it.
    pub fn hits(self, runtime: Option<&Runtime>) -> bool {
        self.includes(runtime) == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        let name = |text| Runtime::parse(text).unwrap().to_string();
        assert_eq!(name("apptainer version 1.3.6-1.el9"), "apptainer-1.3.6");
        assert_eq!(name("singularity-ce-3.9.5"), "singularity-3.9.5");
        assert_eq!(name("1.4"), "apptainer-1.4");
        assert!(Runtime::parse("podman-4").is_err());
    }

    #[test]
    fn an_unknown_version_is_never_spared() {
        let spared =
            |text| Affects::KEEPS_INVALID_NAMES.spares(Some(&Runtime::parse(text).unwrap()));
        assert_eq!(
            [
                "apptainer-1.3.5",
                "apptainer-1.3.4",
                "apptainer",
                "singularity-4.2",
                "singularity-4.3",
                "1.3"
            ]
            .map(spared),
            [true, false, false, false, true, false]
        );
    }
}

//! Runtime versions, and which of them a fault affects.

use std::fmt;

use crate::common::error::{Result, bail};
use crate::common::version::Version;

/// Apptainer or SingularityCE, as a cluster has it or as it built an image. Many faults depend on the release.
#[derive(Clone, Debug, PartialEq)]
pub struct Runtime {
    pub is_apptainer: bool,
    pub version: Option<Version>,
}

impl Runtime {
    /// Parses `apptainer-1.3.6`, `singularity-ce`, or what `--version` prints.
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let first_digit = lower.find(|c: char| c.is_ascii_digit());
        let (words, number) = lower.split_at(first_digit.unwrap_or(lower.len()));
        let version = Version::leading(number);
        let name = words
            .replace("version", "")
            .replace([' ', '-', '_', '='], "");
        let is_apptainer = match name.trim_end_matches('v') {
            "apptainer" => true,
            "singularity" | "singularityce" | "singularitypro" | "ce" => false,
            // A bare version tells them apart, since only Apptainer's begin with 1.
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

    /// Whether the runtime reads layers compressed with zstd. False if its version is unknown.
    pub fn reads_zstd_layers(&self) -> bool {
        Affects::NO_ZSTD_LAYERS.spares(Some(self))
    }

    /// Whether the runtime reads a SIF compressed with zstd. False if its version is unknown.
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

/// Major, minor and patch.
type Release = [u32; 3];

/// Later than every release.
const UNRELEASED: Release = [u32::MAX; 3];

/// The releases of one runtime that have a behaviour.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Releases {
    first: Release,
    /// The first release without it.
    end: Release,
}

impl Releases {
    const EVERY: Self = Self::before(UNRELEASED);
    const NONE: Self = Self::since(UNRELEASED);

    const fn before(end: Release) -> Self {
        Self { first: [0; 3], end }
    }

    const fn since(first: Release) -> Self {
        Self {
            first,
            end: UNRELEASED,
        }
    }

    /// Whether the range includes this version.
    /// Returns `None` if that depends on a part that the version leaves out: `1.4` may be any 1.4.x.
    fn include(self, version: &Version) -> Option<bool> {
        let lowest = complete_version(version, 0);
        // One less than the parts of `UNRELEASED`, which must stay later.
        let highest = complete_version(version, u32::MAX - 1);
        if highest < self.first || lowest >= self.end {
            Some(false)
        } else if lowest >= self.first && highest < self.end {
            Some(true)
        } else {
            None
        }
    }
}

/// Puts `filler` in each part that the version leaves out.
fn complete_version(version: &Version, filler: u32) -> Release {
    let mut release = [filler; 3];
    for (index, part) in release.iter_mut().enumerate().take(version.parts()) {
        *part = version.part(index);
    }
    release
}

/// The runtimes that have one behaviour. Apptainer and SingularityCE each changed it in a release of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affects {
    apptainer: Releases,
    singularity: Releases,
    pub description: &'static str,
}

impl Affects {
    pub const ALL: Self = Self {
        apptainer: Releases::EVERY,
        singularity: Releases::EVERY,
        description: "every Apptainer and SingularityCE",
    };
    pub const KEEPS_INVALID_NAMES: Self = Self {
        apptainer: Releases::before([1, 3, 5]),
        singularity: Releases::before([4, 3, 0]),
        description: "images built by Apptainer before 1.3.5 or SingularityCE before 4.3",
    };
    pub const ESCAPES_TWICE: Self = Self {
        apptainer: Releases::before([1, 5, 0]),
        singularity: Releases::before([4, 4, 0]),
        description: "images built by Apptainer before 1.5 or SingularityCE before 4.4",
    };
    pub const NO_ZSTD_LAYERS: Self = Self {
        apptainer: Releases::before([1, 4, 0]),
        singularity: Releases::before([4, 1, 0]),
        description: "Apptainer before 1.4, and SingularityCE before 4.1",
    };
    pub const NO_ZSTD_SIF: Self = Self {
        apptainer: Releases::before([1, 4, 0]),
        singularity: Releases::EVERY,
        description: "Apptainer before 1.4, and SingularityCE",
    };
    pub const BINDS_ROCM_LIBRARIES: Self = Self::NO_ZSTD_SIF;
    pub const STRICT_DOCKER_ARCHIVE: Self = Self {
        apptainer: Releases::since([1, 4, 0]),
        singularity: Releases::since([4, 1, 0]),
        description: "Apptainer from 1.4, and SingularityCE from 4.1",
    };
    pub const NO_NESTED_INDEX: Self = Self {
        apptainer: Releases {
            first: [1, 4, 0],
            end: [1, 4, 1],
        },
        singularity: Releases::since([4, 1, 0]),
        description: "Apptainer 1.4.0, and SingularityCE from 4.1",
    };
    /// Where a Docker archive has both, `index.json` counts and `manifest.json` does not.
    pub const PREFERS_INDEX: Self = Self {
        apptainer: Releases::since([1, 4, 1]),
        singularity: Releases::NONE,
        description: "Apptainer from 1.4.1",
    };
    pub const HOST_LIBRARIES_FIRST: Self = Self {
        apptainer: Releases::before([1, 5, 0]),
        singularity: Releases::EVERY,
        description: "Apptainer before 1.5, and SingularityCE",
    };
    pub const IMAGE_LIBRARIES_FIRST: Self = Self {
        apptainer: Releases::since([1, 5, 0]),
        singularity: Releases::NONE,
        description: "Apptainer from 1.5",
    };

    /// Whether the behaviour belongs to the runtime that built an image, so that no later runtime can undo it.
    pub fn is_decided_by_the_build(self) -> bool {
        self == Self::KEEPS_INVALID_NAMES || self == Self::ESCAPES_TWICE
    }

    /// Whether the runtime has the behaviour, or `None` if that is not known.
    /// A `singularity` without a version may even be Apptainer's alias.
    fn includes(self, runtime: Option<&Runtime>) -> Option<bool> {
        let runtime = runtime?;
        let releases = if runtime.is_apptainer {
            self.apptainer
        } else {
            self.singularity
        };
        releases.include(runtime.version.as_ref()?)
    }

    /// Whether the runtime is known not to have the behaviour.
    pub fn spares(self, runtime: Option<&Runtime>) -> bool {
        self.includes(runtime) == Some(false)
    }

    /// Whether the runtime is known to have the behaviour.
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
        assert!(spared("apptainer-1.3.5"));
        assert!(!spared("apptainer-1.3.4"));
        assert!(!spared("apptainer"));
        assert!(!spared("singularity-4.2"));
        assert!(spared("singularity-4.3"));
        assert!(!spared("1.3"));
    }
}

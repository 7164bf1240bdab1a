//! Runtime versions, and which of them a fault affects.

use std::fmt;

use crate::error::{Result, bail};
use crate::version::Version;

#[derive(Clone, Debug, PartialEq)]
pub struct Runtime {
    pub is_apptainer: bool,
    pub version: Option<Version>,
}

impl Runtime {
    /// Accepts `apptainer-1.3.6`, `singularity-ce`, and what `--version` prints.
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let (name, number) = lower.split_at(lower.find(|c: char| c.is_ascii_digit()).unwrap_or(lower.len()));
        let version = Version::leading(number);
        let is_apptainer = match name.replace("version", "").replace([' ', '-', '_', '='], "").trim_end_matches('v') {
            "apptainer" => true,
            "singularity" | "singularityce" | "singularitypro" | "ce" => false,
            "" if version.is_some() => number.starts_with('1'),
            _ => bail!("`{text}` is not a runtime such as apptainer-1.3.6 or singularity-ce-3.9.5"),
        };
        Ok(Self { is_apptainer, version })
    }

    pub fn command(&self) -> &'static str {
        if self.is_apptainer { "apptainer" } else { "singularity" }
    }

    /// Nothing where the version is not known: a bare `singularity` may even be Apptainer's alias.
    fn is_apptainer_since(&self, first: &[u32]) -> Option<bool> {
        let version = self.version.as_ref()?;
        Some(self.is_apptainer && *version >= Version::of(first))
    }

    pub fn reads_zstd(&self) -> bool {
        self.is_apptainer_since(&[1, 4]) == Some(true)
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.command())?;
        self.version.iter().try_for_each(|version| write!(formatter, "-{version}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Affects {
    All,
    BuiltBefore135,
    BuiltBefore15,
    Before14,
    Before15,
    Since14,
    Since15,
}

impl Affects {
    pub fn describe(self) -> &'static str {
        match self {
            Self::All => "every Apptainer and SingularityCE",
            Self::BuiltBefore135 => "images built by Apptainer before 1.3.5 or by SingularityCE",
            Self::BuiltBefore15 => "images built by Apptainer before 1.5 or by SingularityCE",
            Self::Before14 => "Apptainer before 1.4, and SingularityCE",
            Self::Before15 => "Apptainer before 1.5, and SingularityCE",
            Self::Since14 => "Apptainer 1.4 and later",
            Self::Since15 => "Apptainer 1.5 and later",
        }
    }

    /// True only where the runtime is known to be free of the fault.
    pub fn spares(self, runtime: Option<&Runtime>) -> bool {
        let since = |first: &[u32]| runtime?.is_apptainer_since(first);
        match self {
            Self::All => false,
            Self::BuiltBefore135 => since(&[1, 3, 5]) == Some(true),
            Self::BuiltBefore15 | Self::Before15 => since(&[1, 5]) == Some(true),
            Self::Before14 => since(&[1, 4]) == Some(true),
            Self::Since14 => since(&[1, 4]) == Some(false),
            Self::Since15 => since(&[1, 5]) == Some(false),
        }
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
        let spared = |text| Affects::BuiltBefore135.spares(Some(&Runtime::parse(text).unwrap()));
        assert_eq!(
            ["apptainer-1.3.5", "apptainer-1.3.4", "apptainer", "singularity-4.3"].map(spared),
            [true, false, false, false]
        );
    }
}

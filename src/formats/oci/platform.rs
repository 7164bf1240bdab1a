//! Operating system and processor, under the names that OCI, uname, ELF and SIF give them.

use std::fmt;

use serde::Deserialize;

use crate::common::error::{Result, bail};

/// One kind of processor, so that a config, a wheel, an ELF file and a SIF can be compared.
pub struct Architecture {
    /// As an image's config spells it.
    pub oci: &'static str,
    /// As `uname -m` and wheel tags spell it.
    pub machine: &'static str,
    /// The `e_machine` of an ELF header.
    pub elf_machine: u16,
    /// The two digits in a SIF's header.
    pub sif_code: &'static str,
}

static ARCHITECTURES: [Architecture; 8] = [
    Architecture {
        oci: "amd64",
        machine: "x86_64",
        elf_machine: 62,
        sif_code: "02",
    },
    Architecture {
        oci: "arm64",
        machine: "aarch64",
        elf_machine: 183,
        sif_code: "04",
    },
    Architecture {
        oci: "ppc64le",
        machine: "ppc64le",
        elf_machine: 21,
        sif_code: "06",
    },
    Architecture {
        oci: "ppc64",
        machine: "ppc64",
        elf_machine: 21,
        sif_code: "05",
    },
    Architecture {
        oci: "386",
        machine: "i686",
        elf_machine: 3,
        sif_code: "01",
    },
    Architecture {
        oci: "arm",
        machine: "armv7l",
        elf_machine: 40,
        sif_code: "03",
    },
    Architecture {
        oci: "s390x",
        machine: "s390x",
        elf_machine: 22,
        sif_code: "11",
    },
    Architecture {
        oci: "riscv64",
        machine: "riscv64",
        elf_machine: 243,
        sif_code: "12",
    },
];

impl Architecture {
    /// Looks up an architecture by OCI's name or uname's, ignoring case.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = name
            .to_lowercase()
            .replace('-', "_")
            .replace("i386", "i686");
        ARCHITECTURES
            .iter()
            .find(|known| known.oci == name || known.machine == name)
    }

    pub fn of_elf(machine: u16) -> Option<&'static Self> {
        ARCHITECTURES
            .iter()
            .find(|known| known.elf_machine == machine)
    }

    pub fn of_sif(arch: &[u8]) -> Option<&'static Self> {
        ARCHITECTURES
            .iter()
            .find(|known| arch.starts_with(known.sif_code.as_bytes()))
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.oci == self.machine {
            formatter.write_str(self.oci)
        } else {
            write!(formatter, "{} ({})", self.machine, self.oci)
        }
    }
}

impl fmt::Debug for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.oci)
    }
}

/// What an image is built for, or what a user asks for. A field that is not stated is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
    pub variant: String,
}

impl Platform {
    fn new(os: &str, architecture: &str, variant: &str) -> Self {
        Self {
            os: os.to_lowercase(),
            architecture: architecture.into(),
            variant: variant.into(),
        }
    }

    pub fn linux(architecture: &str) -> Self {
        Self::new("linux", architecture, "")
    }

    /// Parses `OS/ARCH`, `OS/ARCH/VARIANT`, or the name of a known architecture.
    pub fn parse(text: &str) -> Result<Self> {
        let parts: Vec<&str> = text.split('/').collect();
        let platform = match *parts {
            [architecture] if Architecture::named(architecture).is_some() => {
                Self::linux(architecture)
            }
            [os, architecture] => Self::new(os, architecture, ""),
            [os, architecture, variant] => Self::new(os, architecture, variant),
            _ => bail!("`{text}` is not a platform; write OS/ARCH, such as linux/amd64"),
        };
        Ok(platform.normalised())
    }

    /// Gives the architecture OCI's name, and drops a variant that is the default anyway.
    pub fn normalised(mut self) -> Self {
        if let Some(known) = Architecture::named(&self.architecture) {
            self.architecture = known.oci.into();
        }
        let is_default_variant = match self.architecture.as_str() {
            "arm64" => self.variant == "v8" || self.variant == "8",
            "amd64" => self.variant == "v1",
            _ => false,
        };
        if is_default_variant {
            self.variant.clear();
        }
        self
    }

    pub fn ensure_linux(&self) -> Result<()> {
        if !matches!(self.os.as_str(), "" | "linux") {
            bail!(
                "it is a {} image; Apptainer and Singularity run only Linux images",
                self.os
            );
        }
        Ok(())
    }

    /// Whether this platform matches the wanted one. An empty field on either side matches anything.
    pub fn suits(&self, wanted: &Self) -> bool {
        let agree = |a: &str, b: &str| a.is_empty() || b.is_empty() || a == b;
        agree(&self.os, &wanted.os)
            && agree(&self.architecture, &wanted.architecture)
            && agree(&self.variant, &wanted.variant)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let os = if self.os.is_empty() {
            "linux"
        } else {
            &self.os
        };
        let architecture = if self.architecture.is_empty() {
            "unknown"
        } else {
            &self.architecture
        };
        write!(formatter, "{os}/{architecture}")?;
        if !self.variant.is_empty() {
            write!(formatter, "/{}", self.variant)?;
        }
        Ok(())
    }
}

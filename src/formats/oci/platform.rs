//! Operating system and processor, under the names that OCI, uname, ELF and SIF give them.

use std::fmt;

use serde::Deserialize;

use crate::common::error::{Result, bail};

pub struct Architecture {
    pub oci: &'static str,
    /// As `uname -m` and wheel tags spell it.
    pub machine: &'static str,
    pub elf_machine: u16,
    pub sif_code: &'static str,
}

const fn architecture(
    oci: &'static str,
    machine: &'static str,
    elf_machine: u16,
    sif_code: &'static str,
) -> Architecture {
    Architecture {
        oci,
        machine,
        elf_machine,
        sif_code,
    }
}

pub static ARCHITECTURES: [Architecture; 8] = [
    architecture("amd64", "x86_64", 62, "02"),
    architecture("arm64", "aarch64", 183, "04"),
    architecture("ppc64le", "ppc64le", 21, "06"),
    architecture("ppc64", "ppc64", 21, "05"),
    architecture("386", "i686", 3, "01"),
    architecture("arm", "armv7l", 40, "03"),
    architecture("s390x", "s390x", 22, "11"),
    architecture("riscv64", "riscv64", 243, "12"),
];

impl Architecture {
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
    pub variant: String,
}

impl Platform {
    pub fn linux(architecture: &str) -> Self {
        Self {
            os: "linux".into(),
            architecture: architecture.into(),
            variant: String::new(),
        }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let (os, architecture, variant) = match *text.split('/').collect::<Vec<_>>() {
            [architecture] if Architecture::named(architecture).is_some() => {
                ("linux", architecture, "")
            }
            [os, architecture] => (os, architecture, ""),
            [os, architecture, variant] => (os, architecture, variant),
            _ => bail!("`{text}` is not a platform; write OS/ARCH, such as linux/amd64"),
        };
        Ok(Self {
            os: os.to_lowercase(),
            architecture: architecture.into(),
            variant: variant.into(),
        }
        .normalised())
    }

    pub fn normalised(mut self) -> Self {
        if let Some(known) = Architecture::named(&self.architecture) {
            self.architecture = known.oci.into();
        }
        if matches!(
            (&*self.architecture, &*self.variant),
            ("arm64", "v8" | "8") | ("amd64", "v1")
        ) {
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

    /// An empty field on either side matches anything.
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
        let slash = if self.variant.is_empty() { "" } else { "/" };
        write!(formatter, "{os}/{architecture}{slash}{}", self.variant)
    }
}

//! What is known about one cluster.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::cpu::Cpu;
use super::driver::Driver;
use super::gpu::Gpu;
use super::mpi::MpiFamily;
use super::page_size::PageSize;
use super::policy::Policy;
use super::runtime::Runtime;
use crate::common::error::{Result, bail};
use crate::common::version::Version;
use crate::formats::oci::platform::Architecture;

/// The cluster that an image is judged for. Every fact may be unknown. With no site given, all are.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub name: Option<String>,
    pub description: String,
    /// The built-in site that its profile extends.
    pub extends: Option<String>,
    pub architecture: Option<&'static Architecture>,
    /// One for each kind of compute node. Empty where they are unknown.
    pub cpus: Vec<Cpu>,
    pub kernel: Option<Version>,
    /// As the profile states it.
    pub stated_page_size: Option<PageSize>,
    /// As the kernel's name shows it.
    pub page_size_of_kernel: Option<PageSize>,
    pub glibc: Option<Version>,
    pub runtime: Option<Runtime>,
    /// An empty list means that it is known to have none.
    pub gpus: Option<Vec<Gpu>>,
    pub driver: Option<Driver>,
    pub mpi: Option<MpiFamily>,
    /// What `srun --mpi=list` prints. Empty where that is unknown.
    pub srun_mpi: Vec<String>,
    /// Host folders that are mounted over the image's.
    pub binds: Vec<String>,
    /// Whether users can build a definition file there.
    pub has_fakeroot: Option<bool>,
    /// How users build one there, where that is not with a range of subordinate ids.
    pub build: Option<BuildMethod>,
    pub advice: Advice,
    pub policy: Policy,
}

/// A way of building that limits what a definition file may do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BuildMethod {
    /// SingularityCE's proot, which refuses `%pre` and `%setup`.
    Proot,
    /// A user namespace with a single id, in which a base with any owner but root cannot be unpacked.
    OneId,
}

impl BuildMethod {
    pub fn parse(text: &str) -> Result<Self> {
        match [Self::Proot, Self::OneId]
            .into_iter()
            .find(|method| method.name() == text)
        {
            Some(method) => Ok(method),
            None => bail!("`{text}` is not a way to build: proot or one-id"),
        }
    }

    /// As a profile spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Proot => "proot",
            Self::OneId => "one-id",
        }
    }
}

/// What the site's own documentation says about running a container.
#[derive(Clone, Debug, Default)]
pub struct Advice {
    /// What the runtime is called there, such as `singularity`.
    pub command: Option<String>,
    /// The site runs GPU jobs without `--rocm` or `--nv`.
    pub omit_gpu_flag: bool,
    pub flags: Vec<String>,
    /// Commands to run first; `{image}` stands for the SIF.
    pub before: Vec<String>,
    /// Where the SIF is afterwards; `{image}` stands for its file name.
    pub image_path: Option<String>,
    pub notes: Vec<String>,
    /// The site refuses an image in which its scanner finds a critical vulnerability.
    pub scans_for_cves: bool,
    pub multi_node: MultiNode,
}

/// The site's recipe for a job on several nodes.
#[derive(Clone, Debug, Default)]
pub struct MultiNode {
    /// The commands that put the host's MPI in place of the image's. Empty where the site has no such recipe.
    pub host_mpi: Vec<String>,
    /// The folders that those commands bind.
    pub host_mpi_binds: Vec<String>,
    pub srun_flags: Vec<String>,
    /// How to get the plugin without which NCCL or RCCL cannot use the site's network.
    pub network_plugin: Option<String>,
    pub notes: Vec<String>,
}

impl Site {
    /// Takes the kernel's version, and perhaps its page size, from what `uname -r` prints.
    pub fn set_kernel(&mut self, release: &str) -> Result<()> {
        self.kernel = Some(parse_kernel(release)?);
        self.page_size_of_kernel = PageSize::of_kernel(release);
        Ok(())
    }

    pub fn page_size(&self) -> Option<PageSize> {
        self.stated_page_size.or(self.page_size_of_kernel)
    }

    /// Empty where the site has none, and where they are unknown.
    pub fn gpus(&self) -> &[Gpu] {
        self.gpus.as_deref().unwrap_or_default()
    }

    /// The facts that are known, by their keys in a profile.
    pub fn known_facts(&self) -> BTreeMap<String, String> {
        let gpus = match self.gpus.as_deref() {
            Some([]) => "none".into(),
            _ => joined(self.gpus()),
        };
        let facts = [
            (
                "architecture",
                joined(self.architecture.map(|known| known.oci)),
            ),
            ("cpu", joined(&self.cpus)),
            ("kernel", joined(&self.kernel)),
            ("page_size", joined(self.page_size())),
            ("glibc", joined(&self.glibc)),
            ("runtime", joined(&self.runtime)),
            ("gpus", gpus),
            ("driver", joined(&self.driver)),
            ("mpi", joined(self.mpi)),
            ("srun_mpi", joined(&self.srun_mpi)),
            ("binds", joined(&self.binds)),
            ("fakeroot", joined(self.has_fakeroot)),
            ("build", joined(self.build.map(BuildMethod::name))),
        ];
        let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
        known.map(|(key, value)| (key.to_owned(), value)).collect()
    }

    pub fn lacks_fakeroot(&self) -> bool {
        self.has_fakeroot == Some(false)
    }

    /// What to call the target in a message.
    pub fn title(&self) -> &str {
        self.name.as_deref().unwrap_or("the target")
    }
}

fn joined(values: impl IntoIterator<Item = impl Display>) -> String {
    let texts: Vec<String> = values.into_iter().map(|value| value.to_string()).collect();
    texts.join(", ")
}

/// Accepts 2.x, with any further parts.
pub fn parse_glibc(text: &str) -> Result<Version> {
    match Version::parse(text.trim()) {
        Some(version) if version.part(0) == 2 && version.parts() > 1 => Ok(version),
        _ => bail!("`{text}` is not a glibc version such as 2.28"),
    }
}

/// Accepts what `uname -r` prints. The distribution's suffix says nothing about system calls, and is dropped.
pub fn parse_kernel(text: &str) -> Result<Version> {
    match Version::leading(text.trim()) {
        Some(version) if version.part(0) >= 2 && version.parts() > 1 => Ok(version),
        _ => bail!("`{text}` is not a kernel version such as 4.18 or 5.14.0-570.el9.x86_64"),
    }
}

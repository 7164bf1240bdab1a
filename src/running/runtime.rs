//! The Apptainer or Singularity of this machine, and how it is asked to contain a program.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::analysis::context::Context;
use crate::analysis::fakeroot::glibc_that_fakeroot_needs;
use crate::analysis::image_libc::image_libc;
use crate::cluster::runtime::Runtime;
use crate::common::child;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::version::Version;
use crate::formats::libc::Flavour;
use crate::formats::oci::platform::Architecture;
use crate::image::Image;

pub const HOW_TO_GET_ONE: &str = "load your cluster's module for it, or install it without root with `conda install -c conda-forge apptainer`";
/// The variables that a runtime itself needs. A contained program gets none of them.
const OWN_VARIABLES: [&str; 3] = ["PATH", "HOME", "LD_LIBRARY_PATH"];

/// The first SingularityCE that builds with proot.
const FIRST_WITH_PROOT: [u32; 2] = [3, 11];

/// The `apptainer` or `singularity` on PATH.
#[derive(Clone)]
pub struct HostRuntime {
    program: PathBuf,
    pub release: Runtime,
    environment: BTreeMap<String, String>,
}

/// Whether a container may use this machine's network.
#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    None,
    Host,
}

/// The user ids that a build can give to files.
#[derive(Clone, Copy, PartialEq)]
pub enum Ids {
    /// Any, since the user is root.
    Root,
    /// Those that `/etc/subuid` gives the user.
    Subordinate,
    /// Only the user's own.
    One,
}

impl HostRuntime {
    /// Whether this machine's `fakeroot` program can start in the image. It needs a glibc about as new as its own.
    pub fn has_fakeroot_command_for(&self, context: &Context) -> bool {
        let glibc = image_libc(context).filter(|libc| libc.flavour == Flavour::Glibc);
        let Some(of_image) = glibc.and_then(|libc| libc.glibc_version()) else {
            return false;
        };
        glibc_that_fakeroot_needs(self.host_glibc().as_ref())
            .is_none_or(|needed| *of_image >= needed)
    }

    /// Looks for one on the PATH of these variables, and asks it for its version.
    pub fn find(environment: &BTreeMap<String, String>) -> Result<Self> {
        let Some(program) = ["apptainer", "singularity"]
            .iter()
            .find_map(|name| child::find_program(name, environment))
        else {
            bail!("neither apptainer nor singularity is on PATH")
        };
        let output = child::output(
            Command::new(&program)
                .arg("--version")
                .env_clear()
                .envs(environment),
        );
        let output = output.with_context(|| format!("cannot run {}", program.display()))?;
        let release = Runtime::parse(&String::from_utf8_lossy(&output.stdout))
            .with_context(|| program.display())?;
        Ok(Self {
            program,
            release,
            environment: environment.clone(),
        })
    }

    /// A command that starts it with all the user's variables, and with its temporary files in this folder.
    pub fn command(&self, tmpdir: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command
            .env_clear()
            .envs(&self.environment)
            .env("APPTAINER_TMPDIR", tmpdir)
            .env("SINGULARITY_TMPDIR", tmpdir);
        command
    }

    /// The start of an `exec` that has no variable, no home and no folder of this machine. The image comes next.
    pub fn contained(&self, network: Network) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().envs(
            self.environment
                .iter()
                .filter(|(name, _)| OWN_VARIABLES.contains(&name.as_str())),
        );
        command.current_dir("/").args([
            "--silent",
            "exec",
            "--containall",
            "--no-mount",
            "hostfs,cwd",
            "--pwd",
            "/tmp",
        ]);
        if is_root() {
            command.arg("--no-privs");
        } else if !self.has_setuid_starter() {
            command.arg("--userns");
        }
        if network == Network::None {
            command.args(["--net", "--network", "none"]);
        }
        command
    }

    /// Whether it is installed to start containers as root, and so needs no user namespace.
    fn has_setuid_starter(&self) -> bool {
        let real = self.program.canonicalize().unwrap_or_default();
        let prefix = real.ancestors().nth(2).unwrap_or(&real);
        let starters = [
            "libexec/apptainer",
            "libexec/singularity",
            "lib/x86_64-linux-gnu/singularity",
        ]
        .map(|folder| prefix.join(folder).join("bin/starter-suid"));
        starters.iter().any(|starter| {
            starter
                .metadata()
                .is_ok_and(|file| file.uid() == 0 && file.mode() & 0o4000 != 0)
        })
    }

    pub fn ids(&self) -> Ids {
        if is_root() {
            return Ids::Root;
        }
        let id = rustix::process::getuid().as_raw().to_string();
        let name = self.answer_of("id", "-un");
        let ranges = fs::read_to_string("/etc/subuid").unwrap_or_default();
        let mut owners = ranges.lines().filter_map(|line| line.split(':').next());
        if owners.any(|owner| owner == id || Some(owner) == name.as_deref()) {
            Ids::Subordinate
        } else {
            Ids::One
        }
    }

    /// Whether it builds a definition file for a user who has no subordinate ids.
    pub fn builds_with_one_id(&self) -> bool {
        let first = Version::from_parts(&FIRST_WITH_PROOT);
        let knows_proot = self
            .release
            .version
            .as_ref()
            .is_none_or(|version| *version >= first);
        self.release.is_apptainer
            || (knows_proot && child::find_program("proot", &self.environment).is_some())
    }

    /// The version of this machine's glibc.
    pub fn host_glibc(&self) -> Option<Version> {
        Version::parse(
            self.answer_of("getconf", "GNU_LIBC_VERSION")?
                .strip_prefix("glibc ")?,
        )
    }

    /// What a program of this machine prints for one argument, trimmed.
    fn answer_of(&self, program: &str, argument: &str) -> Option<String> {
        let mut command = Command::new(program);
        command.arg(argument).env_clear().envs(&self.environment);
        let output = child::output(&mut command)
            .ok()
            .filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Fails unless this machine's processor runs the image's programs.
pub fn ensure_same_processor(image: &Image) -> Result<()> {
    let own = Architecture::named(&rustix::system::uname().machine().to_string_lossy());
    match (image.architecture(), own) {
        (Some(of_image), Some(own)) if of_image.oci != own.oci => {
            bail!("the image is for {of_image}, and this machine is {own}")
        }
        _ => Ok(()),
    }
}

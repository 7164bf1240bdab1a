//! Real environments on Debian 12, as sandboxes that a runtime can start. Each is built once and kept.

use std::path::{Path, PathBuf};

use super::conda_history;
use super::images::sha256;
use super::peers::{NEW, Runtime, cached, peer};
use super::workspace::{Finished, Workspace};

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// How to make one environment.
#[derive(Clone, Debug)]
pub enum Recipe {
    /// A venv, with these arguments for `uv pip install`. Those after a `|` are installed later, alone.
    Venv(String),
    /// A Python of this version, with these arguments for `uv pip install`. It has no venv, as in Python's own images.
    Pip { python: String, arguments: String },
    /// A conda environment with these specs.
    Conda(String),
    /// The same, solved among the packages that had been built by a date.
    CondaAsOf { date: String, specs: String },
    /// Debian packages, with what they depend on.
    Apt(String),
    /// The files of one Debian package, copied onto a system that has only the other packages.
    Copied { package: String, onto: String },
}

impl Recipe {
    /// Returns a name that no other recipe has.
    pub fn name(&self) -> String {
        let digest = sha256(format!("{self:?}").as_bytes());
        format!("environment-{}", &digest[..12])
    }

    /// Deletes the sandbox, if it is there. The installers' caches stay, so it is quickly built again.
    pub fn remove(&self) {
        let command = format!("rm -rf {}", peer(&self.name()).display());
        Workspace::new().shell(&command).exits(0);
    }

    /// Returns the sandbox, or what the installer said as it refused.
    pub fn sandbox(&self) -> Result<PathBuf, String> {
        let folder = cached(&self.name(), |folder| {
            let root = folder.join("root");
            let script = format!(
                "set -e; umask 022; mkdir {}; {}",
                folder.display(),
                self.script(&root)
            );
            let built = Workspace::new().shell(&script);
            if built.status == Some(0) {
                make_startable(&root, self.search_path());
            } else {
                std::fs::write(folder.join("refusal"), built.stderr).unwrap();
            }
        });
        match std::fs::read_to_string(folder.join("refusal")) {
            Ok(refusal) => Err(refusal),
            Err(_) => Ok(folder.join("root")),
        }
    }

    fn search_path(&self) -> String {
        match self {
            Self::Venv(_) => format!("/opt/venv/bin:{SYSTEM_PATH}"),
            Self::Pip { .. } => format!("/opt/python/bin:{SYSTEM_PATH}"),
            Self::Conda(_) | Self::CondaAsOf { .. } => format!("/opt/conda/bin:{SYSTEM_PATH}"),
            Self::Apt(_) | Self::Copied { .. } => SYSTEM_PATH.into(),
        }
    }

    /// Returns the shell commands that build the environment in `root`.
    fn script(&self, root: &Path) -> String {
        let root = root.display().to_string();
        let link_to = |tree: PathBuf| format!("cp -al {} {root}", tree.display());
        match self {
            Self::Venv(steps) => {
                format!("{}; {}", link_to(debian_tree()), venv_script(&root, steps))
            }
            Self::Pip { python, arguments } => format!(
                "{}; {} pip install --link-mode hardlink --python {root}/opt/python/bin/python {arguments}; {}",
                link_to(python_tree(python)),
                uv(),
                relocate_scripts(&root, "/opt/python")
            ),
            Self::Conda(specs) => format!(
                "{}; {}",
                link_to(debian_tree()),
                conda_script(&root, "/opt/conda", specs)
            ),
            Self::CondaAsOf { date, specs } => match conda_history::solve(date, specs) {
                Ok(pins) => format!(
                    "export MAMBA_PINNED_PACKAGES='{}'; {}",
                    pins.join(","),
                    Self::Conda(format!("--no-pyc {specs}")).script(Path::new(&root))
                ),
                Err(refusal) => format!("cat >&2 <<'END'\n{refusal}\nEND\nexit 1"),
            },
            Self::Apt(packages) => format!(
                "mmdebstrap --quiet --variant=minbase --include=python3,{packages} bookworm {root} $(cat {})",
                peer("debian-mirror").display()
            ),
            Self::Copied { package, onto } => {
                let base = if onto.is_empty() {
                    debian_tree()
                } else {
                    Self::Apt(onto.clone()).sandbox().unwrap()
                };
                format!(
                    "{}; rm -rf {root}/.singularity.d; apt-get download -qq {package}; \
                     dpkg-deb --fsys-tarfile *.deb | tar -x --keep-directory-symlink -C {root}",
                    link_to(base)
                )
            }
        }
    }
}

/// Returns Debian 12 with Python, unpacked.
fn debian_tree() -> PathBuf {
    cached("debian12", |tree| {
        let unpack = format!(
            "mkdir {0}; tar -C {0} -xf {1}",
            tree.display(),
            peer("debian12.tar").display()
        );
        Workspace::new().shell(&unpack).exits(0);
    })
}

/// Returns Debian with conda-forge's build of a Python in /opt/python, without conda's other programs or any package.
fn python_tree(version: &str) -> PathBuf {
    cached(&format!("debian12-python{version}"), |tree| {
        let root = tree.display().to_string();
        let script = format!(
            "umask 022; cp -al {} {root}; {}; cd {root}/opt/python; \
             rm -rf conda-meta lib/python{version}/site-packages/*; find bin ! -type d ! -name 'python*' -delete",
            debian_tree().display(),
            conda_script(&root, "/opt/python", &format!("--no-pyc python={version}"))
        );
        Workspace::new().shell(&script).exits(0);
    })
}

fn conda_script(root: &str, prefix: &str, specs: &str) -> String {
    format!(
        "micromamba create -qy -p {root}{prefix} --relocate-prefix {prefix} -c conda-forge {specs}"
    )
}

/// Returns the start of a command line for uv.
fn uv() -> String {
    format!(
        "{} -q --cache-dir {}",
        peer("tools/bin/uv").display(),
        peer("uv-cache").display()
    )
}

/// Returns a command that makes the scripts of a prefix name it as the container sees it.
fn relocate_scripts(root: &str, prefix: &str) -> String {
    format!("grep -rlIF {root} {root}{prefix}/bin | xargs -r sed -i 's|{root}||g'")
}

/// Returns the shell commands that make a venv and install each step in it.
fn venv_script(root: &str, steps: &str) -> String {
    let uv = uv();
    let mut script = format!("{uv} venv --python /usr/bin/python3 {root}/opt/venv");
    for (number, step) in steps.split('|').enumerate() {
        let alone = if number > 0 { "--no-deps" } else { "" };
        script += &format!(
            "; {uv} pip install --link-mode hardlink --python {root}/opt/venv/bin/python {alone} {step}"
        );
    }
    format!("{script}; {}", relocate_scripts(root, "/opt/venv"))
}

/// Gives a tree the scripts that make it a sandbox, and lets an ordinary user read all of it.
fn make_startable(root: &Path, search_path: String) {
    let folder = root.join(".singularity.d");
    let script = format!(
        "set -e; umask 022; mkdir -p {0}/env; cd {0}; \
         printf '#!/bin/sh\\nexport PATH=\"{search_path}\"\\n' >env/10-docker2singularity.sh; \
         printf '#!/bin/sh\\nexec bash \"$@\"\\n' >runscript; chmod 755 env/* runscript; chmod -R a+rX ..",
        folder.display()
    );
    Workspace::new().shell(&script).exits(0);
}

/// Copies a sandbox for `fix`. Sandboxes share files by hard links, so building one changes the times of the others.
pub fn private_copy(sandbox: &Path, work: &Workspace) -> PathBuf {
    work.shell(&format!("cp -a {} root", sandbox.display()))
        .exits(0);
    work.path("root")
}

/// Runs a shell command under Apptainer, as an ordinary user with an empty home.
pub fn run_in(sandbox: &Path, command: &str) -> Finished {
    let work = Workspace::new();
    work.shell("mkdir -m 777 home").exits(0);
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    // Sandboxes share no bytecode: Python takes two versions of a file for one if their size and mtime agree.
    let action = format!("exec --home {}", work.path("home").display());
    runtime.start(
        &action,
        sandbox.to_str().unwrap(),
        &["timeout", "1800", "sh", "-c", command],
    )
}

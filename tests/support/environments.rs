//! Real environments on Debian 12, as sandboxes that a runtime can start. Each is built once and kept.

use std::path::{Path, PathBuf};

use super::images::sha256;
use super::peers::{NEW, Runtime, cached, peer};
use super::workspace::{Finished, Workspace};

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// How to make one environment.
#[derive(Clone, Debug)]
pub enum Recipe {
    /// A venv, with these arguments for `uv pip install`. Those after a `|` are installed later, alone.
    Venv(String),
    Conda(String),
    /// Debian packages, with what they depend on.
    Apt(String),
    /// The files of one Debian package, copied onto a system that has only the other packages.
    Copied {
        package: String,
        onto: String,
    },
}

impl Recipe {
    /// The sandbox, or what the installer said.
    pub fn sandbox(&self) -> Result<PathBuf, String> {
        let name = format!(
            "environment-{}",
            &sha256(format!("{self:?}").as_bytes())[..12]
        );
        let folder = cached(&name, |folder| {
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
            Self::Conda(_) => format!("/opt/conda/bin:{SYSTEM_PATH}"),
            Self::Apt(_) | Self::Copied { .. } => SYSTEM_PATH.into(),
        }
    }

    fn script(&self, root: &Path) -> String {
        let root = root.display();
        let link_to = |tree: PathBuf| format!("cp -al {} {root}", tree.display());
        match self {
            Self::Venv(steps) => format!(
                "{}; {}",
                link_to(debian_tree()),
                venv_script(&root.to_string(), steps)
            ),
            Self::Conda(specs) => format!(
                "{}; micromamba create -qy -p {root}/opt/conda --relocate-prefix /opt/conda -c conda-forge {specs}",
                link_to(debian_tree())
            ),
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

fn venv_script(root: &str, steps: &str) -> String {
    let uv = format!(
        "{} -q --cache-dir {}",
        peer("tools/bin/uv").display(),
        peer("uv-cache").display()
    );
    let mut script = format!("{uv} venv --python /usr/bin/python3 {root}/opt/venv");
    for (number, step) in steps.split('|').enumerate() {
        let alone = if number > 0 { "--no-deps" } else { "" };
        script += &format!(
            "; {uv} pip install --link-mode hardlink --python {root}/opt/venv/bin/python {alone} {step}"
        );
    }
    // The scripts name the venv as it lies on this machine.
    script + &format!("; grep -rlIF {root} {root}/opt/venv/bin | xargs -r sed -i 's|{root}||g'")
}

fn make_startable(root: &Path, search_path: String) {
    let folder = root.join(".singularity.d");
    let script = format!(
        "set -e; umask 022; mkdir -p {0}/env; cd {0}; \
         printf '#!/bin/sh\\nexport PATH=\"{search_path}\"\\n' >env/10-docker2singularity.sh; \
         printf '#!/bin/sh\\nexec bash \"$@\"\\n' >runscript; chmod 755 env/* runscript",
        folder.display()
    );
    Workspace::new().shell(&script).exits(0);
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
        &["timeout", "600", "sh", "-c", command],
    )
}

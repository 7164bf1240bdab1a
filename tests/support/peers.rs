//! The real programs and wheels that `.ci/install` provides. A missing one is a failure.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::images::{Image, Tar, sha256};
use super::workspace::{Finished, Workspace, finish};

pub const NEW: &str = "apptainer-1.4.5";
pub const OLD: &str = "apptainer-1.1.3";
pub const CE: &str = "singularity-3.9.5";
pub const RUNTIMES: [&str; 4] = [NEW, "apptainer-1.3.6", OLD, CE];
pub const USER: &str = "sifready-test";
/// Unlike `USER`, it has no subordinate ids.
pub const USER_WITH_ONE_ID: &str = "sifready-one-id";
pub const DIST_PACKAGES: &str = "usr/local/lib/python3.11/dist-packages";
pub const JAX: &str =
    "jax==0.4.30 jaxlib==0.4.30 numpy==1.26.4 scipy==1.13.1 ml_dtypes==0.4.0 opt_einsum==3.3.0";

pub fn peer(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("SIFREADY_PEERS").unwrap_or("/var/tmp/sifready-peers".into()))
        .join(name)
}

/// Built once and kept. `build` makes the path that it is given.
pub fn cached(name: &str, build: impl FnOnce(&Path)) -> PathBuf {
    static LOCKS: Mutex<BTreeMap<String, &Mutex<()>>> = Mutex::new(BTreeMap::new());
    let lock = *LOCKS
        .lock()
        .unwrap()
        .entry(name.into())
        .or_insert_with(|| Box::leak(Box::default()));
    let (_held, path, partial) = (lock.lock(), peer(name), peer(&format!("partial-{name}")));
    if !path.exists() {
        Workspace::new()
            .shell(&format!("rm -rf {}", partial.display()))
            .exits(0);
        build(&partial);
        std::fs::rename(partial, &path).unwrap();
    }
    path
}

/// A folder of real wheels. `platforms` are separated by spaces.
pub fn wheels(requirements: &str, python: &str, platforms: &str) -> PathBuf {
    cached(
        &format!(
            "wheels-{}",
            &sha256(format!("{requirements} {python} {platforms}").as_bytes())[..12]
        ),
        |folder| {
            let platforms: String = platforms
                .split(' ')
                .map(|platform| format!(" --platform {platform}"))
                .collect();
            let target = format!("--only-binary=:all: --python-version {python}{platforms}");
            Workspace::new()
                .shell(&format!(
                    "python3 -m pip download -q --no-deps {target} -d {} {requirements}",
                    folder.display()
                ))
                .exits(0);
        },
    )
}

/// A tar of those wheels, unpacked into `site`.
pub fn wheel_layer(requirements: &str, site: &str) -> PathBuf {
    let folder = wheels(
        requirements,
        "3.11",
        "manylinux1_x86_64 manylinux2014_x86_64 manylinux_2_27_x86_64 manylinux_2_28_x86_64",
    );
    cached(
        &format!(
            "layer-{}.tar",
            &sha256(format!("{requirements} {site}").as_bytes())[..12]
        ),
        |tar| {
            let unpack = format!(
                "for wheel in {}/*.whl; do python3 -m zipfile -e $wheel root/{site}; done",
                folder.display()
            );
            Workspace::new()
                .shell(&format!(
                    "{unpack}; tar -C root --sort=name -cf {} $(ls root)",
                    tar.display()
                ))
                .exits(0);
        },
    )
}

/// Debian 12 with Python 3.11, and these layers on top.
pub fn debian(layers: &[PathBuf]) -> Image {
    let layers = [peer("debian12.tar")]
        .iter()
        .chain(layers)
        .map(|path| std::fs::read(path).unwrap())
        .collect();
    Image {
        layers,
        ..Image::new(
            &[],
            json!({"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Cmd": ["python3"]}),
        )
    }
}

/// The founding case at full size: a working JAX behind a broken Env, as an OCI layout with gzip layers.
pub fn jax_image() -> PathBuf {
    cached("jax.oci", |layout| {
        let app = Tar::new()
            .file(
                "app/main.py",
                "import os, jax.numpy as j\nprint('sum', j.arange(10).sum(), os.environ['JAX_PLATFORMS'])\n",
            )
            .file("usr/share/doc/.wh..wh..opq", "");
        let env = [
            "XLA_CLONE_DIR:/workspace/jax-xla-repo",
            "XLA_CLONE_DIR=/workspace/jax-xla-repo",
            "JAX_PLATFORMS=cpu",
        ];
        let image = debian(&[wheel_layer(JAX, DIST_PACKAGES)])
            .with_layer(app)
            .with_env(&env)
            .with("Cmd", json!(["python3", "/app/main.py"]));
        let copy = format!(
            "skopeo copy -q docker-archive:in.tar oci:{0}:latest; chmod -R a+rX {0}",
            layout.display()
        );
        Workspace::new()
            .write("in.tar", image.docker_archive())
            .shell(&copy)
            .exits(0);
    })
}

/// An image whose shell really runs.
pub fn busybox() -> Image {
    let folders = ["bin", "etc", "home", "opt", "root", "usr", "var"]
        .iter()
        .fold(Tar::new(), |files, name| files.folder(name))
        .folder("tmp")
        .mode(0o1777);
    let files = folders
        .program("bin/busybox", std::fs::read("/bin/busybox").unwrap())
        .file("etc/passwd", "root:x:0:0::/root:/bin/sh\n")
        .file("etc/group", "root:x:0:\n");
    let files = ["sh", "env", "cat", "echo", "true", "ls", "printf", "sleep"]
        .iter()
        .fold(files, |files, name| {
            files.symlink(&format!("bin/{name}"), "busybox")
        });
    Image::new(
        &[files],
        json!({"Env": ["PATH=/opt/app/bin:/bin", "BEFORE=1"], "Cmd": ["true"]}),
    )
}

/// A command that an ordinary user runs, with uv and Apptainer on PATH. `home` is made for that user.
pub fn ordinary_users_command(program: &Path, home: &Path) -> Command {
    Workspace::new()
        .shell(&format!("install -d -o {USER} {}", home.display()))
        .exits(0);
    let (uv, apptainer) = (peer("tools/bin"), peer(NEW).join("bin"));
    let mut command = Command::new("/usr/sbin/runuser");
    command.args(["-u", USER, "--", "env"]);
    command.arg(format!("HOME={}", home.display()));
    command.arg(format!(
        "PATH={}:{}:/usr/bin:/bin:/usr/sbin",
        uv.display(),
        apptainer.display()
    ));
    command.arg(program);
    command
}

/// One runtime, run by an ordinary user in a workspace.
#[derive(Clone, Copy)]
pub struct Runtime<'a> {
    pub name: &'static str,
    pub work: &'a Workspace,
}

pub fn each_runtime(work: &Workspace) -> impl Iterator<Item = Runtime<'_>> {
    RUNTIMES.into_iter().map(move |name| Runtime { name, work })
}

impl Runtime<'_> {
    /// The words that start it, with a cache of its own.
    pub fn words(&self, variables: &[&str]) -> Vec<String> {
        let (bin, program) = (
            peer(self.name).join("bin"),
            self.name.split('-').next().unwrap(),
        );
        let cache = self.work.path(&format!("cache-{}", self.name));
        if !cache.exists() {
            self.work
                .shell(&format!("install -d -o {USER} {}", cache.display()))
                .exits(0);
        }
        let start = format!(
            "runuser -u {USER} -- env -i HOME=/home/{USER} PATH={}:/usr/bin:/bin:/usr/sbin {}_CACHEDIR={}",
            bin.display(),
            program.to_uppercase(),
            cache.display()
        );
        start
            .split(' ')
            .chain(variables.iter().copied())
            .chain([program])
            .map(str::to_owned)
            .collect()
    }

    pub fn call_with(&self, variables: &[&str], arguments: &[&str]) -> Finished {
        let words = self.words(variables);
        finish(
            Command::new(&words[0])
                .args(&words[1..])
                .args(arguments)
                .current_dir(self.work.path("")),
            &[],
        )
    }

    pub fn call(&self, arguments: &str) -> Finished {
        self.call_with(&[], &arguments.split(' ').collect::<Vec<_>>())
    }

    /// Builds a sandbox from a definition file, a `.tar` or a source with its prefix.
    pub fn try_build(&self, source: &str) -> (Finished, String) {
        static BUILDS: AtomicUsize = AtomicUsize::new(0);
        let sandbox = format!("box{}", BUILDS.fetch_add(1, Ordering::Relaxed));
        let prefix = if source.ends_with(".tar") && !source.contains(':') {
            "docker-archive:"
        } else {
            ""
        };
        let fakeroot = if source.ends_with(".def") && self.name == CE {
            "--fakeroot "
        } else {
            ""
        };
        (
            self.call(&format!(
                "build {fakeroot}--sandbox {sandbox} {prefix}{source}"
            )),
            sandbox,
        )
    }

    /// Something that `start` takes: a SIF as it is, anything else built.
    #[track_caller]
    pub fn container(&self, source: &str) -> String {
        if source.ends_with(".sif") {
            return source.into();
        }
        let (build, sandbox) = self.try_build(source);
        assert_eq!(
            build.status,
            Some(0),
            "{} cannot build {source}: {}",
            self.name,
            build.stderr
        );
        sandbox
    }

    /// `action` may have flags after it. No FUSE or setuid is needed.
    pub fn start(&self, action: &str, container: &str, arguments: &[&str]) -> Finished {
        let mode = if container.ends_with(".sif") && self.name != CE {
            "--unsquash"
        } else {
            "--userns"
        };
        self.call_with(
            &[],
            &[
                &action.split(' ').collect::<Vec<_>>(),
                &[mode, container][..],
                arguments,
            ]
            .concat(),
        )
    }

    /// What a process gets, and what the runtime printed.
    pub fn environment(&self, action: &str, container: &str) -> (BTreeMap<String, String>, String) {
        let run = self.start(action, container, &["/bin/env", "-0"]).exits(0);
        (
            run.stdout
                .split('\0')
                .filter_map(|entry| entry.split_once('='))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            run.stderr,
        )
    }
}

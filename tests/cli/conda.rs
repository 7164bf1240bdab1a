//! What micromamba is asked, and what becomes of the environment that it makes. A script stands in for it.

use serde_json::json;

use crate::adding::layer_entries;
use crate::packages::{pure, put_wheel, python_image};
use crate::support::elf::ElfFile;
use crate::support::images::Tar;
use crate::support::python::{jaxlib, musl_python};
use crate::support::workspace::{Finished, Workspace, contains, finish, unpacked};
use crate::support::{fake_uv, quiet_image};

/// Notes what it is asked, and takes the folder `made` for the environment.
const MICROMAMBA: &str = r#"#!/bin/sh
work=${HOME%/home}
(echo "$@"; env | grep ^CONDA_OVERRIDE) >"$work/asked"
while [ $# != 0 ]; do
    case $1 in --prefix) cp -R "$work/made" "$2" ;; --file) cp "$2" "$work/listed" ;; esac
    shift
done
"#;
const URL: &str = "https://host.example/lab/linux-64/python-3.12.1-0.conda";

/// An image with these further files, and a micromamba that makes an environment with Python 3.12.
fn workspace(files: Tar) -> Workspace {
    let work = Workspace::new();
    let record = json!({
        "name": "python", "version": "3.12.1", "sha256": "ab".repeat(32),
        "url": URL.replace("/lab/", "/t/tk-s3cret/lab/"), "extracted_package_dir": "/home/me/pkgs/python",
    });
    let made = Tar::new()
        .program("bin/python3.12", ElfFile::program().dynamic().bytes())
        .symlink("bin/python3", "python3.12")
        .folder("lib/python3.12/site-packages")
        .file(
            "etc/conda/env_vars.d/proj.json",
            r#"{"PROJ_DATA": "/data", "MODE": "slow"}"#,
        )
        .file(
            "conda-meta/history",
            "# cmd: /home/me/bin/micromamba create\n+lab/linux-64::python-3.12.1-0\n",
        )
        .file("conda-meta/python-3.12.1-0.json", record.to_string());
    work.write("in.tar", python_image().with_layer(files).docker_archive())
        .write("environment.yml", "name: ocean\nchannels: [lab]\ndependencies:\n  - python=3.12\nvariables:\n  MODE: fast\n")
        .write("micromamba.sh", MICROMAMBA)
        .unpack("made", &made.bytes())
        .shell("mkdir bin; cp micromamba.sh bin/micromamba; chmod +x bin/micromamba")
        .exits(0);
    work
}

fn run(work: &Workspace, arguments: &str) -> Finished {
    finish(&mut fake_uv::command(work, arguments), &[])
}

#[test]
fn it_is_solved_for_the_image_and_the_site() {
    let work = workspace(Tar::new());
    run(&work, "check in.tar --conda environment.yml").exits(0);
    for words in [
        "--platform linux-64",
        "--skip-run-link-scripts",
        "CONDA_OVERRIDE_GLIBC=2.28\n",
        "CONDA_OVERRIDE_CUDA=\n",
    ] {
        assert!(
            work.text("asked").contains(words),
            "{words}: {}",
            work.text("asked")
        );
    }
    run(
        &work,
        "check in.tar --conda environment.yml --site leonardo --fail-on never",
    )
    .exits(0);
    assert!(
        work.text("asked").contains("CONDA_OVERRIDE_CUDA=1"),
        "{}",
        work.text("asked")
    );
}

#[test]
fn it_is_active_and_keeps_nothing_of_this_machine() {
    let work = workspace(Tar::new());
    run(&work, "fix in.tar -o out.tar --conda environment.yml").exits(0);
    let archive = work.read("out.tar");
    for variable in [
        "\"PATH=/opt/conda-env/bin:/usr/bin",
        "CONDA_PREFIX=/opt/conda-env",
        "PROJ_DATA=/data",
        "MODE=fast",
    ] {
        assert!(contains(&archive, variable), "{variable}");
    }
    for private in ["/home/me", "s3cret", work.path("").to_str().unwrap()] {
        assert!(!contains(&archive, private), "{private}");
    }
}

#[test]
fn its_pip_section_goes_into_it_whatever_the_image_s_command_is() {
    let work = workspace(Tar::new());
    let wheel = put_wheel(&work, "project/house", &pure("a", "1"));
    fake_uv::choosing(&work, &wheel, None);
    work.write(
        "in.tar",
        python_image()
            .with("Cmd", json!(["/usr/bin/python3"]))
            .docker_archive(),
    )
    .write("project/needs.txt", "a\n")
    .write(
        "project/environment.yml",
        "dependencies:\n  - python\n  - pip:\n    - -r needs.txt\n",
    );
    run(
        &work,
        "fix in.tar -o out.tar --no-bytecode --conda project/environment.yml",
    )
    .exits(0);
    let files = layer_entries(&work, "out.tar").concat();
    assert!(files.iter().any(|(line, _)| {
        line.ends_with("opt/conda-env/lib/python3.12/site-packages/a/__init__.py")
    }));
    assert!(work.text("listed").contains("\"pip\""));
}

#[test]
fn both_kinds_of_lock_repeat_it() {
    let work = workspace(Tar::new());
    put_wheel(&work, "house", &pure("a", "1"));
    fake_uv::choosing(&work, "house/a-1-py3-none-any.whl", None);
    for lock in ["conda.lock", "pylock.toml"] {
        run(
            &work,
            &format!(
                "fix in.tar -o a.sif --force --conda environment.yml --pip a --write-lock {lock}"
            ),
        )
        .exits(0);
        assert!(!work.text(lock).contains("s3cret"));
        run(
            &work,
            &format!("fix in.tar -o b.sif --force --conda {lock}"),
        )
        .exits(0)
        .prints("a==1");
        assert_eq!(
            work.text("listed"),
            format!("@EXPLICIT\n{URL}#{}\n", "ab".repeat(32))
        );
        assert!(contains(&unpacked(&work.read("b.sif")), "fast"));
    }
}

#[test]
fn a_post_link_script_is_never_skipped() {
    let work = workspace(Tar::new());
    work.write("made/bin/.python-post-link.sh", "true");
    run(&work, "fix in.tar -o out.sif --conda environment.yml")
        .refuses("installation of python, which needs --run");
    assert!(!work.path("out.sif").exists());
}

#[test]
fn hiding_the_vendor_s_python_is_a_warning() {
    let work = workspace(jaxlib("0.4.30").installed());
    run(&work, "check in.tar --conda environment.yml").prints("warning[python-hidden-gpu-stack]");
}

#[test]
fn what_cannot_be_made_is_refused_with_its_cause() {
    let work = workspace(Tar::new());
    for (text, cause) in [
        ("dependencies:\n  - a\n - b\n", "not valid YAML"),
        ("\n", "it is empty"),
        ("name: x\n", "no list under `dependencies:`"),
        (
            "dependencies:\n  - python: 3.12\n",
            "neither a package nor `pip:`",
        ),
        (
            "dependencies:\n  - a\nvariables:\n  A-B: 1\n",
            "not a variable name",
        ),
        (
            "dependencies:\n  - pip:\n    - a = 1\n",
            "`a = 1` under `pip:`",
        ),
    ] {
        work.write("bad.yml", text);
        run(&work, "check in.tar --conda bad.yml").refuses(cause);
    }
    work.write(
        "mac.lock",
        format!("@EXPLICIT\n{}\n", URL.replace("linux-64", "osx-arm64")),
    );
    run(&work, "check in.tar --conda mac.lock").refuses("a lock for osx-arm64");

    work.write(
        "alpine.tar",
        quiet_image().with_layer(musl_python()).docker_archive(),
    );
    run(&work, "check alpine.tar --conda environment.yml").refuses("need glibc");
    finish(
        work.command("check in.tar --conda environment.yml")
            .env("PATH", "/nowhere"),
        &[],
    )
    .refuses("micromamba, which is not on PATH");
}

//! `--add-wheels`, locks and `constraints`: all of installing that needs no uv.

use serde_json::{Value, json};

use crate::adding::layer_entries;
use crate::support::elf::ElfFile;
use crate::support::images::*;
use crate::support::python::{Dist, SITE, glibc_python, musl_python};
use crate::support::quiet_image;
use crate::support::workspace::{Workspace, contains, unpacked};

pub fn pure(name: &str, version: &str) -> Dist {
    Dist::new(name, version)
        .python("py3-none")
        .platform("any")
        .text(
            &format!("{name}/__init__.py"),
            format!("# {name} {version}\n"),
        )
}

pub fn python_image() -> Image {
    quiet_image()
        .with("Env", json!(["PATH=/usr/bin:/bin"]))
        .with_layer(glibc_python())
}

/// Returns the wheel's path.
pub fn put_wheel(work: &Workspace, folder: &str, dist: &Dist) -> String {
    let path = format!("{folder}/{}", dist.file_name());
    work.write(&path, dist.wheel());
    path
}

fn workspace(image: Image) -> Workspace {
    let work = Workspace::new();
    work.write("in.tar", image.docker_archive());
    work
}

/// The files of the layer that has this one, with their texts.
fn files_beside(work: &Workspace, ending: &str) -> Vec<(String, String)> {
    let mut layers = layer_entries(work, "out.tar");
    layers.retain(|layer| layer.iter().any(|(line, _)| line.ends_with(ending)));
    let mut files = layers.pop().unwrap();
    files.retain(|(line, text)| !(line.starts_with("755") && text.is_empty()));
    files
}

fn titles(report: &Value) -> Vec<String> {
    let added = report["added"].as_array().unwrap().iter();
    added
        .map(|added| added["source"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn each_part_of_a_wheel_goes_to_its_place() {
    let work = workspace(python_image());
    let dist = pure("a", "1")
        .text("a-1.data/scripts/tool", "#!python\nprint()\n")
        .text("a-1.data/data/share/a.txt", "data")
        .text("a-1.data/headers/a.h", "header")
        .text(
            "a-1.dist-info/entry_points.txt",
            "[console_scripts]\nrun-a = a.cli:App.main [x]\n",
        );
    let wheel = put_wheel(&work, ".", &dist);
    work.run(&format!("fix in.tar -o out.tar --add-wheels {wheel}"))
        .exits(0)
        .prints("a==1");

    let files = files_beside(&work, "RECORD");
    let text_of = |line: &str| &files.iter().find(|(found, _)| found == line).expect(line).1;
    assert_eq!(
        text_of("755 usr/local/bin/tool"),
        "#!/usr/bin/python3\nprint()\n"
    );
    assert!(text_of("755 usr/local/bin/run-a").contains("from a.cli import App\n"));
    assert_eq!(text_of("644 usr/local/share/a.txt"), "data");
    assert_eq!(text_of("644 usr/local/include/python3.11/a/a.h"), "header");
    let record = text_of(&format!("644 {SITE}/a-1.dist-info/RECORD"));
    assert_eq!(record.lines().count(), files.len());
    assert!(
        record.contains(
            "\n../../../share/a.txt,sha256=Om6weQ85rIfJTzhWst0sXREOaBFgImGpqSPTuyOtyLc,4\n"
        )
    );
}

#[test]
fn each_kind_of_python_has_its_own_folder() {
    let program = || ElfFile::program().dynamic().bytes();
    let venv = Tar::new()
        .file("v/pyvenv.cfg", "home = /usr/bin\n")
        .symlink("v/bin/python3", "/usr/bin/python3");
    let conda = Tar::new()
        .program("v/bin/python3.12", program())
        .symlink("v/bin/python3", "python3.12");
    let debian = Tar::new().file("etc/python3.11/sitecustomize.py", "");
    for (files, site) in [
        (venv, "/v/lib/python3.11/site-packages"),
        (conda, "/v/lib/python3.12/site-packages"),
        (debian, "/usr/local/lib/python3.11/dist-packages"),
    ] {
        let work = workspace(
            python_image()
                .with_layer(files)
                .with("Env", json!(["PATH=/v/bin:/usr/bin"])),
        );
        let wheel = put_wheel(&work, ".", &pure("a", "1"));
        let report = work.report(&format!("check in.tar --add-wheels {wheel}"));
        assert_eq!(report["added"][0]["path"], site);
        work.run(&format!("constraints in.tar --add-wheels {wheel}"))
            .prints("a==1\n");
    }
}

#[test]
fn a_replaced_version_goes_whole() {
    let old = pure("a", "1")
        .text("a_old/gone.py", "the old code")
        .text("shared/a.py", "")
        .text("../../../../../etc/passwd", "root:x:0:0::/root:/bin/sh\n");
    let leftovers = Tar::new()
        .file(
            &format!("{SITE}/a_old/__pycache__/gone.cpython-311.pyc"),
            "",
        )
        .file(&format!("{SITE}/shared/__pycache__/a.cpython-311.pyc"), "")
        .file(&format!("{SITE}/shared/b.py"), "");
    let work = workspace(
        python_image()
            .with_layer(old.installed())
            .with_layer(leftovers),
    );
    let wheel = put_wheel(&work, ".", &pure("a", "2"));
    work.run(&format!("fix in.tar -o out.tar --add-wheels {wheel}"))
        .exits(0)
        .prints("a==2, in place of 1");
    let removed: Vec<String> = files_beside(&work, ".wh.a")
        .iter()
        .map(|(line, _)| line.replace(&format!("644 {SITE}/"), ""))
        .collect();
    assert_eq!(
        removed,
        [
            ".wh.a",
            ".wh.a-1.dist-info",
            ".wh.a_old",
            "shared/__pycache__/.wh.a.cpython-311.pyc",
            "shared/.wh.a.py"
        ]
    );
    work.run(&format!("fix in.tar -o out.sif --add-wheels {wheel}"))
        .exits(0);
    assert!(!contains(&unpacked(&work.read("out.sif")), "the old code"));
    assert_eq!(work.run("constraints out.sif").stdout, "a==2\n");
}

#[test]
fn a_wheelhouse_gives_the_newest_that_fits_and_spares_the_vendors_build() {
    let work = workspace(python_image().with_layer(pure("vendor", "1+rocm").installed()));
    for dist in [
        pure("a", "9"),
        pure("a", "10"),
        pure("a", "10")
            .python("cp311-cp311")
            .platform("manylinux2014_x86_64"),
        pure("a", "11")
            .python("cp312-cp312")
            .platform("manylinux2014_x86_64"),
        pure("vendor", "1"),
    ] {
        put_wheel(&work, "house", &dist);
    }
    work.write("house/b-1.tar.gz", "")
        .write("house/._a-9-py3-none-any.whl", "");
    let report = work.report("fix in.tar -o out.sif --add-wheels house");
    assert_eq!(
        titles(&report),
        ["a-10-cp311-cp311-manylinux2014_x86_64.whl"]
    );
    let notes = report["output"]["notes"].to_string();
    assert!(
        notes.contains("vendor 1") && notes.contains("b-1.tar.gz"),
        "{notes}"
    );
}

#[test]
fn a_wheel_for_another_system_is_refused_with_what_would_fit() {
    let work = workspace(python_image());
    for (python, platform) in [
        ("cp39-cp39", "manylinux2014_x86_64"),
        ("cp311-cp311", "manylinux_2_34_x86_64"),
        ("cp311-cp311", "musllinux_1_2_x86_64"),
        ("cp311-cp311", "manylinux2014_aarch64"),
    ] {
        let wheel = put_wheel(
            &work,
            ".",
            &pure("a", "1").python(python).platform(platform),
        );
        work.run(&format!("fix in.tar -o out.sif --add-wheels {wheel}"))
            .refuses("cp311-cp311-manylinux_2_28_x86_64");
    }
    let wheel = put_wheel(
        &work,
        ".",
        &pure("a", "1").requires("b\nRequires-Python: >=3.12"),
    );
    work.run(&format!("check in.tar --add-wheels {wheel}"))
        .refuses("requires Python >=3.12");
    let wheel = put_wheel(&work, ".", &Dist::new("a", "1"));
    work.write(
        "musl.tar",
        quiet_image().with_layer(musl_python()).docker_archive(),
    )
    .run(&format!("check musl.tar --add-wheels {wheel}"))
    .refuses("musllinux_1_2_x86_64");
    work.write("bare.tar", quiet_image().docker_archive())
        .run(&format!("check bare.tar --add-wheels {wheel}"))
        .refuses("no Python");
    assert!(!work.path("out.sif").exists());
}

#[test]
fn no_name_in_a_wheel_leaves_its_place() {
    let work =
        workspace(python_image().with_layer(Tar::new().symlink(&format!("{SITE}/link"), "/etc")));
    for (name, text) in [
        ("../outside", ""),
        ("/etc/passwd", ""),
        ("link/passwd", ""),
        ("a-1.data/data/../etc/passwd", ""),
        ("a-1.data/scripts//etc/passwd", ""),
        (
            "a-1.dist-info/entry_points.txt",
            "[console_scripts]\n../x = a:b\n",
        ),
    ] {
        let wheel = put_wheel(&work, ".", &pure("a", "1").text(name, text));
        work.run(&format!("fix in.tar -o out.sif --add-wheels {wheel}"))
            .refuses("leads outside");
    }
    let wheel = put_wheel(
        &work,
        ".",
        &pure("a", "1").text("b-1.dist-info/METADATA", ""),
    );
    work.run(&format!("check in.tar --add-wheels {wheel}"))
        .refuses("not its own metadata");
}

#[test]
fn a_lock_repeats_a_build_and_is_verified() {
    let work = workspace(python_image().with_layer(pure("a", "1").installed()));
    put_wheel(&work, "house", &pure("a", "2"));
    let wheel = put_wheel(&work, "house", &pure("b", "1"));
    work.run("fix in.tar -o first.sif --add-wheels house --write-lock pylock.toml")
        .exits(0);
    work.run("fix in.tar -o again.sif --requirement pylock.toml")
        .exits(0);
    assert!(work.read("first.sif") == work.read("again.sif"));
    let recorded = format!("sha256 = \"{}\"", sha256(&work.read(&wheel)));
    assert!(contains(&unpacked(&work.read("first.sif")), recorded));

    put_wheel(&work, "house", &pure("b", "1").text("b/more.py", ""));
    work.run("fix in.tar -o other.sif --requirement pylock.toml")
        .refuses("should have sha256:");
}

#[test]
fn another_tools_lock_goes_by_markers_and_needs_wheels() {
    let work = workspace(python_image().with_layer(pure("vendor", "1+rocm").installed()));
    let wheel = put_wheel(&work, "locks", &pure("a", "1"));
    let hash = sha256(&work.read(&wheel));
    let lock = format!(
        "lock-version = '1.0'\n\
         [[packages]]\nname = 'a'\nwheels = [{{path = 'a-1-py3-none-any.whl', hashes = {{sha256 = '{hash}'}}}}]\n\
         [[packages]]\nname = 'vendor'\nversion = '1'\n\
         [[packages]]\nname = 'b'\nversion = '2'\nmarker = \"sys_platform == 'win32'\"\n"
    );
    let report = work
        .write("locks/pylock.toml", &lock)
        .report("check in.tar -r locks/pylock.toml");
    assert_eq!(titles(&report), ["a-1-py3-none-any.whl"]);
    work.write("locks/pylock.toml", lock.replace("win32", "linux"))
        .run("check in.tar -r locks/pylock.toml")
        .refuses("no wheel of b 2 fits");
}

#[test]
fn requirements_are_read_before_uv_is_needed() {
    let work = workspace(python_image().with_layer(pure("a", "1").installed()));
    let without_uv = |arguments: &str| {
        crate::support::workspace::finish(work.command(arguments).env("PATH", "/nonexistent"), &[])
    };
    work.write(
        "met.txt",
        "\u{feff}# mine\r\nA >= 1\r\nb ; sys_platform == 'win32'\r\n",
    );
    without_uv("check in.tar -r met.txt").exits(0);
    without_uv("check in.tar --pip b").refuses("pip install uv");
    work.write("sub/outer.txt", "-r inner.txt\n")
        .write("sub/inner.txt", "a\nb = 1\n");
    without_uv("check in.tar -r sub/outer.txt").refuses("sub/inner.txt, line 2: `b = 1`");
    work.write("loop.txt", "-r loop.txt\n");
    without_uv("check in.tar -r loop.txt").refuses("in a loop");
    without_uv("check in.tar --pip git+https://host/a.git").refuses("needs --run");
}

#[test]
fn a_changed_wheel_makes_a_batch_item_stale() {
    let work = workspace(python_image());
    put_wheel(&work, "house", &pure("a", "1"));
    let batch = "batch list --out-dir sifs --add-wheels house";
    work.write("list", "in.tar\n")
        .run(batch)
        .prints("1 written");
    work.run(batch).prints("1 skipped");
    put_wheel(&work, "house", &pure("a", "2"));
    work.run(batch).prints("1 written");
}

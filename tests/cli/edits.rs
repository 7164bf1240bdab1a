//! What was added last is what the job gets: no cache, package or earlier addition stands in for it.

use std::collections::BTreeMap;

use crate::adding::layer_entries;
use crate::packages::{pure, put_wheel, python_image};
use crate::support::images::Tar;
use crate::support::python::SITE;
use crate::support::workspace::{Workspace, contains, unpacked};

const HEADER: &str = "Bootstrap: docker-archive\nFrom: in.tar\n";

fn workspace(files: Tar) -> Workspace {
    let work = Workspace::new();
    let image = python_image().with_layer(files.program("usr/bin/rm", ""));
    work.write("in.tar", image.docker_archive());
    work
}

/// The time of each path in the archive that `fix` writes with these flags.
fn times(work: &Workspace, flags: &str) -> BTreeMap<String, u64> {
    work.run(&format!("fix in.tar -o out.tar --force {flags}"))
        .exits(0);
    work.unpack("unpacked", &work.read("out.tar"));
    let manifest: serde_json::Value =
        serde_json::from_slice(&work.read("unpacked/manifest.json")).unwrap();
    let mut times = BTreeMap::new();
    for name in manifest[0]["Layers"].as_array().unwrap() {
        let layer = work.read(&format!("unpacked/{}", name.as_str().unwrap()));
        for entry in tar::Archive::new(&layer[..]).entries().unwrap() {
            let entry = entry.unwrap();
            let path = entry.path().unwrap().display().to_string();
            times.insert(path, entry.header().mtime().unwrap());
        }
    }
    times
}

#[test]
fn a_file_s_time_follows_its_content() {
    let work = workspace(Tar::new());
    let time_of = |text: &str| {
        work.write("project/rate.py", text);
        times(&work, "--add project:/opt/p")["opt/p/rate.py"]
    };
    let (first, edited) = (time_of("RATE = 0.01"), time_of("RATE = 0.05"));
    assert_ne!(first, edited);
    assert_eq!(first, time_of("RATE = 0.01"));
    // A zip file holds no year before 1980, and make warns of one in the future.
    let from_1980_to_2020 = 315_532_800..1_577_836_800;
    assert!(from_1980_to_2020.contains(&first) && from_1980_to_2020.contains(&edited));
}

#[test]
fn a_module_s_time_changes_with_its_wheel() {
    let work = workspace(Tar::new());
    let time_of = |version| {
        let wheel = put_wheel(&work, ".", &pure("a", version));
        times(&work, &format!("--add-wheels {wheel}"))[&format!("{SITE}/a/__init__.py")]
    };
    assert_ne!(time_of("1"), time_of("2"));
}

#[test]
fn the_bytecode_of_a_replaced_file_goes() {
    let files = Tar::new()
        .file("app/rate.py", "RATE = 0.01")
        .file("app/__pycache__/rate.cpython-311.pyc", "stale, plain")
        .file(
            "app/__pycache__/rate.cpython-38.opt-2.pyc",
            "stale, optimised",
        )
        .file("app/__pycache__/rates.cpython-311.pyc", "of another module")
        .symlink("link", "app");
    let work = workspace(files);
    work.write("project/rate.py", "RATE = 0.05")
        .write("my.def", format!("{HEADER}%files\nproject/rate.py /app/\n"));
    for job in [
        "in.tar --add project:/app",
        "in.tar --add project/rate.py:/link/",
        "my.def",
    ] {
        work.run(&format!("fix {job} -o out.sif --force")).exits(0);
        let all = unpacked(&work.read("out.sif"));
        assert!(!contains(&all, "stale, "), "{job}");
        assert!(contains(&all, "of another module"), "{job}");
    }
}

#[test]
fn the_user_s_file_comes_after_a_wheel() {
    let work = workspace(pure("a", "1").text("a/old.py", "").installed());
    let wheel = put_wheel(&work, ".", &pure("a", "2"));
    work.write("patch.py", "# my patch");
    // The new version has the first file too, and removing the old one takes the second.
    for name in ["__init__.py", "old.py"] {
        work.run(&format!(
            "fix in.tar -o out.sif --force --add patch.py:/{SITE}/a/{name} --add-wheels {wheel}"
        ))
        .exits(0);
        let all = unpacked(&work.read("out.sif"));
        assert!(contains(&all, "my patch"), "{name}");
        assert_eq!(contains(&all, "# a 2\n"), name == "old.py");
    }
}

#[test]
fn the_user_s_file_comes_after_a_definition_file() {
    let work = workspace(Tar::new().file("opt/data/old", ""));
    work.write("mine", "#!/bin/sh\nmy own file\n")
        .write("theirs", "the other file");
    for (sections, destination) in [
        ("%post\nrm -rf /opt/data", "/opt/data/mine"),
        ("%files\ntheirs /opt/one", "/opt/one"),
        ("%runscript\nexec sh", "/.singularity.d/runscript"),
        (
            "%environment\nexport A=1",
            "/.singularity.d/env/90-environment.sh",
        ),
        ("", "/.singularity.d/runscript"),
        ("", "/.singularity.d/test"),
        ("", "/.singularity.d/actions/exec"),
        ("", "/.singularity.d/env/99-base.sh"),
    ] {
        work.write("my.def", format!("{HEADER}{sections}\n"))
            .run(&format!(
                "fix my.def -o out.sif --force --fail-on never --add mine:{destination}"
            ))
            .exits(0);
        let all = unpacked(&work.read("out.sif"));
        assert!(contains(&all, "my own file"), "{destination}");
        assert!(!contains(&all, "the other file"));
    }
}

#[test]
fn a_file_that_could_not_stay_is_refused() {
    let work = workspace(Tar::new());
    work.write("mine", "#!/bin/sh\n");
    work.run("fix in.tar -o out.sif --add mine:/.singularity.d/labels.json")
        .refuses("sifready writes that file itself");
    work.run("fix in.tar -o out.tar --add mine:/.singularity.d/runscript")
        .refuses("write a .sif");
}

#[test]
fn a_link_that_became_a_folder_is_replaced() {
    for first in ["first.tar", "first.sif"] {
        let work = workspace(Tar::new().file("store/input", "the image's own input"));
        work.shell("mkdir project; ln -s /store project/data")
            .exits(0);
        work.run(&format!("fix in.tar -o {first} --add project:/opt/p"))
            .exits(0);
        work.shell("rm project/data").exits(0);
        work.write("project/data/input", "my new input")
            .run(&format!("fix {first} -o out.sif --add project:/opt/p"))
            .exits(0);
        let all = unpacked(&work.read("out.sif"));
        assert!(contains(&all, "my new input"), "{first}");
        assert!(contains(&all, "the image's own input"), "{first}");
    }
}

#[test]
fn a_link_of_the_image_s_own_is_still_followed() {
    let work = workspace(Tar::new().folder("store").symlink("opt/p/data", "/store"));
    work.write("project/data/input", "")
        .run("fix in.tar -o out.tar --add project:/opt/p")
        .exits(0);
    let entries = layer_entries(&work, "out.tar").concat();
    assert!(entries.iter().any(|(line, _)| line == "644 store/input"));
}

//! `--add`: the user's files in the image.

use serde_json::json;

use crate::support::images::*;
use crate::support::quiet_image;
use crate::support::workspace::{Workspace, contains, unpacked};

fn workspace() -> Workspace {
    let work = Workspace::new();
    let files = Tar::new()
        .file("usr/lib/old", "the old content")
        .symlink("lib", "usr/lib")
        .folder("tmp")
        .mode(0o1777);
    work.write("in.tar", quiet_image().with_layer(files).docker_archive())
        .write("project/data/input.txt", "mine")
        .write("project/run", "#!/bin/sh\n");
    work.shell("chmod 700 project project/run; chmod 600 project/data/*; ln -s data project/link")
        .exits(0);
    work
}

/// For each layer of an archive, each entry's mode and path, and its text.
pub fn layer_entries(work: &Workspace, archive: &str) -> Vec<Vec<(String, String)>> {
    work.unpack("unpacked", &work.read(archive));
    let manifest: serde_json::Value =
        serde_json::from_slice(&work.read("unpacked/manifest.json")).unwrap();
    let mut layers = Vec::new();
    for name in manifest[0]["Layers"].as_array().unwrap() {
        let layer = work.read(&format!("unpacked/{}", name.as_str().unwrap()));
        let mut entries = Vec::new();
        for entry in tar::Archive::new(&layer[..]).entries().unwrap() {
            let entry = entry.unwrap();
            let line = format!(
                "{:o} {}",
                entry.header().mode().unwrap(),
                entry.path().unwrap().display()
            );
            entries.push((line, std::io::read_to_string(entry).unwrap_or_default()));
        }
        layers.push(entries);
    }
    layers
}

fn last_layer(work: &Workspace, archive: &str) -> Vec<String> {
    let entries = layer_entries(work, archive).pop().unwrap();
    entries.into_iter().map(|(line, _)| line).collect()
}

#[test]
fn a_folder_is_a_layer_that_all_can_read() {
    let work = workspace();
    work.run("fix in.tar -o out.tar --add project:/tmp/p")
        .exits(0)
        .prints("/tmp/p, from project");
    assert_eq!(
        last_layer(&work, "out.tar"),
        [
            "1777 tmp",
            "755 tmp/p",
            "755 tmp/p/data",
            "644 tmp/p/data/input.txt",
            "777 tmp/p/link",
            "755 tmp/p/run"
        ]
    );
}

#[test]
fn a_file_goes_into_a_folder_and_through_links() {
    let work = workspace();
    for (destination, path) in [
        ("/lib", "usr/lib/run"),
        ("/new/", "new/run"),
        ("/lib/old", "usr/lib/old"),
        ("/a:b", "a:b"),
    ] {
        work.run(&format!(
            "fix in.tar -o out.tar --force --add project/run:{destination}"
        ))
        .exits(0);
        assert_eq!(
            last_layer(&work, "out.tar").pop().unwrap(),
            format!("755 {path}")
        );
    }
}

#[test]
fn the_bytes_depend_on_the_content_alone() {
    let work = workspace();
    work.run("fix in.tar -o a.sif --add project:/opt/p")
        .exits(0);
    work.shell("mv project moved; chmod 755 moved; touch -t 200101010000 moved/run")
        .exits(0);
    work.run("fix in.tar -o moved/b.sif --add moved:/opt/p")
        .exits(0);
    work.run("fix in.tar -o moved/b.sif --add moved:/opt/p --force")
        .exits(0);
    assert!(work.read("a.sif") == work.read("moved/b.sif"));
}

#[test]
fn a_sif_takes_additions_and_keeps_no_replaced_byte() {
    let work = workspace();
    work.run("fix in.tar -o a.sif").exits(0);
    for (input, destination) in [("in.tar", "/usr/lib/old"), ("a.sif", "/lib/old")] {
        let report = work.report(&format!(
            "fix {input} -o b.sif --force --add project/data/input.txt:{destination}"
        ));
        let digest = format!("sha256:{}", sha256(b"mine"));
        assert_eq!(report["added"][0]["digest"], json!(digest));
        let all = unpacked(&work.read("b.sif"));
        assert!(contains(&all, "mine") && contains(&all, &digest));
        assert!(!contains(&all, "the old content"));
    }
}

#[test]
fn rules_see_additions() {
    let work = workspace();
    let image = quiet_image().with("Cmd", json!(["/opt/p/run"]));
    work.write("in.tar", image.docker_archive());
    assert_eq!(work.faults("in.tar"), ["start-command-missing"]);
    assert!(work.faults("in.tar --add project:/opt/p").is_empty());
    work.run("check in.tar --add project:/opt/p")
        .prints("sifready fix in.tar -o in.sif --add project:/opt/p");
    work.write(
        "project/.netrc",
        "machine a login b password c0rrect-h0rse\n",
    );
    assert_eq!(
        work.faults("in.tar --add project:/opt/p"),
        ["file-credential"]
    );
}

#[test]
fn a_definition_file_names_a_copy_that_has_them() {
    let work = workspace();
    work.run("fix in.tar -o out.def --add project/run:/run.sh")
        .exits(0)
        .prints("lacks the additions");
    assert_eq!(last_layer(&work, "out.clean.tar"), ["755 run.sh"]);
}

#[test]
fn a_changed_addition_makes_a_batch_item_stale() {
    let work = workspace();
    let batch = "batch list --out-dir project/sifs --add project:/opt/p";
    work.write("list", "in.tar\n")
        .run(batch)
        .prints("1 written");
    work.run(batch).prints("1 skipped");
    work.write("project/new", "").run(batch).prints("1 written");
    work.run(&batch.replace("/opt/p", "/opt/q"))
        .prints("1 written");
}

#[test]
fn what_cannot_be_added_is_named() {
    let work = workspace();
    work.write("odd/.wh.x", "")
        .write("clash/lib", "")
        .write("old.sif", "x");
    work.shell("mkdir pipes; mkfifo pipes/p").exits(0);
    for (addition, words) in [
        ("gone:/x", "cannot read gone"),
        ("project", "a colon"),
        ("project:opt", "begins with `/`"),
        ("project:/lib/old", "cannot replace the file /usr/lib/old"),
        ("clash:/usr", "cannot replace the folder /usr/lib"),
        ("odd:/x", "deletes a file"),
        ("pipes:/x", "socket, pipe or device"),
        ("old.sif:/x", "is the input"),
    ] {
        work.run(&format!("fix in.tar -o old.sif --force --add {addition}"))
            .refuses(words);
        assert_eq!(work.read("old.sif"), b"x");
    }
}

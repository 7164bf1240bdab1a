//! The loop of a working week: edits in place, a replaced SIF's blocks, and a folder for a batch.

use crate::support::images::{Tar, noise};
use crate::support::quiet_image;
use crate::support::workspace::{Workspace, contains, unpacked};

fn with_a_sif() -> Workspace {
    let work = Workspace::new();
    let text: Vec<u8> = noise(1, 600_000)
        .iter()
        .map(|byte| b'a' + byte % 16)
        .collect();
    let image = quiet_image().with_layer(Tar::new().file("opt/data", text));
    work.write("in.tar", image.docker_archive())
        .write("main.py", "print('edited')\n");
    work.run("fix in.tar -o app.sif").exits(0);
    work
}

#[test]
fn an_edit_in_place_gives_the_bytes_of_an_edit() {
    let work = with_a_sif();
    work.run("fix app.sif -o copy.sif --add main.py:/app/main.py")
        .exits(0);
    work.run("fix app.sif --in-place --add main.py:/app/main.py")
        .exits(0);
    assert!(work.read("app.sif") == work.read("copy.sif"));
    assert_eq!(work.names(""), ["app.sif", "copy.sif", "in.tar", "main.py"]);
}

#[test]
fn a_link_and_an_odd_ending_stay() {
    let work = with_a_sif();
    work.shell("mv app.sif app.img; chmod 640 app.img; ln -s app.img latest")
        .exits(0);
    work.run("fix latest --in-place --add main.py:/app/main.py")
        .exits(0);
    assert!(work.path("latest").is_symlink());
    assert!(contains(
        &unpacked(&work.read("app.img")),
        "print('edited')"
    ));
    work.shell("stat -c %a app.img").prints("640");
}

#[test]
fn an_edit_that_fails_or_is_a_dry_run_leaves_the_sif() {
    let work = with_a_sif();
    let before = work.read("app.sif");
    work.run("fix app.sif --in-place --add main.py:/opt/data/below")
        .refuses("/opt/data");
    work.run("fix app.sif --in-place --dry-run --add main.py:/app/main.py")
        .exits(0);
    assert!(work.read("app.sif") == before);
    assert_eq!(work.names(""), ["app.sif", "in.tar", "main.py"]);
}

#[test]
fn only_a_sif_is_edited_in_place() {
    let work = with_a_sif();
    work.write("my.def", "Bootstrap: localimage\nFrom: app.sif\n");
    for input in ["in.tar", "my.def", "docker://app", "-"] {
        work.run(&format!("fix {input} --in-place"))
            .refuses("--in-place is for a SIF");
    }
    work.run("fix app.sif --in-place -o other.sif")
        .refuses("cannot be used with");
    work.run("fix app.sif -o app.sif --force")
        .refuses("--in-place");
}

#[test]
fn force_copies_the_blocks_of_the_sif_that_it_replaces() {
    let work = with_a_sif();
    let before = work.read("app.sif");
    work.run("fix in.tar -o app.sif --force --verbose")
        .prints("copied ");
    assert!(work.read("app.sif") == before);

    work.write("app.sif", "no SIF");
    let replaced = work.run("fix in.tar -o app.sif --force --verbose").exits(0);
    assert!(
        !replaced.stdout.contains("copied ") && replaced.stderr.is_empty(),
        "{replaced:?}"
    );
    assert!(work.read("app.sif") == before);
}

#[test]
fn a_batch_takes_a_folder_and_not_its_own_outputs() {
    for out_dir in ["sifs", "images/sifs", "images"] {
        let work = Workspace::new();
        for name in ["images/a.tar", "images/old/a.tar", "images/skip/b.tar"] {
            work.write(name, quiet_image().docker_archive());
        }
        work.write("images/README", "no image");
        let batch = format!("batch images --out-dir {out_dir} --exclude skip");
        work.run(&batch).exits(0).prints("2 of 2 inputs: 2 written");
        work.run(&batch)
            .exits(0)
            .prints("2 of 2 inputs: 0 written, 2 skipped");
        assert!(work.path(out_dir).join("a.sif").exists());
    }
    let work = Workspace::new();
    work.write("empty/README", "")
        .run("batch empty --out-dir sifs")
        .refuses("empty holds no image");
}

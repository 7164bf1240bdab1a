//! Every kind of output either lacks a secret or is its owner's alone.

use serde_json::json;

use crate::packages::{pure, put_wheel, python_image};
use crate::support::images::{Image, Tar};
use crate::support::outputs::{OUTPUTS, Written};
use crate::support::quiet_image;
use crate::support::workspace::Workspace;

const PASSWORD: &str = "c0rrect-h0rse-9Xq";

fn netrc() -> String {
    format!("machine hub login me password {PASSWORD}\n")
}

fn workspace(image: Image) -> Workspace {
    let work = Workspace::new();
    work.write("in.tar", image.docker_archive());
    work
}

/// Asserts that no kind of output has the password, and that all can read each. `kept` is a text that each must have.
#[track_caller]
fn assert_left_out(work: &Workspace, job: &str, kept: &str) {
    for output in OUTPUTS {
        let written = Written::by(work, "", &format!("{job} {output}"));
        assert!(written.holds(kept), "{job} {output}");
        assert!(!written.holds(PASSWORD), "{job} {output}");
        assert!(written.is_public(), "{job} {output}");
        assert!(!written.run.stdout.contains(PASSWORD));
    }
}

#[track_caller]
fn assert_kept_in_private(work: &Workspace, job: &str) {
    for output in OUTPUTS {
        let written = Written::by(work, "", &format!("{job} {output}"));
        // A definition file may name the input, and hold nothing itself.
        assert!(
            written.holds(PASSWORD) || output.ends_with(".def"),
            "{job} {output}"
        );
        assert!(written.is_private(), "{job} {output}");
        written.run.prints("only you can read it");
    }
}

#[test]
fn an_added_folder_loses_its_credentials() {
    let work = workspace(quiet_image());
    let url = format!("https://me:{PASSWORD}@hub.example/a");
    work.write("project/train.py", "my program")
        .write("project/.env", format!("DB_PASSWORD={PASSWORD}\n"))
        .write("project/.netrc", netrc())
        .write(
            "project/.git/config",
            format!("[remote \"origin\"]\n\turl = {url}\n"),
        )
        .write("project/requirements.txt", format!("-i {url}\nnumpy\n"));
    assert_left_out(&work, "in.tar --add project:/opt/p", "my program");
    work.run("fix in.tar -o told.sif --add project:/opt/p")
        .prints("leave out /opt/p/.env")
        .prints("--bind FILE:/opt/p/.env");
}

#[test]
fn a_private_credential_that_is_left_out_leaves_the_output_public() {
    let work = workspace(quiet_image());
    work.write("project/.netrc", netrc());
    for output in OUTPUTS {
        let job = format!("in.tar --add project:/opt/p {output}");
        let written = Written::by(&work, "chmod 600 project/.netrc", &job);
        assert!(written.is_public() && !written.holds(PASSWORD), "{output}");
    }
}

#[test]
fn a_build_s_credential_leaves_every_layer() {
    let first = Tar::new()
        .file("root/.netrc", netrc())
        .file("root/notes", "of the same layer");
    for later in [
        Tar::new(),
        Tar::new().file("root/.wh..netrc", ""),
        Tar::new().file("root/.netrc", "# emptied\n"),
        Tar::new().hardlink("opt/copy", "root/.netrc"),
    ] {
        let work = workspace(quiet_image().with_layer(first.clone()).with_layer(later));
        for output in OUTPUTS {
            let written = Written::by(&work, "", &format!("in.tar {output}"));
            // A definition file that names the input has no layers.
            assert!(written.holds("of the same layer") || output.ends_with(".def"));
            assert!(!written.holds(PASSWORD), "{output}");
            assert!(written.is_public(), "{output}");
        }
    }
}

#[test]
fn a_definition_file_removes_a_credential_as_it_builds() {
    let files = Tar::new().file("root/.netrc", netrc());
    let work = workspace(quiet_image().with_layer(files.clone()));
    work.run("fix in.tar -o out.def").exits(0);
    let definition = work.text("out.def");
    let (_, setup) = definition.split_once("%setup").unwrap();
    work.unpack("built", &files.bytes())
        .shell(&format!("APPTAINER_ROOTFS=$PWD/built\n{setup}"))
        .exits(0);
    assert_eq!(work.names("built/root"), [""; 0]);
}

#[test]
fn a_credential_that_is_wanted_makes_the_output_private() {
    let with_netrc = || quiet_image().with_layer(Tar::new().file("opt/.netrc", netrc()));
    assert_kept_in_private(
        &workspace(with_netrc().with_env(&["NETRC=/opt/.netrc"])),
        "in.tar",
    );
    assert_kept_in_private(&workspace(with_netrc()), "in.tar --ignore file-credential");
    assert_kept_in_private(
        workspace(quiet_image()).write(".netrc", netrc()),
        "in.tar --add .netrc:/opt/",
    );
}

#[test]
fn a_secret_that_stays_elsewhere_makes_the_output_private() {
    let variable = format!("DB_PASSWORD={PASSWORD}");
    assert_kept_in_private(
        &workspace(quiet_image().with_env(&[&variable])),
        "in.tar --keep-env DB_PASSWORD",
    );
    assert_kept_in_private(
        &workspace(quiet_image()),
        &format!("in.tar --set-env {variable}"),
    );
    let source = format!("URL = 'postgres://me:{PASSWORD}@db.example/a'\n");
    assert_kept_in_private(
        workspace(quiet_image()).write("project/settings.py", source),
        "in.tar --add project:/opt/p",
    );
}

#[test]
fn a_private_file_makes_the_output_private() {
    let work = workspace(python_image());
    work.write("project/data/licence", "");
    let wheel = put_wheel(&work, "house", &pure("a", "1"));
    for (private, flags) in [
        ("project/data/licence", "--add project/data/licence:/opt/"),
        ("project/data/licence", "--add project:/opt/p"),
        ("project/data", "--add project:/opt/p"),
        (&wheel, "--add-wheels house"),
    ] {
        for output in OUTPUTS {
            let job = format!("in.tar {flags} {output}");
            let written = Written::by(&work, &format!("chmod go= {private}"), &job);
            assert!(written.is_private(), "{job}");
            written.run.prints("is private");
        }
        assert!(Written::by(&work, "", &format!("in.tar {flags} -o out/x.sif")).is_public());
    }
}

#[test]
fn a_private_file_in_a_lower_layer_still_counts() {
    let work = workspace(quiet_image());
    work.write("licence", "for my eyes").write("stub", "");
    let job = "in.tar --add licence:/opt/a --add stub:/opt/a -o out/x.tar";
    let written = Written::by(&work, "chmod 600 licence", job);
    assert!(written.holds("for my eyes") && written.is_private());
}

#[test]
fn a_batch_s_outputs_are_private_too() {
    let work = workspace(quiet_image());
    work.write(".netrc", netrc()).write("list", "in.tar\n");
    let listing = work.shell(
        "umask 022; chmod -R a+rX .; \"$S\" batch list --out-dir sifs --add .netrc:/opt/ >&2; ls -l sifs/in.sif",
    );
    listing.exits(0).prints("-rwx------");
}

#[test]
fn a_definition_file_builds_from_a_copy_without_the_secrets() {
    let variable = format!("DB_PASSWORD={PASSWORD}");
    let mut in_history = quiet_image();
    in_history.config["history"] = json!([{"created_by": format!("RUN |1 {variable} make")}]);
    for image in [
        quiet_image().with_env(&[&variable]),
        quiet_image().with("Labels", json!({"db_password": PASSWORD})),
        in_history,
    ] {
        let work = workspace(image);
        work.write("my.def", "Bootstrap: docker-archive\nFrom: in.tar\n");
        for input in ["in.tar", "my.def"] {
            let written = Written::by(&work, "", &format!("{input} -o out/x.def"));
            assert!(work.text("out/x.def").contains("From: out/x.clean.tar\n"));
            assert!(written.holds("PATH=/bin") && !written.holds(PASSWORD));
        }
    }
}

//! Definition files as output and as input.

use serde_json::json;

use crate::support::images::*;
use crate::support::quiet_image;
use crate::support::workspace::Workspace;

const OWN: &str = "# Mine\nBootstrap: docker-archive\nFrom: in.tar\n\n# Install\n%post\n    pip install x\n\n%environment\n    export MINE=1\n";

fn workspace() -> Workspace {
    let work = Workspace::new();
    work.write(
        "in.tar",
        quiet_image()
            .with_env(&["a.b=1", "V=one\n%post\nBootstrap: x\n{{ y }}\nEND_SIFREADY"])
            .docker_archive(),
    );
    work
}

#[test]
fn a_new_file_builds_from_the_input_and_holds_values_as_text() {
    let work = workspace();
    work.run("fix docker-archive:in.tar -o out.def")
        .exits(0)
        .prints("still lists `a.b`");
    let text = work.text("out.def");
    let starting = |start: &str| {
        text.lines()
            .filter(|line| line.starts_with(start))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (starting("%"), starting("Bootstrap"), starting("From")),
        (
            vec!["%setup"],
            vec!["Bootstrap: docker-archive"],
            vec!["From: in.tar"]
        )
    );
    assert!(!text.contains("{{") && text.contains("run the build in the folder"));
    assert!(work.faults("out.def").is_empty());
}

#[test]
fn an_input_that_no_runtime_builds_from_gets_a_clean_copy() {
    let work = workspace();
    work.write("in.tar.gz", gzip(&work.read("in.tar")))
        .write("a:b.tar", work.read("in.tar"));
    work.write(
        "dangling.tar",
        quiet_image()
            .with_layer(Tar::new().symlink("etc/hosts", "gone"))
            .docker_archive(),
    );
    for input in ["in.tar.gz", "a:b.tar", "dangling.tar"] {
        work.run(&format!("fix {input} -o out.def --force"))
            .exits(0)
            .prints("out.clean.tar");
        assert!(
            work.text("out.def").contains("\nFrom: out.clean.tar\n")
                && work.faults("out.def").is_empty(),
            "{input}"
        );
    }
}

#[test]
fn repairs_that_a_section_cannot_hold_go_into_the_clean_copy() {
    let (work, through_whiteout_name) = (
        workspace(),
        Tar::new()
            .symlink("l", ".wh..wh.plnk/x")
            .file("l/f", "x")
            .mode(0),
    );
    work.write(
        "odd.tar",
        quiet_image()
            .with_layer(through_whiteout_name)
            .docker_archive(),
    )
    .run("fix odd.tar -o odd.def")
    .prints("odd.clean.tar");
    work.write(
        "in.tar",
        quiet_image()
            .with_env(&["a.b=1", &format!("LONG={}", "x".repeat(70_000))])
            .docker_archive(),
    );
    work.write("my.def", OWN)
        .run("fix my.def -o once.def")
        .exits(0)
        .prints("once.clean.tar");
    work.run("fix once.def -o twice.def").exits(0);
    assert_eq!(work.text("once.def"), work.text("twice.def"));
    work.unpack("box", &quiet_image().layers[0]).write(
        "box/.singularity.d/env/10-docker2singularity.sh",
        "export A=\"${A:-}\"\ntrue\nEND_SIF\0READY\ntouch x\n",
    );
    work.run("fix box -o box.def").refuses("write a .sif");
}

#[test]
fn a_users_file_keeps_its_lines_and_settles() {
    let work = workspace();
    assert_eq!(
        work.write("my.def", OWN).faults("my.def"),
        ["env-invalid-name", "env-value-damaged"]
    );
    work.run("fix my.def -o once.def --set-env EXTRA=1")
        .exits(0);
    let once = work.text("once.def");
    let (start, end) = (
        once.find("%setup").unwrap(),
        once.find("# Install").unwrap(),
    );
    assert_eq!([&once[..start], &once[end..]].concat(), OWN);
    work.run("fix once.def -o twice.def")
        .exits(0)
        .prints("(no repairs made)");
    assert_eq!(work.text("twice.def"), once);
}

#[test]
fn file_repairs_settle_too() {
    let (work, files) = (
        Workspace::new(),
        Tar::new()
            .folder("root")
            .mode(0o700)
            .program("root/it's/run", "#!/bin/sh\n")
            .file(".singularity.d/env/91-old.sh", "A=1")
            .file("etc/.wh.group", ""),
    );
    work.write(
        "in.tar",
        quiet_image()
            .with_layer(files)
            .with("Entrypoint", json!([""]))
            .with("Cmd", json!(["/root/it's/run"]))
            .docker_archive(),
    );
    work.run("fix in.tar -o once.def --unsafe-fixes --fail-on warning")
        .exits(0);
    work.run("fix once.def -o twice.def --fail-on warning")
        .exits(0)
        .prints("(no repairs made)");
    assert_eq!(work.text("twice.def"), work.text("once.def"));
}

#[test]
fn a_file_saved_on_windows_gives_the_same_result() {
    let work = workspace();
    work.write("my.def", OWN)
        .run("fix my.def -o clean.def")
        .exits(0);
    work.write("win.def", format!("\u{feff}{}", OWN.replace('\n', "\r\n")))
        .run("fix win.def -o saved.def")
        .exits(0);
    assert_eq!(work.text("saved.def"), work.text("clean.def"));
}

#[test]
fn what_cannot_be_done_is_named() {
    let work = workspace();
    work.write("my.def", OWN)
        .run("fix my.def -o out.tar")
        .refuses("fixed into a .sif or .def");
    work.write("loop.def", "Bootstrap: localimage\nFrom: loop.def\n")
        .run("check loop.def")
        .refuses("from another one");
    work.write("gone.def", OWN.replace("in.tar", "gone.tar"))
        .run("check gone.def")
        .refuses("gone.tar");
}

#[test]
fn what_no_runtime_can_parse_is_refused_by_check() {
    let work = workspace();
    for (lines, words) in [
        ("%enviroment\n", "line 3: `%enviroment` is not a section"),
        ("%post\n%s\n", "line 4: `%s` is not a section"),
        ("%apprun\n", "line 3: `%apprun` lacks the name of its app"),
        ("Form: x\n", "line 3: `Form` is not a key of the header"),
        ("pip install a\n", "line 3: `pip install a` stands before"),
    ] {
        work.write(
            "my.def",
            format!("Bootstrap: docker-archive\nFrom: in.tar\n{lines}"),
        )
        .run("check my.def")
        .refuses(words);
    }
}

//! Things that go wrong while an output is being written. Nothing is lost, and nothing partial looks whole.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use crate::support::images::*;
use crate::support::quiet_image;
use crate::support::workspace::Workspace;

/// The last one writes a clean archive beside a definition file, since the input's layers are zstd.
const OUTPUTS: [&str; 4] = [
    "-o out/x.sif",
    "-o out/x.tar",
    "-o out/x --to oci",
    "-o out/x.def",
];

fn workspace() -> Workspace {
    let work = Workspace::new();
    let files = (0..12).fold(Tar::new(), |files, number| {
        files.file(
            &format!("f{number}"),
            [vec![number], noise(1, 1 << 20)].concat(),
        )
    });
    work.write("in.tar", quiet_image().with_layer(files).oci_archive(zstd))
        .write("out/keep", "");
    work
}

/// Starts the command and stops it while its partial output exists. A run that is too quick is undone and repeated.
fn caught_in_the_middle(work: &Workspace, arguments: &str) -> Child {
    let before = work.names("out");
    let is_writing = || {
        work.names("out")
            .iter()
            .any(|name| name.ends_with(".partial"))
    };
    for _ in 0..20 {
        let mut child = work
            .command(arguments)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while !is_writing() && child.try_wait().unwrap().is_none() {}
        if child.try_wait().unwrap().is_none() {
            signal(work, "STOP", &child);
            if is_writing() {
                return child;
            }
            signal(work, "CONT", &child);
        }
        child.wait().unwrap();
        work.names("out")
            .iter()
            .filter(|name| !before.contains(name))
            .for_each(|name| _ = work.shell(&format!("rm -r 'out/{name}'")));
    }
    panic!("`{arguments}` was never seen writing");
}

fn signal(work: &Workspace, name: &str, child: &Child) {
    work.shell(&format!("kill -{name} {}", child.id())).exits(0);
}

#[test]
fn an_interrupt_leaves_nothing() {
    let work = workspace();
    for (output, (name, number)) in OUTPUTS
        .iter()
        .flat_map(|output| [(output, ("INT", 2)), (output, ("TERM", 15))])
    {
        let mut child = caught_in_the_middle(&work, &format!("fix in.tar {output}"));
        signal(&work, name, &child);
        signal(&work, "CONT", &child);
        assert_eq!(
            (child.wait().unwrap().signal(), work.names("out")),
            (Some(number), vec!["keep".into()]),
            "{output}"
        );
    }
}

#[test]
fn after_kill_9_only_a_hidden_file_is_left_and_the_next_run_removes_it() {
    for arguments in OUTPUTS
        .map(|output| format!("fix in.tar {output}"))
        .into_iter()
        .chain(["batch list --out-dir out".into()])
    {
        let work = workspace();
        let mut child = caught_in_the_middle(work.write("list", "in.tar x"), &arguments);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(
            work.names("out")
                .iter()
                .all(|name| name.starts_with('.') || name == "keep"),
            "{arguments}"
        );
        work.run(&arguments).exits(0);
        assert!(
            work.names("out")
                .iter()
                .all(|name| !name.ends_with(".partial")),
            "{arguments}"
        );
    }
}

#[test]
fn of_two_processes_on_one_output_the_second_to_finish_is_refused() {
    for output in OUTPUTS {
        let work = workspace();
        let mut first =
            caught_in_the_middle(&work, &format!("fix in.tar {output} --set-env WHO=first"));
        work.run(&format!("fix in.tar {output} --set-env WHO=second"))
            .exits(0);
        signal(&work, "CONT", &first);
        assert_eq!(first.wait().unwrap().code(), Some(2), "{output}");
        work.shell("grep -rq WHO=second out && ! grep -rq WHO=first out")
            .exits(0);
    }
}

#[test]
fn a_write_that_fails_keeps_the_earlier_output() {
    let work = workspace();
    work.write(
        "plain.tar",
        quiet_image()
            .with_layer(Tar::new().file("f", noise(1, 1 << 20)))
            .docker_archive(),
    )
    .write("out/x.sif", "earlier")
    .write("out/x.tar", "earlier");
    for (output, blocks) in OUTPUTS.into_iter().zip([400, 400, 400, 0]) {
        work.shell(&format!(
            "ulimit -f {blocks}; exec \"$S\" fix plain.tar {output} --force"
        ))
        .refuses("cannot write out/x");
    }
    work.shell("ulimit -f 400; exec \"$S\" fix in.tar -o out/x.tar --force")
        .refuses("--tmpdir");
    assert_eq!(
        (
            work.names("out").len(),
            work.text("out/x.sif") + &work.text("out/x.tar")
        ),
        (3, "earlierearlier".into())
    );
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let work = Workspace::new();
    work.write("in.tar", quiet_image().docker_archive());
    for arguments in [
        "fix in.tar -o x.sif",
        "fix in.tar -o x.tar",
        "fix in.tar -o x.def",
        "check x.sif x.tar x.def --format html",
        "explain",
        "completions zsh",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert!(
            work.command(arguments)
                .stdout(writer.try_clone().unwrap())
                .stderr(writer)
                .status()
                .unwrap()
                .success(),
            "{arguments}"
        );
    }
}

//! Faults in files and start-up: each shows on a real runtime, is reported, and is gone from every kind of output.

use serde_json::json;

use crate::support::images::{Image, Tar};
use crate::support::peers::*;
use crate::support::workspace::{Finished, Workspace};

const TOOL: &str = "#!/bin/sh\necho tool-ok\n";

fn prints_ok(run: Finished) -> bool {
    run.stdout == "tool-ok\n"
}

#[track_caller]
fn is_found_and_repaired(image: &Image, rule: &str, works: impl Fn(Runtime, &str) -> bool) {
    let work = Workspace::new();
    work.write("in.tar", image.docker_archive())
        .run("check in.tar")
        .prints(&format!("[{rule}]"));
    for name in [NEW, OLD] {
        let runtime = Runtime { name, work: &work };
        let (build, sandbox) = runtime.try_build("in.tar");
        assert!(
            build.status != Some(0) || !works(runtime, &sandbox),
            "{rule} is no fault on {name}"
        );
    }
    for (output, name) in [("out.tar", OLD), ("out.def", NEW), ("out.sif", CE)] {
        work.run(&format!("fix in.tar -o {output} --apply {rule}"))
            .exits(0);
        let runtime = Runtime { name, work: &work };
        assert!(
            works(runtime, &runtime.container(output)),
            "{rule} remains in {output}"
        );
    }
}

fn with_tool(files: Tar) -> Image {
    busybox()
        .with_layer(Tar::new().program("opt/app/bin/tool", TOOL).then(files))
        .with("Cmd", json!(["tool"]))
}

fn runs(runtime: Runtime, container: &str) -> bool {
    prints_ok(runtime.start("run", container, &[]))
}

#[test]
fn dangling_mount_points() {
    let links = [
        ("etc/resolv.conf", "../run/x/stub.conf"),
        ("tmp", "gone"),
        ("home", "/opt/app"),
        ("singularity", "gone"),
        ("singularity", "/opt/app/bin/tool"),
        ("var", "gone"),
    ];
    is_found_and_repaired(
        &with_tool(Tar::new().folder("etc/hosts")),
        "mount-point-dangling",
        runs,
    );
    for (path, target) in links {
        is_found_and_repaired(
            &with_tool(Tar::new().symlink(path, target)),
            "mount-point-dangling",
            runs,
        );
    }
}

#[test]
fn links_that_are_harmless_at_mount_points() {
    let work = Workspace::new();
    work.write(
        "in.tar",
        with_tool(
            Tar::new()
                .symlink("var/tmp", "../tmp")
                .file("opt/hosts", "")
                .symlink("etc/hosts", "../opt/hosts"),
        )
        .docker_archive(),
    );
    assert!(
        work.faults("in.tar").is_empty()
            && each_runtime(&work).all(|runtime| runs(runtime, &runtime.container("in.tar")))
    );
}

#[test]
fn start_up() {
    is_found_and_repaired(
        &with_tool(Tar::new()).with("Entrypoint", json!([""])),
        "start-empty-entrypoint",
        runs,
    );
    let relative = with_tool(Tar::new())
        .with("WorkingDir", json!("/opt/app"))
        .with("Cmd", json!(["sh", "bin/tool"]));
    is_found_and_repaired(&relative, "start-workdir", runs);
    let entrypoint = Tar::new().program("venv/bin/other", TOOL).program(
        "entry.sh",
        "#!/bin/sh\nexport PATH=/venv/bin:$PATH\nexec \"$@\"\n",
    );
    let by_entrypoint = busybox()
        .with_layer(entrypoint)
        .with("Entrypoint", json!(["/entry.sh"]));
    is_found_and_repaired(&by_entrypoint, "start-path", |runtime, container| {
        prints_ok(runtime.start("exec", container, &["other"]))
    });
    let printing = busybox().with("Entrypoint", json!(["printf", "%s"]));
    is_found_and_repaired(
        &printing,
        "start-arguments-evaluated",
        |runtime, container| runtime.start("run", container, &["$BEFORE"]).stdout == "$BEFORE",
    );
}

#[test]
fn stale_scripts_and_missing_accounts() {
    let stale = busybox().with_layer(Tar::new().program(
        ".singularity.d/env/91-environment.sh",
        "export BEFORE=old\n",
    ));
    is_found_and_repaired(&stale, "script-stale", |runtime, container| {
        runtime.environment("exec", container).0["BEFORE"] == "1"
    });
    let nameless = busybox().with_layer(Tar::new().file("etc/.wh.passwd", ""));
    is_found_and_repaired(&nameless, "file-no-passwd", |runtime, container| {
        runtime
            .start("exec", container, &["busybox", "whoami"])
            .stdout
            .contains(USER)
    });
}

#[test]
fn faults_that_only_get_advice() {
    let work = Workspace::new();
    let image = busybox()
        .with_layer(Tar::new().program("tmp/build/tool", TOOL))
        .with_env(&["PATH=/tmp/build:/bin"])
        .with("Cmd", json!(null));
    assert_eq!(
        work.write("in.tar", image.docker_archive())
            .faults("in.tar"),
        ["file-hidden-by-bind", "start-no-command"]
    );
    for runtime in each_runtime(&work) {
        let container = runtime.container("in.tar");
        assert_eq!(
            ["exec", "exec --no-mount tmp --pwd /"].map(|action| prints_ok(runtime.start(
                action,
                &container,
                &["tool"]
            ))),
            [false, true],
            "{}",
            runtime.name
        );
        runtime
            .start("run", &container, &[])
            .exits(0)
            .prints("BEFORE=");
    }
}

#[test]
fn a_private_root_is_opened_in_a_tree_that_root_owns() {
    let (work, files) = (
        Workspace::new(),
        Tar::new()
            .folder("root")
            .mode(0o700)
            .program("root/bin/tool", TOOL)
            .mode(0o700)
            .file("root/notes", "x")
            .mode(0o600),
    );
    work.write(
        "in.tar",
        busybox()
            .with_layer(files)
            .with("Cmd", json!(["/root/bin/tool"]))
            .docker_archive(),
    );
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    // As in a SIF that the kernel mounts.
    let owned_by_root = |source: &str| {
        let sandbox = runtime.container(source);
        work.shell(&format!("chown -hR 0:0 {sandbox}")).exits(0);
        sandbox
    };
    assert!(!runs(runtime, &owned_by_root("in.tar")));
    for output in ["out.tar", "out.def"] {
        work.run(&format!("fix in.tar -o {output}")).exits(0);
        let sandbox = owned_by_root(output);
        assert!(
            runs(runtime, &sandbox)
                && runtime
                    .start("exec", &sandbox, &["cat", "/root/notes"])
                    .status
                    != Some(0),
            "{output}"
        );
    }
}

#[test]
fn mode_000_content_survives_a_build_only_after_the_repair() {
    let work = Workspace::new();
    work.write(
        "in.tar",
        busybox()
            .with_layer(Tar::new().file("opt/data", "tool-ok\n").mode(0))
            .docker_archive(),
    );
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    work.run("fix in.tar -o out.tar")
        .exits(0)
        .prints("[file-mode-000]");
    for (archive, size) in [("in", "0\n"), ("out", "8\n")] {
        runtime
            .call(&format!("build {archive}.sif docker-archive:{archive}.tar"))
            .exits(0);
        assert_eq!(
            runtime
                .start(
                    "exec",
                    &format!("{archive}.sif"),
                    &["busybox", "stat", "-c", "%s", "/opt/data"]
                )
                .stdout,
            size
        );
    }
}

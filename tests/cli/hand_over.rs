//! What `--run`, `--post` and build arguments do where no runtime is needed, or none is there.

use crate::support::images::Tar;
use crate::support::quiet_image;
use crate::support::workspace::{Finished, Workspace, contains, finish, unpacked};

const HEADER: &str = "Bootstrap: docker-archive\nFrom: in.tar\n";

fn workspace(sections: &str) -> Workspace {
    let work = Workspace::new();
    let image = quiet_image()
        .with_env(&["a.b=1"])
        .with_layer(Tar::new().program("bin/mkdir", ""));
    work.write("in.tar", image.docker_archive())
        .write("my.def", format!("{HEADER}{sections}"));
    work
}

/// Runs it with only the workspace's `bin` on PATH. `post` are values of `--post`.
fn run(work: &Workspace, arguments: &str, post: &[&str]) -> Finished {
    let mut command = work.command(arguments);
    for line in post {
        command.args(["--post", line]);
    }
    finish(command.env("PATH", work.path("bin")), &[])
}

#[test]
fn without_the_flag_no_runtime_is_started() {
    let work = workspace("%setup\ntouch ran\n%post\nmake\n");
    work.write("bin/apptainer", "#!/bin/sh\n: >ran\n")
        .shell("chmod +x bin/apptainer")
        .exits(0);
    run(&work, "fix my.def -o my.sif", &[]).refuses("sifready fix my.def -o my.sif --run");
    run(&work, "fix in.tar -o my.sif", &["make all"]).refuses("--post 'make all' --run");
    run(&work, "check my.def", &[])
        .exits(1)
        .prints("sifready fix my.def -o my.sif --run");
    run(&work, "fix my.def -o fixed.def", &[]).exits(0);
    assert_eq!(work.names(""), ["bin", "fixed.def", "in.tar", "my.def"]);
}

#[test]
fn without_a_runtime_only_what_must_run_is_an_error() {
    let work = workspace("%post\nmake\n");
    for job in ["fix my.def -o my.sif --run", "check my.def --run"] {
        run(&work, job, &[]).refuses("conda install -c conda-forge apptainer");
    }
    assert_eq!(work.names(""), ["in.tar", "my.def"]);
    let direct = run(
        &work,
        "fix in.tar -o my.sif --run --format json",
        &["mkdir /made"],
    )
    .exits(0);
    direct.prints("the real imports, since neither apptainer nor singularity is on PATH");
}

#[test]
fn post_follows_the_files_own_and_cannot_leave_the_section() {
    let work = workspace("%post\nmkdir /first\n%labels\nA b\n");
    run(&work, "fix my.def -o my.sif", &["mkdir /first/second"]).exits(0);
    assert!(contains(
        &unpacked(&work.read("my.sif")),
        "mkdir /first/second\n"
    ));
    for line in ["true\n %setup", "Bootstrap: scratch"] {
        run(&work, "check in.tar", &[line]).refuses("would end the section");
    }
    run(&work, "fix in.tar -o out.tar", &["true"]).refuses("an archive cannot hold its sections");
}

#[test]
fn a_closing_exit_does_not_skip_the_lines_of_post() {
    let work = workspace("%post\nmkdir /first\n  exit 0\n# The end\n");
    run(&work, "fix my.def -o my.sif", &["mkdir /first/second"]).exits(0);
    let sif = unpacked(&work.read("my.sif"));
    assert!(contains(&sif, "mkdir /first/second\n") && !contains(&sif, "  exit 0\n# The end"));
}

#[test]
fn a_build_argument_comes_from_a_flag_a_file_or_its_default() {
    let work =
        workspace("%arguments\nA=default\nB=default\nC=default\n%help\n{{ A }} {{ B }} {{ C }}\n");
    work.write("values", "# Ours\nA=file\nB = file\n")
        .write("broken", "A\n");
    work.run("fix my.def -o my.sif --build-arg A=flag --build-arg-file values")
        .exits(0);
    assert!(contains(
        &unpacked(&work.read("my.sif")),
        "flag file default"
    ));

    work.run("check my.def --build-arg D=1")
        .refuses("it has no {{ D }}");
    work.run("check my.def --build-arg-file broken")
        .refuses("broken: line 1 is not NAME=VALUE");
    work.run("check in.tar --build-arg A=1")
        .refuses("--build-arg is for a definition file");
    workspace("%help\n{{ A }}\n")
        .run("fix my.def -o my.sif")
        .refuses("--build-arg A=VALUE");
}

#[test]
fn a_repaired_definition_file_suits_the_sites_builder() {
    let work = workspace("%post\nmake\n");
    let lumi = work.run("fix my.def -o lumi.def --site lumi").exits(0);
    lumi.prints("singularity build lumi.sif lumi.def")
        .prints("builds with proot");
    assert!(
        !work.text("lumi.def").contains("%setup")
            && work.text("lumi.def").contains("lumi.clean.tar")
    );

    work.write(
        "in.tar",
        quiet_image()
            .with_layer(crate::support::python::glibc_python())
            .docker_archive(),
    );
    work.run("fix my.def -o old.def --glibc 2.36")
        .prints("apptainer build --ignore-fakeroot-command ");
}

#[test]
fn a_changed_base_of_any_stage_makes_a_batch_item_stale() {
    let work = workspace(&format!(
        "Stage: one\n\n{}",
        HEADER.replace("in.tar", "last.tar")
    ));
    work.write("last.tar", quiet_image().docker_archive())
        .write("list", "my.def\n");
    let batch = "batch list --out-dir out --to def";
    work.run(batch).prints("1 written");
    work.run(batch).prints("1 skipped");
    work.write("in.tar", quiet_image().docker_archive());
    work.run(batch).prints("1 written");
}

//! `--command`, the coverage line, and the test that a SIF gets.

use serde_json::json;

use crate::support::elf::ElfFile;
use crate::support::images::{Image, Tar};
use crate::support::python::glibc_python;
use crate::support::quiet_image;
use crate::support::workspace::{Workspace, contains, unpacked};

fn image() -> Image {
    let tool = Tar::new().program("opt/env/bin/it's", ElfFile::program().dynamic().bytes());
    quiet_image().with_layer(glibc_python().then(tool))
}

fn last_command(work: &Workspace, arguments: &str) -> String {
    let report = work.report(arguments);
    let commands = report["run"]["commands"].as_array().unwrap();
    commands.last().unwrap().as_str().unwrap().to_owned()
}

#[test]
fn the_job_goes_through_the_entrypoint_only_where_that_sets_paths() {
    let work = Workspace::new();
    let entering = |script: &str| {
        image()
            .with_layer(Tar::new().program("enter", script))
            .with("Entrypoint", json!(["/enter"]))
    };
    work.write("a.tar", entering("#!/bin/sh\nexec \"$@\"").docker_archive());
    work.write(
        "b.tar",
        entering("#!/bin/sh\nPATH=/opt/env/bin:$PATH\nexec \"$@\"").docker_archive(),
    );
    assert_eq!(
        last_command(&work, "check a.tar --command sh"),
        "apptainer exec --cleanenv a.sif sh"
    );
    assert_eq!(
        last_command(&work, "check b.tar --command sh"),
        "apptainer run --cleanenv b.sif sh"
    );
    work.run("check a.tar --command sh")
        .prints("sifready fix a.tar -o a.sif --command sh");
}

#[test]
fn the_verdict_says_what_it_covers() {
    let work = Workspace::new();
    work.write("in.tar", image().docker_archive());
    work.run("check in.tar")
        .prints("checked: the image's settings, the command, 3 programs")
        .prints("see --command");
    let coverage = &work.report("check in.tar --select env")["coverage"];
    assert_eq!(coverage["covered"], json!(["the image's settings"]));
    assert!(
        coverage["not_covered"]
            .to_string()
            .contains("rules turned off")
    );
}

#[test]
fn a_sif_gets_a_test_unless_it_has_one() {
    let work = Workspace::new();
    work.write(
        "in.tar",
        image()
            .with("Cmd", json!(["/opt/env/bin/it's"]))
            .docker_archive(),
    );
    work.run("fix in.tar -o once.sif")
        .exits(0)
        .prints("apptainer test");
    work.run("fix once.sif -o twice.sif")
        .exits(0)
        .prints("(no repairs made)");
    let line = r#"program '/lib64/ld-linux-x86-64.so.2' '/opt/env/bin/it'"'"'s' ''"#;
    assert!(contains(&unpacked(&work.read("twice.sif")), line));

    let own = Tar::new().program(".singularity.d/test", "#!/bin/sh\ncheck-it\n");
    work.write("own.tar", image().with_layer(own).docker_archive());
    let run = work.run("fix own.tar -o own.sif").exits(0);
    let bytes = unpacked(&work.read("own.sif"));
    assert!(contains(&bytes, "check-it") && !contains(&bytes, "sifready_test.py"));
    assert!(!run.stdout.contains("apptainer test"));
}

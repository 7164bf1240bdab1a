//! The four formats, audits of many inputs, and the small commands.

use serde_json::json;

use crate::support::elf::ElfFile;
use crate::support::images::*;
use crate::support::workspace::{Workspace, finish};
use crate::support::{quiet_image, sample};

fn fleet() -> Workspace {
    let work = Workspace::new();
    work.write("fleet/a.tar", sample::archive())
        .write("fleet/broken.sif", "x")
        .write("fleet/README", "not an image");
    work.unpack("fleet/sub/layout", &quiet_image().oci_archive(gzip));
    work
}

#[test]
fn an_audit_goes_on_past_an_unreadable_image() {
    let run = fleet()
        .run("check fleet")
        .exits(2)
        .prints("will fail     fleet/a.tar: 2 errors")
        .prints("ready         fleet/sub/layout");
    assert!(run.stderr.starts_with("error: fleet/broken.sif: ") && run.stderr.lines().count() == 1);
}

#[test]
fn json_follows_the_published_schema() {
    let schema = serde_json::from_str(include_str!("../../docs/report.schema.json")).unwrap();
    // The published schema allows for later fields; here every field must be described.
    let strict = serde_json::from_str(&include_str!("../../docs/report.schema.json").replace(
        r#""required""#,
        r#""additionalProperties": false, "required""#,
    ))
    .unwrap();
    let work = fleet();
    for command in [
        "check fleet --site adastra",
        "fix fleet/a.tar -o a.def --set-env A=1",
    ] {
        let document = work.run(&format!("{command} --format json")).json();
        assert_eq!(
            [&schema, &strict]
                .map(|schema| jsonschema::validate(schema, &document)
                    .map_err(|error| error.to_string())),
            [Ok(()), Ok(())]
        );
    }
    assert!(!jsonschema::is_valid(
        &schema,
        &json!({"schema_version": 1, "reports": [{"input": "x"}]})
    ));
}

#[test]
fn sarif_has_results_and_failures() {
    let run = &fleet().run("check fleet --format sarif").json()["runs"][0];
    assert_eq!(
        (&run["results"][0]["ruleId"], &run["results"][0]["level"]),
        (&json!("env-invalid-name"), &json!("error"))
    );
    assert_eq!(
        run["invocations"][0]["toolExecutionNotifications"][0]["locations"][0]["physicalLocation"]
            ["artifactLocation"]["uri"],
        "fleet/broken.sif"
    );
}

#[test]
fn text_from_an_image_stays_text() {
    let work = Workspace::new();
    work.write(
        "in.tar",
        quiet_image()
            .with_env(&["\x1b[2J\u{9b}\r<img src/x>\"`=1"])
            .docker_archive(),
    );
    for format in ["text", "json", "sarif", "html"] {
        let output = finish(
            work.command(&format!("check in.tar --format {format}"))
                .env("CLICOLOR_FORCE", "1"),
            &[],
        )
        .stdout;
        assert!(
            !output.contains("\x1b[2J") && !output.contains(['\u{9b}', '\r']),
            "{format}"
        );
        assert_eq!(output.contains("<img"), format != "html");
    }
}

#[test]
fn many_notes_of_one_rule_are_folded() {
    use crate::support::python::{Dist, glibc_python};
    let lines = |packages: usize, flag: &str| {
        let library =
            ElfFile::library("libx.so").needs_version("libc.so.6", "GLIBC_2.17", "symbol");
        let package = |number| Dist::new(&format!("p{number}"), "1").platform("manylinux1_x86_64");
        let files = (0..packages).fold(glibc_python(), |files, number| {
            files.then(
                package(number)
                    .binary(&format!("p{number}/libx.so"), &library)
                    .installed(),
            )
        });
        let work = Workspace::new();
        work.write("in.tar", quiet_image().with_layer(files).docker_archive());
        let text = work.run(&format!("check in.tar {flag}")).exits(0).stdout;
        (
            text.matches("note[wheel-false-tag]").count(),
            text.contains("and 8 more of this rule"),
        )
    };
    assert_eq!(
        [lines(10, ""), lines(10, "--verbose"), lines(3, "")],
        [(2, true), (10, false), (3, false)]
    );
}

#[test]
fn colour_is_for_terminals() {
    let work = fleet();
    let is_coloured = |variables: &[(&str, &str)]| {
        finish(
            work.command("check fleet/a.tar")
                .envs(variables.iter().copied()),
            &[],
        )
        .stdout
        .contains('\x1b')
    };
    assert_eq!(
        [
            is_coloured(&[]),
            is_coloured(&[("CLICOLOR_FORCE", "1")]),
            is_coloured(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")])
        ],
        [false, true, false]
    );
}

#[test]
fn the_run_command_has_the_flags_that_the_image_needs() {
    let (work, files) = (
        Workspace::new(),
        crate::support::python::glibc_python().file("my app/main.py", ""),
    );
    let image = quiet_image()
        .with_layer(files)
        .with("Cmd", json!(["python3", "main.py"]))
        .with("WorkingDir", json!("/my app"))
        .with("Volumes", json!({"/data": {}}));
    work.write("in.tar", image.docker_archive())
        .write("sample.tar", sample::archive());
    let last = |arguments: &str| {
        work.report(&format!("check {arguments}"))["run"]["commands"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .clone()
    };
    assert_eq!(
        last("in.tar"),
        "apptainer run --pwd '/my app' --cleanenv --writable-tmpfs in.sif"
    );
    assert_eq!(
        last("sample.tar --site lumi"),
        "singularity run --rocm sample.sif"
    );
    work.run("check sample.tar --site adastra")
        .prints("container_submit.py sample.sif");
    assert!(
        !last("sample.tar --site adastra")
            .as_str()
            .unwrap()
            .contains("--rocm")
    );
}

#[test]
fn the_small_commands_work() {
    let work = Workspace::new();
    work.run("explain").prints("jax-missing-module");
    work.run("explain jax-missing-module").prints("pocketfft");
    work.run("explain jax-missing-modul")
        .refuses("did you mean");
    work.run("site list").prints("frontier");
    work.run("site show adastra").prints("source = ");
    work.run("site show adastr")
        .refuses("did you mean `adastra`");
    work.run("site probe --name here -o here.toml").exits(0);
    work.run("site show here.toml").prints("name = \"here\"");
    work.run("completions bash").prints("--unsafe-fixes");
}

//! What `fix` changes in an archive, and what it leaves.

use serde_json::{Value, json};

use crate::support::images::*;
use crate::support::python::{glibc_python, needing};
use crate::support::workspace::{Workspace, contains, unpacked};
use crate::support::{quiet_image, sample};

/// The manifest and config of an OCI layout.
fn documents(work: &Workspace, layout: &str) -> (Value, Value) {
    let read = |name: String| {
        serde_json::from_slice::<Value>(&work.read(&format!("{layout}/{name}"))).unwrap()
    };
    let blob = |descriptor: &Value| {
        read(format!(
            "blobs/{}",
            descriptor["digest"].as_str().unwrap().replace(':', "/")
        ))
    };
    let manifest = blob(&read("index.json".into())["manifests"][0]);
    let config = blob(&manifest["config"]);
    (manifest, config)
}

fn fixed(image: &Image, flags: &str) -> (Value, Value) {
    let work = Workspace::new();
    work.write("in.tar", image.oci_archive(gzip))
        .run(&format!("fix in.tar -o out --to oci {flags}"))
        .exits(0);
    documents(&work, "out")
}

#[test]
fn the_sample_is_repaired_and_the_next_command_is_printed() {
    let work = Workspace::new();
    work.write("in.tar", sample::archive())
        .run("check in.tar")
        .exits(1)
        .prints("sifready fix in.tar -o in.sif");
    work.run("fix in.tar -o out.tar")
        .exits(0)
        .prints("apptainer build out.sif docker-archive:out.tar\n  apptainer run --rocm out.sif");
    assert!(work.faults("out.tar --site adastra").is_empty());
}

#[test]
fn layers_and_unknown_fields_survive() {
    let mut image = quiet_image()
        .with_env(&["a.b=1"])
        .with("Healthcheck", json!({"Test": ["CMD", "true"]}));
    image.config["docker_version"] = json!("24.0");
    let (manifest, config) = fixed(&image, "");
    assert_eq!(manifest["layers"].as_array().unwrap().len(), 1);
    assert_eq!(
        manifest["layers"][0]["digest"],
        format!("sha256:{}", sha256(&gzip(&image.layers[0])))
    );
    assert_eq!(
        (
            &config["docker_version"],
            &config["config"]["Healthcheck"]["Test"][1]
        ),
        (&json!("24.0"), &json!("true"))
    );
    assert_eq!(
        fixed(&quiet_image(), "").0["config"]["digest"],
        format!("sha256:{}", sha256(&quiet_image().config_bytes()))
    );
}

#[test]
fn zstd_is_transcoded_unless_the_target_reads_it() {
    let work = Workspace::new();
    work.write(
        "in.tar",
        quiet_image()
            .with_layer(Tar::new().file("big", vec![7; 5 << 20]))
            .oci_archive(zstd),
    );
    for (flags, ending) in [
        ("", "+gzip"),
        ("--runtime apptainer-1.3.6", "+gzip"),
        ("--runtime apptainer-1.4.5", "+zstd"),
    ] {
        work.run(&format!("fix in.tar -o out --to oci --force {flags}"))
            .exits(0);
        assert!(
            documents(&work, "out").0["layers"][1]["mediaType"]
                .as_str()
                .unwrap()
                .ends_with(ending),
            "{flags}"
        );
        assert!(work.faults(&format!("out {flags}")).is_empty());
    }
}

#[test]
fn users_can_drop_keep_set_and_rename() {
    let image = quiet_image().with_env(&[
        "JUNK_A=1",
        "JUNK_B=1",
        "XLA_BRANCH=main",
        "old.name=v",
        "COLON:/a=b",
    ]);
    let flags = "--drop-env JUNK_* --keep-env XLA_B* --keep-env JUNK_B --set-env CUDA_VISIBLE_DEVICES=a=b --rename-env old.name=NAME --rename-env COLON=C";
    assert_eq!(
        fixed(&image, flags).1["config"]["Env"],
        json!([
            "PATH=/bin",
            "JUNK_B=1",
            "XLA_BRANCH=main",
            "NAME=v",
            "C=/a=b",
            "CUDA_VISIBLE_DEVICES=a=b"
        ])
    );

    Workspace::new()
        .run("fix in.tar -o out.tar --set-env a.b=1")
        .refuses("not a variable name");
}

#[test]
fn a_search_path_that_is_set_has_the_old_value_wherever_it_is_named() {
    // To `man`, an empty element stands for its default folders.
    let image = quiet_image().with_env(&["MANPATH=/man:"]);
    for (request, wanted) in [
        ("PATH=/x:$PATH", ["PATH=/x:/bin", "MANPATH=/man:"]),
        (
            "PATH=$PATH:/x:${PATH}",
            ["PATH=/bin:/x:/bin", "MANPATH=/man:"],
        ),
        ("MANPATH=/x:$MANPATH", ["PATH=/bin", "MANPATH=/x:/man:"]),
    ] {
        let (_, config) = fixed(&image, &format!("--set-env {request}"));
        assert_eq!(config["config"]["Env"], json!(wanted), "{request}");
    }
}

#[test]
fn fixing_twice_changes_nothing() {
    let files = Tar::new()
        .folder("root")
        .mode(0o700)
        .program("root/app/run.sh", "#!/bin/sh\n")
        .mode(0o700)
        .hardlink("root/app/same", "root/app/run.sh")
        .symlink("tmp", "gone");
    let image = quiet_image()
        .with_layer(files)
        .with_env(&["A=`", "B=$x", "a.b=1", "PYTHONPATH=:/x"])
        .with("WorkingDir", json!("/root/app"))
        .with("Cmd", json!(["./run.sh"]));
    let work = Workspace::new();
    work.write("in.tar", image.docker_archive())
        .run("fix in.tar -o once.tar --unsafe-fixes")
        .exits(0)
        .prints("Docker no longer sees: A");
    work.run("fix once.tar -o twice.tar --unsafe-fixes --fail-on warning")
        .exits(0)
        .prints("(no repairs made)");
    work.run("fix in.tar -o again.tar --unsafe-fixes --jobs 1")
        .exits(0);
    assert!(
        work.read("once.tar") == work.read("twice.tar")
            && work.read("once.tar") == work.read("again.tar")
    );
}

#[test]
fn opt_in_repairs_wait_to_be_asked() {
    let image = quiet_image().with_env(&["PS1=x"]);
    assert_eq!(
        fixed(&image, "").1["config"]["Env"],
        json!(["PATH=/bin", "PS1=x"])
    );
    assert_eq!(
        fixed(&image, "--apply env-reserved-name").1["config"]["Env"],
        json!(["PATH=/bin"])
    );
}

#[test]
fn what_remains_decides_the_status_and_the_output_is_still_written() {
    let work = Workspace::new();
    work.write(
        "in.tar",
        quiet_image()
            .with_layer(glibc_python())
            .with_layer(needing("libm.so.6", "GLIBC_2.38").installed())
            .docker_archive(),
    );
    work.run("fix in.tar -o dry.tar --dry-run")
        .exits(1)
        .prints("would write");
    work.run("fix in.tar -o out.tar")
        .exits(1)
        .prints("GLIBC_2.38");
    work.run("check out.tar --fail-on never").exits(0);
    work.run("check out.tar --ignore wheel-needs-newer-libc")
        .exits(0);
    assert_eq!(work.names(""), ["in.tar", "out.tar"]);
}

#[test]
fn the_input_and_an_earlier_output_are_protected() {
    let work = Workspace::new();
    work.write("in.tar", quiet_image().docker_archive())
        .unpack("layout", &quiet_image().oci_archive(gzip))
        .write("mine/data", "x")
        .write("out.tar", "x");
    std::fs::hard_link(work.path("in.tar"), work.path("same.tar")).unwrap();
    for arguments in [
        "in.tar -o ./in.tar",
        "docker-archive:in.tar -o same.tar",
        "oci:layout -o layout --to oci",
        "layout -o layout/x.sif",
    ] {
        work.run(&format!("fix {arguments} --force"))
            .refuses("is the input");
    }
    work.run("fix in.tar -o out.tar").refuses("pass --force");
    work.run("fix in.tar -o mine --to oci --force")
        .refuses("not an OCI layout");
    work.run("fix in.tar -o out.img").refuses("pass --to");
}

#[test]
fn a_secret_is_in_no_report_and_no_output() {
    let secret = format!("ghp_{}", "x9Y".repeat(12));
    let mut image = quiet_image()
        .with_env(&[&format!("GH_TOKEN={secret}"), &format!("OTHER:{secret}")])
        .with("Labels", json!({"note": format!("made with {secret}")}));
    image.config["history"] =
        json!([{"created_by": format!("RUN git clone https://{secret}@host/x")}]);
    image.config["container_config"] = image.config["config"].clone();
    let work = Workspace::new();
    work.write("in.tar", image.docker_archive());
    for format in ["text --verbose", "json", "sarif", "html"] {
        for command in [
            "check in.tar",
            "fix in.tar -o out.tar --force",
            "fix in.tar -o out.sif --force",
            "fix in.tar -o out.def --force",
        ] {
            let run = work.run(&format!("{command} --format {format}"));
            assert!(
                !run.stdout.contains(&secret[..12])
                    && (format == "sarif" || run.stdout.contains("GH_TOKEN")),
                "{command} {format}"
            );
        }
    }
    assert!(
        ["out.tar", "out.sif", "out.def"]
            .iter()
            .all(|output| !contains(&unpacked(&work.read(output)), &secret[..12]))
    );
    assert!(work.faults("out.sif").is_empty() && work.faults("out.tar").is_empty());
    assert!(work.faults("out.def").is_empty());
    assert!(!contains(&work.read("out.clean.tar"), &secret[..12]));
}

#[test]
fn the_library_does_what_the_command_does() {
    let (work, mut options) = (Workspace::new(), sifready::FixOptions::default());
    options.set_env.push(("A".into(), "1".into()));
    let report = sifready::fix("testdata/sample.tar", work.path("out.sif"), &options).unwrap();
    assert_eq!(
        (report.verdict, report.changes[0].rule.as_deref()),
        (sifready::Verdict::Ready, None)
    );
    assert_eq!(
        sifready::check(work.path("out.sif"), &options.common)
            .unwrap()
            .worst(),
        Some(sifready::Severity::Note)
    );
    assert!(
        sifready::check(work.path("absent"), &options.common)
            .unwrap_err()
            .to_string()
            .contains("absent")
    );
    assert!(
        sifready::rules()
            .iter()
            .any(|rule| rule.id() == "env-secret" && rule.severity() == sifready::Severity::Warning)
    );
}

#[test]
fn the_step_that_wrote_a_credential_is_in_no_report_and_no_output() {
    let files = Tar::new()
        .file("root/.pgpass", "db:5432:*:app:sunshine")
        .file("opt/closed", "x")
        .mode(0);
    let mut image = quiet_image().with_layer(files);
    let step = json!({"created_by": "RUN echo db:5432:*:app:sunshine >~/.pgpass"});
    for history in [json!([{"created_by": "base"}, step]), json!([step])] {
        image.config["history"] = history;
        let work = Workspace::new();
        work.write("in.tar", image.docker_archive());
        for format in ["text", "json", "sarif", "html"] {
            assert!(
                !work
                    .run(&format!("check in.tar -v --format {format}"))
                    .prints(".pgpass")
                    .stdout
                    .contains("sunshine")
            );
        }
        work.run("fix in.tar -o out.tar")
            .exits(0)
            .prints("blank step");
        assert!(!contains(&work.read("out.tar"), "sunshine >"));
    }
}

#[test]
fn repairs_go_on_until_nothing_is_left_or_say_why_not() {
    use crate::support::elf::ElfFile;
    let name = |number: usize| format!("lib{number}.so");
    let mut files = crate::support::python::glibc_python().program(
        "bin/sh",
        ElfFile::program().dynamic().needs(&name(0)).bytes(),
    );
    for number in 0..12 {
        let needed = if number < 11 {
            name(number + 1)
        } else {
            "libc.so.6".into()
        };
        files = files.file(
            &format!("opt/{number}/{}", name(number)),
            ElfFile::library(&name(number)).needs(&needed).bytes(),
        );
    }
    let work = Workspace::new();
    work.write("in.tar", quiet_image().with_layer(files).docker_archive());
    work.run("fix in.tar -o once.sif --unsafe-fixes").exits(0);
    work.run("fix once.sif -o twice.sif --unsafe-fixes")
        .exits(0)
        .prints("(no repairs made)");

    work.write(
        "quarrel.toml",
        "format_version = 1\n[policy]\ndenied_env = ['A']\nrequired_env = ['A=1']",
    );
    work.run("fix in.tar -o out.sif --unsafe-fixes --site quarrel.toml")
        .refuses("another undoes it");
}

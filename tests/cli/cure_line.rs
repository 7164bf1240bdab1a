//! The command that a report prints where errors remain. The second tier runs such commands.

use serde_json::Value;

use crate::packages::{pure, python_image};
use crate::support::imports::standard_library;
use crate::support::python::Dist;
use crate::support::workspace::{Workspace, finish};

/// A package that needs `old` from another.
fn user_of(provider: &str) -> Dist {
    Dist::new("app", "1.0").text("app.py", format!("from {provider} import old\n"))
}

fn workspace(packages: &[Dist]) -> Workspace {
    let work = Workspace::new();
    let with_library = python_image().with_layer(standard_library());
    let image = packages.iter().fold(with_library, |image, package| {
        image.with_layer(package.installed())
    });
    work.write("in.tar", image.docker_archive());
    work
}

fn first_command(report: &Value) -> &str {
    report["run"]["commands"][0].as_str().unwrap()
}

#[test]
fn a_dependency_is_left_to_mend() {
    let work = workspace(&[user_of("base").requires("base"), pure("base", "3.0")]);
    let checked = work.report("check in.tar --glibc 2.28");
    assert_eq!(
        first_command(&checked),
        "sifready fix in.tar -o in.sif --glibc 2.28 --mend"
    );

    let fixed = work
        .write("main.py", "")
        .report("fix in.tar -o app.sif --add main.py:/opt/main.py");
    assert_eq!(
        first_command(&fixed),
        "sifready fix app.sif -o app-mended.sif --mend"
    );
    let job = fixed["run"]["commands"].as_array().unwrap().last().unwrap();
    assert!(job.as_str().unwrap().contains(" app-mended.sif"), "{job}");
    assert_eq!(
        first_command(&work.report("check app.sif")),
        "sifready fix app.sif -o app-fixed.sif --mend"
    );
}

#[test]
fn the_vendors_package_is_never_the_one_to_go_back() {
    let work = workspace(&[
        user_of("triton").requires("triton>=3.0.1"),
        pure("triton", "3.0.2"),
    ]);
    let report = work.report("check in.tar");
    assert_eq!(
        first_command(&report),
        "sifready fix in.tar -o in.sif --pip 'app<1.0'"
    );

    let work = workspace(&[
        user_of("triton").requires("triton>=2"),
        pure("triton", "3.0.2"),
    ]);
    let report = work.report("check in.tar");
    assert_eq!(
        first_command(&report),
        "sifready fix in.tar -o in.sif --pip=-U --pip app"
    );
}

#[test]
fn a_missing_library_needs_run() {
    let opener =
        Dist::new("app", "1.0").text("app.py", "import ctypes\nctypes.CDLL('libGL.so.1')\n");
    let report = workspace(&[opener]).report("check in.tar");
    assert_eq!(
        first_command(&report),
        "sifready fix in.tar -o in.sif --mend --run"
    );
}

#[test]
fn a_library_that_the_command_opens_is_one_finding() {
    let work = workspace(&[]);
    work.write(
        "main",
        "#!/usr/bin/python3\nimport ctypes\nctypes.CDLL('libGL.so.1')\n",
    )
    .shell("chmod +x main")
    .exits(0);
    assert_eq!(
        work.faults("in.tar --add main:/usr/bin/main --command main"),
        ["loader-missing-library"]
    );
}

#[test]
fn a_script_is_mended_at_its_source_or_else_in_the_image() {
    let work = workspace(&[]);
    work.write("app/main", "#!/usr/bin/python3\n");
    let job = "--command /opt/app/main";
    work.run(&format!("fix in.tar -o app.sif --add app:/opt/app {job}"))
        .exits(1)
        .prints("run `chmod +x app/main`, and add the file again");
    work.run(&format!("check app.sif {job}"))
        .exits(1)
        .prints("--post 'chmod +x /opt/app/main'");
}

#[test]
fn what_no_flag_mends_is_named() {
    let work = workspace(&[user_of("labtools")]);
    let report = work.report("fix in.tar -o app.sif");
    assert!(!first_command(&report).starts_with("sifready"), "{report}");
    let note = report["run"]["notes"][0].as_str().unwrap();
    assert!(note.contains("cannot mend python-import-fails"), "{note}");
}

#[test]
fn mend_needs_uv_only_for_a_cure() {
    let without_uv = |work: Workspace| {
        finish(
            work.command("check in.tar --mend")
                .env("PATH", "/nonexistent"),
            &[],
        )
    };
    without_uv(workspace(&[pure("base", "3.0")])).exits(0);
    without_uv(workspace(&[
        user_of("base").requires("base"),
        pure("base", "3.0"),
    ]))
    .refuses("pip install uv");
}

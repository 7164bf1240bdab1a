//! Which Python gets the packages, and where a Python finds them.

use serde_json::{Value, json};

use crate::packages::{pure, put_wheel, python_image};
use crate::support::elf::ElfFile;
use crate::support::fake_uv;
use crate::support::images::{Image, Tar};
use crate::support::imports::standard_library;
use crate::support::python::{Dist, SITE};
use crate::support::workspace::{Workspace, finish};

fn workspace(image: Image) -> Workspace {
    let work = Workspace::new();
    work.write("in.tar", image.docker_archive());
    work
}

fn interpreter(path: &str) -> Tar {
    Tar::new().program(path, ElfFile::program().dynamic().bytes())
}

fn venv(settings: &str) -> Tar {
    Tar::new()
        .file("v/pyvenv.cfg", format!("home = /usr/bin\n{settings}"))
        .symlink("v/bin/python3", "/usr/bin/python3")
        .folder("v/lib/python3.11/site-packages")
}

/// The Python and the folder of the first addition.
fn target(report: &Value) -> [&str; 2] {
    ["python", "path"].map(|key| report["added"][0][key].as_str().expect(key))
}

#[test]
fn packages_go_where_the_new_path_leads() {
    let work = workspace(python_image().with_layer(venv("")));
    put_wheel(&work, "house", &pure("a", "1"));
    let fix = "fix in.tar -o out.sif --force --add-wheels house --set-env PATH=/v/bin:$PATH";
    assert_eq!(
        target(&work.report(fix)),
        ["/v/bin/python3", "/v/lib/python3.11/site-packages"]
    );
    work.run(fix).prints("/v/bin/python3");
}

#[test]
fn pip_in_post_installs_for_the_python_of_its_first_line() {
    for first_line in ["#!/opt/py/bin/python3.9", "#!/usr/bin/env python3.9"] {
        let files = interpreter("opt/py/bin/python3.9")
            .program("usr/bin/pip", format!("{first_line}\nimport pip\n"));
        let work = workspace(
            python_image()
                .with_layer(files)
                .with("Env", json!(["PATH=/usr/bin:/bin:/opt/py/bin"])),
        );
        fake_uv::choosing(&work, &put_wheel(&work, "house", &pure("a", "1")), None);
        work.write(
            "my.def",
            "Bootstrap: docker-archive\nFrom: in.tar\n%post\npip install a\n",
        );
        let mut fix = fake_uv::command(&work, "fix my.def -o my.sif --format json");
        assert_eq!(
            target(&finish(&mut fix, &[]).json()["reports"][0]),
            [
                "/opt/py/bin/python3.9",
                "/opt/py/lib/python3.9/site-packages"
            ]
        );
    }
}

#[test]
fn red_hat_s_platform_python_is_not_the_newest_one() {
    let files = interpreter("usr/libexec/platform-python3.6")
        .symlink("usr/bin/python3.6", "/usr/libexec/platform-python3.6")
        .symlink("usr/bin/python3", "python3.6")
        .file("usr/lib64/python3.6/os.py", "")
        .file("usr/lib/python3.11/os.py", "");
    let work = workspace(python_image().with_layer(files));
    put_wheel(&work, "house", &pure("a", "1"));
    assert_eq!(
        target(&work.report("check in.tar --add-wheels house")),
        [
            "/usr/bin/python3",
            "/usr/local/lib64/python3.6/site-packages"
        ]
    );
}

#[test]
fn conda_s_free_threaded_python_takes_its_own_wheels() {
    let files = interpreter("conda/bin/python3.14")
        .symlink("conda/bin/python3", "python3.14")
        .file("conda/lib/python3.14t/os.py", "");
    let work = workspace(
        python_image()
            .with_layer(files)
            .with("Env", json!(["PATH=/conda/bin:/bin"])),
    );
    let check = |tags| {
        let wheel = put_wheel(&work, ".", &Dist::new("a", "1").python(tags));
        format!("check in.tar --add-wheels {wheel}")
    };
    assert_eq!(
        target(&work.report(&check("cp314-cp314t"))),
        ["/conda/bin/python3", "/conda/lib/python3.14t/site-packages"]
    );
    for tags in ["cp314-cp314", "cp39-abi3"] {
        work.run(&check(tags)).refuses("cp314-cp314t-");
    }
}

/// Whether `check` says that the command fails, in an image with these files and variables.
fn fails(command: &str, files: &Tar, variables: &[&str]) -> bool {
    let words: Vec<&str> = command.split(' ').collect();
    let image = python_image()
        .with_layer(standard_library().file("app/main.py", "import helper\n"))
        .with_layer(files.clone())
        .with_env(variables)
        .with("Cmd", json!(words));
    let faults = workspace(image).faults("in.tar");
    faults.contains(&"python-import-fails".to_owned())
}

#[test]
fn a_module_is_found_wherever_python_looks() {
    let command = "python3 /app/main.py";
    let in_folder = |folder: &str| Tar::new().file(&format!("{folder}/helper.py"), "");

    let of_the_user = in_folder("opt/user/lib/python3.11/site-packages");
    assert!(fails(command, &of_the_user, &[]));
    assert!(!fails(command, &of_the_user, &["PYTHONUSERBASE=/opt/user"]));

    let zipped = Tar::new().file("usr/lib/python311.zip", "PK");
    assert!(!fails(command, &zipped, &[]));

    let linked = in_folder(&format!("{SITE}/ab"));
    assert!(fails(command, &linked, &[]));
    let linked = linked.file(&format!("{SITE}/a.pth"), "ab\n");
    assert!(!fails(command, &linked, &[]));

    let in_venv = |settings| {
        let files = in_folder(SITE).then(venv(settings));
        fails("/v/bin/python3 /app/main.py", &files, &[])
    };
    assert!(in_venv("include-system-site-packages = false\n"));
    assert!(!in_venv(""));
}

#[test]
fn a_safe_path_hides_the_script_s_folder() {
    let beside = Tar::new().file("app/helper.py", "");
    let safe = ["PYTHONSAFEPATH=1"];
    assert!(!fails("python3 /app/main.py", &beside, &[]));
    assert!(fails("python3 -I /app/main.py", &beside, &[]));
    assert!(fails("python3 -uP /app/main.py", &beside, &[]));
    assert!(fails("python3 /app/main.py", &beside, &safe));
    assert!(!fails("python3 -E /app/main.py", &beside, &safe));
    assert!(!fails(
        "python3 /app/main.py",
        &beside,
        &["PYTHONSAFEPATH="]
    ));

    let on_the_path = ["PYTHONPATH=/app"];
    assert!(!fails("python3 -P /app/main.py", &beside, &on_the_path));
    assert!(fails("python3 -I /app/main.py", &beside, &on_the_path));
}

#[test]
fn a_python_that_ignores_variables_misses_the_image_s_pythonpath() {
    let elsewhere = Tar::new().file("extra/helper.py", "");
    let on_the_path = ["PYTHONPATH=/extra"];
    assert!(!fails("python3 /app/main.py", &elsewhere, &on_the_path));
    assert!(fails("python3 -E /app/main.py", &elsewhere, &on_the_path));
}

#[test]
fn a_python_before_3_11_knows_no_safe_path() {
    let files = interpreter("old/bin/python3.9")
        .file("old/lib/python3.9/os.py", "")
        .file("app/main.py", "import helper\n");
    let command = "/old/bin/python3.9 /app/main.py";
    assert!(fails(command, &files, &["PYTHONSAFEPATH=1"]));
    let files = files.file("app/helper.py", "");
    assert!(!fails(command, &files, &["PYTHONSAFEPATH=1"]));
}

#[test]
fn a_script_can_ask_for_a_safe_path() {
    let with = |script: &str| {
        let files = Tar::new()
            .file("app/helper.py", "")
            .program("app/start", script);
        fails("/app/start", &files, &[])
    };
    assert!(!with("#!/bin/sh\nexec python3 /app/main.py\n"));
    assert!(with("#!/bin/sh\nexec python3 -I /app/main.py\n"));
    assert!(with("#!/bin/sh\nPYTHONSAFEPATH=1 python3 /app/main.py\n"));
    assert!(!with("#!/bin/sh\nPYTHONSAFEPATH=1\npython3 /app/main.py\n"));
    assert!(with("#!/bin/sh\nPYTHONPATH=/app python3 -I /app/main.py\n"));
    assert!(!with("#!/usr/bin/python3\nimport helper\n"));
    assert!(with("#!/usr/bin/python3 -I\nimport helper\n"));
}

//! With no flag, a SIF does under every runtime what its image did under Docker.

use std::path::PathBuf;

use serde_json::json;

use crate::support::images::{Image, Tar};
use crate::support::peers::*;
use crate::support::python::{Dist, SITE};
use crate::support::workspace::Workspace;

/// Red Hat's patch 00251 for `site`, which adds /usr/local only while the user site is on.
const RED_HATS_SITE: &str = "import site\nif site.ENABLE_USER_SITE:\n    site.addsitedir('/usr/local/lib/python3.11/site-packages')\n";

/// Debian's Python with only what these tests need, since each start unpacks the SIF. It has no settings of Debian's.
fn python_layer() -> PathBuf {
    cached("small-python.tar", |tar| {
        let script = format!(
            "mkdir root; tar -C root -xf {} ./usr/bin/python3 ./usr/bin/python3.11 ./usr/lib/python3.11
             cp -L --parents $(ldd root/usr/bin/python3.11 | grep -o '/[^ ]*') root
             cd root/usr/lib/python3.11; rm -rf sitecustomize.py config-* pydoc_data test asyncio unittest xml
             find . -name __pycache__ -prune -exec rm -r {{}} +
             cd ../../..; tar --sort=name -cf {} *",
            peer("debian12.tar").display(),
            tar.display()
        );
        Workspace::new().shell(&script).exits(0);
    })
}

pub fn with_python(files: Tar) -> Image {
    let mut image = busybox().with("Env", json!(["PATH=/usr/bin:/bin"]));
    image.layers.push(std::fs::read(python_layer()).unwrap());
    image.with_layer(files)
}

fn converted(image: &Image) -> Workspace {
    let work = Workspace::new();
    work.write("in.tar", image.docker_archive())
        .run("fix in.tar -o out.sif")
        .exits(0);
    work
}

fn demo(site: &str) -> Tar {
    let dist = Dist::new("demo", "1").text("demo.py", "print('of the image')\n");
    dist.installed_in(site)
}

fn red_hat() -> Image {
    let files = demo(SITE)
        .file("etc/redhat-release", "")
        .file("usr/lib/python3.11/sitecustomize.py", RED_HATS_SITE);
    with_python(files)
}

#[test]
fn the_image_s_packages_win_over_those_in_the_home_folder() {
    let in_roots_home = demo("root/.local/lib/python3.11/site-packages");
    for image in [
        with_python(demo(DIST_PACKAGES)),
        with_python(in_roots_home),
        red_hat(),
    ] {
        let work = converted(&image);
        work.write(
            "user/.local/lib/python3.11/site-packages/demo.py",
            "print('of the host')\n",
        );
        let home = work.path("user").display().to_string();
        let import = |runtime: Runtime, flags: &str| {
            let action = format!("exec --home {home}{flags}");
            runtime.start(&action, "out.sif", &["python3", "-c", "import demo"])
        };
        for runtime in each_runtime(&work) {
            import(runtime, "").prints("of the image");
        }
        let way_back = format!(" --env PYTHONUSERBASE={home}/.local");
        import(each_runtime(&work).next().unwrap(), &way_back).prints("of the host");
    }
}

#[test]
fn the_sif_s_test_fails_where_python_finds_fewer_packages_than_the_scan() {
    let work = converted(&red_hat());
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    runtime
        .start("test", "out.sif", &[])
        .exits(0)
        .prints("import 1 of 1 packages");
    runtime
        .start("test --env PYTHONNOUSERSITE=1", "out.sif", &[])
        .exits(1)
        .prints("finds 0 of the image's 1 packages");
}

#[test]
fn a_host_variable_is_dropped_only_where_it_names_a_missing_file() {
    let image = busybox()
        .with_layer(Tar::new().program("bin/curl", "#!/bin/sh\n"))
        .with_env(&["JAVA_HOME=/opt/images-own"]);
    let work = converted(&image);
    work.run("fix in.tar -o plain.sif --ignore host-variables")
        .exits(0);
    let of_the_host = [
        "SSL_CERT_FILE=/etc/pki/missing.pem",
        "PROJ_LIB=/missing folder/it's",
        "CURL_CA_BUNDLE=/etc/passwd",
        "CC=gcc",
        "MY_DATA=/missing",
        "JAVA_HOME=/missing",
        "PIP_CERT=/missing",
        "SINGULARITYENV_GDAL_DATA=/by/prefix",
    ];
    for runtime in each_runtime(&work) {
        let mode = if runtime.name == CE {
            "--userns"
        } else {
            "--unsquash"
        };
        let seen = |sif| {
            let words = ["exec", mode, "--env", "PIP_CERT=/by/flag", sif, "env"];
            runtime.call_with(&of_the_host, &words).exits(0).stdout
        };
        let environment = seen("out.sif");
        let value_of = |name: &str| {
            let mut lines = environment.lines();
            lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
        };
        for (name, value) in [
            ("SSL_CERT_FILE", None),
            ("PROJ_LIB", None),
            ("CURL_CA_BUNDLE", Some("/etc/passwd")),
            ("CC", Some("gcc")),
            ("MY_DATA", Some("/missing")),
            ("JAVA_HOME", Some("/opt/images-own")),
            ("PIP_CERT", Some("/by/flag")),
            ("GDAL_DATA", Some("/by/prefix")),
        ] {
            assert_eq!(value_of(name), value, "{name} under {}", runtime.name);
        }
        assert!(!environment.contains("__sifready"));
        assert!(seen("plain.sif").contains(of_the_host[0]));
    }
}

#[test]
fn what_the_entrypoint_activates_is_active_under_exec() {
    let activate =
        "VIRTUAL_ENV=/opt/venv\nexport VIRTUAL_ENV\nPATH=\"$VIRTUAL_ENV/bin:$PATH\"\nexport PATH\n";
    let files = Tar::new()
        .file("opt/venv/pyvenv.cfg", "")
        .file("opt/venv/bin/activate", activate)
        .program(
            "opt/venv/bin/solve",
            "#!/bin/sh\necho \"in $VIRTUAL_ENV\"\n",
        )
        .program(
            "enter",
            "#!/bin/sh\n. /opt/venv/bin/activate\nexec \"$@\"\n",
        );
    let work = converted(
        &busybox()
            .with_layer(files)
            .with("Entrypoint", json!(["/enter"])),
    );
    work.run("fix in.tar -o plain.sif --ignore start-path")
        .exits(0);
    for runtime in each_runtime(&work) {
        for (action, sif) in [
            ("exec", "out.sif"),
            ("run", "out.sif"),
            ("run", "plain.sif"),
        ] {
            runtime
                .start(action, sif, &["solve"])
                .prints("in /opt/venv");
        }
        let skipped = runtime.start("exec", "plain.sif", &["solve"]);
        assert!(skipped.stderr.contains("not found"), "{skipped:?}");
    }
}

#[test]
fn the_printed_writable_tmpfs_works_whoever_owns_the_files() {
    let script = "#!/bin/sh -e\necho x >/var/state\necho y >>/opt/app/log\nexec \"$@\"\n";
    let files = Tar::new().program("init", script).file("opt/app/log", "");
    let work = converted(
        &busybox()
            .with_layer(files)
            .with("Entrypoint", json!(["/init"])),
    );
    let report = work.report("fix in.tar -o out.sif --force");
    assert_eq!(
        report["run"]["commands"][0],
        "apptainer run --writable-tmpfs out.sif"
    );
    // SingularityCE 3.9 has an overlay only where it is installed setuid.
    for runtime in each_runtime(&work).filter(|runtime| runtime.name != CE) {
        runtime
            .start("run --writable-tmpfs", "out.sif", &["echo", "ran"])
            .prints("ran");
    }

    // As under a setuid runtime: root owns the files and mounts the overlay, and the job is another user's.
    let as_a_user = |name: &str| {
        work.shell(&format!(
            "unsquashfs -q -n -o $(grep -abo hsqs {name}.sif | head -1 | cut -d: -f1) -d {name} {name}.sif
             PATH={}:$PATH apptainer run --no-home --writable-tmpfs --security uid:1234,gid:1234 {name} echo ran",
            peer(NEW).join("bin").display()
        ))
    };
    as_a_user("out").prints("ran");
    work.run("fix in.tar -o plain.sif --ignore write-at-start")
        .exits(0);
    assert!(as_a_user("plain").stderr.contains("Permission denied"));
}

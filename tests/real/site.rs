//! The job against a whole site: processors, a read-only image, the host's home and fakeroot, and real kernel files.

use serde_json::json;

use crate::support::images::Tar;
use crate::support::peers::*;
use crate::support::processors::{BUILDS, on_haswell};
use crate::support::workspace::{Finished, Workspace};

#[test]
fn qemu_agrees_on_which_programs_run() {
    let mut refused = 0;
    for flags in BUILDS {
        let (runs, faults) = on_haswell(flags);
        assert_eq!(faults.len(), usize::from(!runs), "{flags}: {faults:?}");
        refused += usize::from(!runs);
    }
    assert_eq!(refused, 4);
}

/// Runs the first `apptainer` command that a report prints, after taking out `without`.
fn run_printed(work: &Workspace, arguments: &str, without: &str) -> Finished {
    let report = work.report(arguments);
    let lines = report["run"]["commands"].as_array().unwrap().iter();
    let mut lines = lines.filter_map(|line| {
        // The runtime is started with an empty environment anyway.
        let line = line.as_str()?.trim_start_matches("env - PATH=\"$PATH\" ");
        line.strip_prefix("apptainer ")
    });
    let line = lines.next().unwrap().replace(without, "");
    let (action, rest) = line.split_once(' ').unwrap();
    let mode = if action == "build" {
        "--ignore-subuid"
    } else {
        "--unsquash"
    };
    let start = Runtime { name: NEW, work }.words(&[]).join(" ");
    work.shell(&format!("{start} {action} {mode} {rest}"))
}

#[test]
fn a_write_at_the_start_needs_the_printed_flag_and_s6_its_repair() {
    let work = Workspace::new();
    let init = Tar::new().program("init", "#!/bin/sh -e\necho x >/var/state\nexec \"$@\"\n");
    let image = || {
        busybox()
            .with_layer(init.clone())
            .with("Entrypoint", json!(["/init"]))
    };
    work.write("in.tar", image().docker_archive()).write(
        "s6.tar",
        image()
            .with_layer(Tar::new().folder("etc/s6-overlay"))
            .docker_archive(),
    );
    assert_eq!(work.faults("in.tar"), ["write-at-start"]);
    let fix = "fix in.tar -o in.sif --force";
    assert!(
        run_printed(&work, fix, "--writable-tmpfs")
            .stderr
            .contains("Read-only file system")
    );
    run_printed(&work, fix, "").exits(0);

    run_printed(
        &work,
        "fix s6.tar -o s6.sif --apply write-at-start",
        "--writable-tmpfs",
    )
    .exits(0);
}

#[test]
fn a_cache_can_be_written_after_its_repair() {
    let work = Workspace::new();
    // As Triton and Hugging Face choose their folder.
    let tool = "#!/bin/sh -e\nfolder=${HF_HOME:-$HOME/.cache/huggingface}\nbusybox mkdir -p $folder\necho x >$folder/a\n";
    let files = Tar::new()
        .program("opt/app/bin/download", tool)
        .program("bin/bash", "#!/bin/sh\nexec sh \"$@\"\n");
    work.write(
        "in.tar",
        busybox()
            .with_layer(files)
            .with_env(&["HF_HOME=/opt/cache"])
            .docker_archive(),
    );
    for engine in ["--workflow snakemake", "--workflow nextflow", ""] {
        let fix = format!("fix in.tar -o out.sif --force --command download {engine}");
        assert!(
            run_printed(
                &work,
                &format!("{fix} --ignore write-cache"),
                "--writable-tmpfs"
            )
            .stderr
            .contains("Read-only"),
            "{engine}"
        );
        run_printed(&work, &fix, "--writable-tmpfs").exits(0);
    }
}

#[test]
fn r_leaves_the_home_folder_alone_after_the_repair() {
    let work = Workspace::new();
    work.write(
        "in.tar",
        busybox()
            .with_layer(Tar::new().program("bin/Rscript", "#!/bin/sh\n"))
            .docker_archive(),
    );
    work.run("fix in.tar -o out.sif").exits(0);
    let (environment, _) = Runtime {
        name: NEW,
        work: &work,
    }
    .environment("exec", "out.sif");
    let libraries = |setting: &str| {
        let script = "Rscript -e 'dir.create(Sys.getenv(\"R_LIBS_USER\"), recursive=TRUE, showWarnings=FALSE)'";
        work.shell(&format!(
            "export HOME=$PWD/user; mkdir -p user; {script}; {setting} Rscript -e '.libPaths()'"
        ))
        .exits(0)
        .stdout
    };
    assert!(libraries("").contains("/user/R/"));
    assert!(!libraries(&format!("R_LIBS_USER={}", environment["R_LIBS_USER"])).contains("/user/"));
}

#[test]
fn the_printed_build_does_without_the_hosts_fakeroot() {
    let work = Workspace::new();
    let old = peer("glibc-2.17/x86_64-conda-linux-gnu/sysroot/lib64");
    let mut libraries = Tar::new();
    for name in ["ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2"] {
        libraries = libraries.program(
            &format!("lib64/{name}"),
            std::fs::read(old.join(name)).unwrap(),
        );
    }
    work.write("in.tar", busybox().with_layer(libraries).docker_archive())
        .write(
            "in.def",
            "Bootstrap: docker-archive\nFrom: in.tar\n%post\n    echo x >/opt/built\n",
        );
    assert_eq!(
        work.faults("in.def --glibc 2.36 --select site"),
        ["site-fakeroot"]
    );
    let fix = "fix in.def -o out.def --glibc 2.36 --force";
    assert!(
        run_printed(&work, fix, "--ignore-fakeroot-command")
            .stderr
            .contains("GLIBC_2.3")
    );
    run_printed(&work, fix, "").exits(0);
}

#[test]
fn debians_rocblas_has_no_kernels_for_an_mi300() {
    // The library and its kernels take gigabytes, and only their names are judged.
    let names = cached("rocblas-names.tar", |tar| {
        let script = format!(
            "mirror=$(cat {}); get='/usr/lib/apt/apt-helper download-file'
             $get $mirror/dists/trixie/main/binary-amd64/Packages.xz Packages.xz
             $get $mirror/$(xzgrep -o 'pool/.*/librocblas0_.*' Packages.xz) rocblas.deb
             dpkg-deb --fsys-tarfile rocblas.deb | tar -x --wildcards '*.dat' '*.hsaco'
             find usr -type f -exec truncate -s 1 {{}} +; tar -cf {} usr",
            peer("debian-mirror").display(),
            tar.display()
        );
        Workspace::new().shell(&script).exits(0);
    });
    let work = Workspace::new();
    let faults = |gpu| work.faults(&format!("{} --select gpu --gpu {gpu}", names.display()));
    assert_eq!(faults("mi300a"), ["gpu-no-code"]);
    assert_eq!(faults("mi250x"), [""; 0]);
}

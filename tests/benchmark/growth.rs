//! Images that grow along one axis each, to show that ten times the input costs about ten times the work.

use std::path::Path;

use serde_json::json;

use crate::measure::{Figures, runs, sifready};
use crate::support::elf::ElfFile;
use crate::support::images::{Image, Tar};
use crate::support::python::{Dist, SITE, glibc_python};
use crate::support::quiet_image;
use crate::support::workspace::Workspace;
use crate::table::Row;

/// A title, the smaller size, and the image of a size.
type Axis = (&'static str, usize, fn(usize) -> Image);

const AXES: [Axis; 9] = [
    ("Packages that require one another", 1000, packages),
    ("Environments of ten packages", 200, environments),
    ("Modules, and the libraries that each loads", 500, |size| {
        modules(size, true)
    }),
    ("The same, with the libraries missing", 500, |size| {
        modules(size, false)
    }),
    ("Env entries", 400, |size| {
        env(size, |number| format!("NAME_{number}=/opt/{number}/$x"))
    }),
    ("Invalid names", 400, |size| {
        env(size, |number| format!("name.{number}=1"))
    }),
    ("Secrets in Env", 400, |size| {
        env(size, |number| {
            format!("A{number}_PASSWORD=Zq8xT3vL{number}")
        })
    }),
    ("Build steps with a login each", 1000, |size| {
        history(size, 1)
    }),
    ("Logins in one build step", 1000, |size| history(1, size)),
];

/// Prints a row for each axis, with the CPU seconds of `fix`.
pub fn print() {
    for (title, size, image) in AXES {
        let work = Workspace::new();
        work.write("small.tar", image(size).docker_archive());
        work.write("large.tar", image(10 * size).docker_archive());
        let [check, fix] = ["check --site lumi", "fix --site lumi --force -o out.sif"].map(|job| {
            ["small.tar", "large.tar"].map(|name| least_cpu(&work, &sifready(job, Path::new(name))))
        });
        Row {
            title: &format!("{title}: {}", 10 * size),
            ours: Figures {
                wall: fix[1],
                ..Figures::default()
            },
            peer: Some(("A tenth as many", fix[0])),
            result: format!(
                "{:.1} times the CPU; for `check` {:.1}",
                fix[1] / fix[0],
                check[1] / check[0]
            ),
            target: "15 at most",
        }
        .print();
    }
}

/// The least CPU time of five runs. The shell's `time` has a finer grain than GNU's.
fn least_cpu(work: &Workspace, command: &str) -> f64 {
    let script =
        format!("bash -c 'TIMEFORMAT=\"%3U %3S\"; time {command} >/dev/null || [ $? = 1 ]'");
    let once = |_| {
        let times = work.shell(&script).exits(0).stderr;
        times
            .split_whitespace()
            .map(|seconds| seconds.parse::<f64>().unwrap())
            .sum()
    };
    (0..runs(5)).map(once).fold(f64::MAX, f64::min)
}

fn package(number: usize, of: usize) -> Dist {
    Dist::new(&format!("p{number}"), "1.0")
        .requires(&format!("p{}>=1", (number + 1) % of))
        .requires(&format!("absent{number}"))
        .text(
            &format!("p{number}/__init__.py"),
            format!("import p{}\n", (number + 1) % of),
        )
        .binary(
            &format!("p{number}/core.so"),
            &ElfFile::module().needs("libm.so.6"),
        )
}

fn with_python(files: Tar) -> Image {
    quiet_image().with_layer(glibc_python()).with_layer(files)
}

fn packages(size: usize) -> Image {
    with_python((0..size).fold(Tar::new(), |files, number| {
        files.then(package(number, size).installed())
    }))
}

fn environments(size: usize) -> Image {
    let mut files = Tar::new();
    for number in 0..size {
        let prefix = format!("opt/envs/e{number}");
        files = files
            .symlink(&format!("{prefix}/bin/python3"), "/usr/bin/python3")
            .file(&format!("{prefix}/pyvenv.cfg"), "");
        for index in 0..10 {
            files = files.then(
                package(index, 10).installed_in(&format!("{prefix}/lib/python3.11/site-packages")),
            );
        }
    }
    with_python(files)
}

fn modules(size: usize, has_libraries: bool) -> Image {
    let mut files = Tar::new();
    let mut hub = ElfFile::library("libhub.so");
    for number in 0..size {
        let name = format!("libpart{number}.so");
        hub = hub.needs(&name);
        if has_libraries {
            files = files.file(
                &format!("lib64/{name}"),
                ElfFile::library(&name).needs("libm.so.6").bytes(),
            );
        }
        files = files.file(
            &format!("{SITE}/big/m{number}.so"),
            ElfFile::module()
                .installed_as(&format!("m{number}.so"))
                .needs("libhub.so")
                .bytes(),
        );
    }
    with_python(files.file("lib64/libhub.so", hub.bytes()))
}

/// Each entry has its build step too.
fn env(size: usize, entry: fn(usize) -> String) -> Image {
    let entries: Vec<String> = (0..size).map(entry).collect();
    let mut image = quiet_image().with_env(&entries.iter().map(String::as_str).collect::<Vec<_>>());
    image.config["history"] = entries
        .iter()
        .map(|entry| json!({"created_by": format!("ENV {entry}"), "empty_layer": true}))
        .collect();
    image
}

fn history(steps: usize, logins_each: usize) -> Image {
    let step = |step| {
        let logins: String = (0..logins_each)
            .map(|login| format!(" https://me:Zq8xT{step}v{login}L@host/x"))
            .collect();
        json!({"created_by": format!("RUN fetch{logins}"), "empty_layer": true})
    };
    let mut image = quiet_image();
    image.config["history"] = (0..steps).map(step).collect();
    image
}

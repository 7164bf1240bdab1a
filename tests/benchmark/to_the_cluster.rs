//! What a user waits for around a conversion: the download, an edit, and the upload.

use std::path::Path;

use crate::images;
use crate::measure::{apptainer, measure, sifready};
use crate::registry::Registry;
use crate::support::images::Tar;
use crate::support::peers::jax_image;
use crate::support::workspace::Workspace;
use crate::table::Row;

const FIX: &str = "fix --site adastra -o out.sif";

/// On a link that is as slow as the conversion, where doing one after the other would take twice as long.
pub fn pull() {
    let (work, image) = (Workspace::new(), jax_image());
    let converting = measure(&work, &sifready(FIX, &image), 3).wall;
    let blobs = image.join("blobs/sha256").read_dir().unwrap();
    let bytes: u64 = blobs
        .map(|blob| blob.unwrap().metadata().unwrap().len())
        .sum();
    let rate = bytes as f64 / converting;
    let registry = Registry::serve(&image, rate);
    let reference = registry.reference();

    let fix = sifready(&format!("{FIX} --no-https"), Path::new(&reference));
    let ours = measure(&work, &format!("env SIFREADY_CACHEDIR=blobs {fix}"), 3);
    let title = format!("`fix` from a registry, at {:.0} MB/s", rate / 1e6);
    Row {
        peer: Some(("The download or the conversion alone", converting)),
        result: format!("{:.2} times as long", ours.wall / converting),
        target: "1.35 at most",
        ..Row::alone(&title, ours)
    }
    .print();
    let pull = apptainer(&work, &format!("pull --no-https out.sif {reference}"));
    Row::beside(
        "The same",
        ours,
        "`apptainer pull`",
        measure(&work, &pull, 1).wall,
    )
    .print();
}

/// One script changes: in the SIF, or in a rebuilt image.
pub fn edit() {
    let (work, image) = (Workspace::new(), jax_image());
    let script = "print('edited')\n";
    work.write("main.py", script)
        .write("top.tar", Tar::new().file("app/main.py", script).bytes());
    let rebuild = format!(
        "cp -r {} rebuilt; umoci raw add-layer --image rebuilt:latest top.tar",
        image.display()
    );
    work.shell(&rebuild).exits(0);
    let converting = measure(&work, &sifready(FIX, &image), 3).wall;
    work.shell("mv out.sif old.sif").exits(0);

    for (title, flag, input, target) in [
        (
            "`--add` of one file to the SIF",
            "--add main.py:/app/main.py",
            "old.sif",
            "2.5 times",
        ),
        (
            "`--reuse` for a rebuilt image",
            "--reuse old.sif",
            "rebuilt",
            "1.8 times",
        ),
    ] {
        let ours = measure(
            &work,
            &sifready(&format!("{FIX} {flag}"), Path::new(input)),
            3,
        );
        Row::beside(title, ours, "A conversion", converting)
            .and(format!(
                "rsync sends {:.1}%",
                percent_that_rsync_sends(&work)
            ))
            .target(target)
            .print();
    }
}

/// To turn a copy of `old.sif` into `out.sif`.
fn percent_that_rsync_sends(work: &Workspace) -> f64 {
    let rsync = "cp old.sif remote.sif; rsync -I --no-whole-file --no-human-readable --stats out.sif remote.sif";
    let statistics = work.shell(rsync).exits(0).stdout;
    let (_, rest) = statistics.split_once("Literal data: ").unwrap();
    let sent: f64 = rest.split(' ').next().unwrap().parse().unwrap();
    100.0 * sent / work.path("out.sif").metadata().unwrap().len() as f64
}

/// Debian's ROCm libraries, for LUMI's one GPU.
pub fn slim() {
    let work = Workspace::new();
    let (title, image) = images::rocm();
    let fix = "fix --site lumi -o out.sif";
    let whole = measure(&work, &sifready(fix, &image), 1);
    work.shell("mv out.sif whole.sif").exits(0);
    for (title, input) in [
        (format!("`--slim` of {title}"), &*image),
        ("The same from the whole SIF".into(), Path::new("whole.sif")),
    ] {
        let ours = measure(&work, &sifready(&format!("{fix} --slim"), input), 1);
        Row::beside(&title, ours, "A conversion", whole.wall)
            .and(format!(
                "{:.1} MB against {:.1}",
                ours.output_bytes / 1e6,
                whole.output_bytes / 1e6
            ))
            .print();
    }
}

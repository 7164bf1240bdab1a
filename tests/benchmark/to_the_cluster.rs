//! What a user waits for around a conversion: the download, an edit, and the upload.

use std::path::Path;

use crate::images;
use crate::measure::{apptainer, heading, row, sifready};
use crate::registry::Registry;
use crate::support::images::Tar;
use crate::support::peers::jax_image;
use crate::support::workspace::Workspace;

const FIX: &str = "fix --site adastra -o out.sif";

/// On a link that is as slow as the conversion, where doing one after the other would take twice as long.
pub fn pull() {
    let work = Workspace::new();
    let image = jax_image();
    heading("Command");
    let converting = row(
        &work,
        "`sifready fix` from the disk",
        &sifready(FIX, &image),
        3,
    );

    let blobs = image.join("blobs/sha256").read_dir().unwrap();
    let bytes: u64 = blobs
        .map(|blob| blob.unwrap().metadata().unwrap().len())
        .sum();
    let rate = bytes as f64 / converting;
    let registry = Registry::serve(&image, rate);
    let reference = registry.reference();
    let fix = sifready(&format!("{FIX} --no-https"), Path::new(&reference));
    let ours = row(
        &work,
        "`sifready fix` from the registry",
        &format!("env SIFREADY_CACHEDIR=blobs {fix}"),
        3,
    );
    let pull = apptainer(&work, &format!("pull --no-https out.sif {reference}"));
    let theirs = row(&work, "`apptainer pull` 1.4.5", &pull, 1);
    println!(
        "\nAt {:.0} MB/s, a pull takes {:.2} times the longer of download and conversion, and is {:.1} times as fast as Apptainer's",
        rate / 1e6,
        ours / converting,
        theirs / ours
    );
}

/// One script changes: in the SIF, or in a rebuilt image.
pub fn edit() {
    let work = Workspace::new();
    let image = jax_image();
    let script = "print('edited')\n";
    work.write("main.py", script)
        .write("top.tar", Tar::new().file("app/main.py", script).bytes());
    let rebuild = format!(
        "cp -r {} rebuilt; umoci raw add-layer --image rebuilt:latest top.tar",
        image.display()
    );
    work.shell(&rebuild).exits(0);

    heading("Command");
    let converting = row(
        &work,
        "`sifready fix` from the image",
        &sifready(FIX, &image),
        3,
    );
    work.shell("mv out.sif old.sif").exits(0);
    let add = sifready(
        &format!("{FIX} --add main.py:/app/main.py"),
        Path::new("old.sif"),
    );
    let editing = row(&work, "`--add` one file to the SIF", &add, 3);
    let sent_after_edit = percent_that_rsync_sends(&work);
    let reuse = sifready(&format!("{FIX} --reuse old.sif"), Path::new("rebuilt"));
    let reusing = row(&work, "`--reuse` for the rebuilt image", &reuse, 3);
    let sent_after_reuse = percent_that_rsync_sends(&work);
    let build = apptainer(&work, &format!("build out.sif oci:{}", image.display()));
    let building = row(&work, "`apptainer build` 1.4.5", &build, 1);

    println!(
        "\nConverting is {:.1} times as fast as `apptainer build`",
        building / converting
    );
    for (title, wall, sent) in [
        ("An edit", editing, sent_after_edit),
        ("`--reuse`", reusing, sent_after_reuse),
    ] {
        println!(
            "{title} is {:.1} times as fast as converting, and {:.0} times as fast as `apptainer build`; rsync sends {sent:.2}%",
            converting / wall,
            building / wall
        );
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
    heading(&title);
    row(&work, "`sifready fix`", &sifready(fix, &image), 1);
    work.shell("mv out.sif whole.sif").exits(0);
    let slim = format!("{fix} --slim");
    row(&work, "with `--slim`", &sifready(&slim, &image), 1);
    row(
        &work,
        "`--slim` from the whole SIF",
        &sifready(&slim, Path::new("whole.sif")),
        1,
    );
}

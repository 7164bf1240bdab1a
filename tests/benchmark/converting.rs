//! `check` and a plain conversion: beside their peers on the JAX image, and alone on large images.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Instant;

use ring::digest::{SHA256, digest};

use crate::images;
use crate::measure::{
    Figures, apptainer, measure, measure_in_turns, shares_of_single_threads, sifready,
};
use crate::support::peers::jax_image;
use crate::support::workspace::Workspace;
use crate::table::Row;

fn jax_layers() -> Vec<PathBuf> {
    let blobs = jax_image().join("blobs/sha256").read_dir().unwrap();
    let blobs = blobs.map(|entry| entry.unwrap().path());
    blobs
        .filter(|blob| blob.metadata().unwrap().len() > 1 << 20)
        .collect()
}

/// Converts the JAX image with Apptainer, whose cache is empty. `tuning` is for mksquashfs.
fn apptainer_build(tuning: Option<&str>) -> Figures {
    let work = Workspace::new();
    let flag = tuning
        .map(|tuning| format!("--mksquashfs-args '{tuning}'"))
        .unwrap_or_default();
    let build = format!("build {flag} out.sif oci:{}", jax_image().display());
    measure(&work, &apptainer(&work, &build), 1)
}

/// A row that compares both the time and the size of two conversions.
fn conversion<'a>(title: &'a str, ours: Figures, peer: &'a str, theirs: Figures) -> Row<'a> {
    let sizes = format!(
        "{:.1} MB against {:.1}",
        ours.output_bytes / 1e6,
        theirs.output_bytes / 1e6
    );
    Row::beside(title, ours, peer, theirs.wall).and(sizes)
}

pub fn check() {
    let work = Workspace::new();
    let layers = Vec::from_iter(jax_layers().iter().map(|layer| layer.display().to_string()));
    let test_layers = format!("gzip -t {}", layers.join(" "));
    let check = sifready("check --site adastra", &jax_image());
    let [gzip, ours] = measure_in_turns(&work, [&test_layers, &check], 5);
    let row = Row::beside("`check`", ours, "`gzip -t` on the layers", gzip.wall);
    row.target("2 times, 128 MiB").print();
}

pub fn sif() {
    let work = Workspace::new();
    let command = sifready("fix --site adastra -o out.sif", &jax_image());
    let ours = measure(&work, &command, 3);
    let row = conversion(
        "`fix` to a SIF",
        ours,
        "`apptainer build`",
        apptainer_build(None),
    );
    row.target("8 times, 192 MiB").print();
    let tuned = apptainer_build(Some("-Xcompression-level 6"));
    conversion("The same", ours, "`apptainer build` with gzip 6", tuned).print();

    let (main, inflating) = shares_of_single_threads(&work, &command);
    Row::beside("The same", ours, "The codecs alone", floor(&jax_layers()))
        .and(format!(
            "{main:.0}% of the CPU on the main thread, {inflating:.0}% on the inflating one"
        ))
        .print();
}

pub fn zstd() {
    let command = sifready("fix --compression zstd -o out.sif", &jax_image());
    let ours = measure(&Workspace::new(), &command, 3);
    let theirs = apptainer_build(Some("-comp zstd -Xcompression-level 3"));
    conversion(
        "`fix --compression zstd`",
        ours,
        "`apptainer build` with zstd 3",
        theirs,
    )
    .print();
}

/// The seconds that inflating, hashing and deflating take in memory, if all cores share them.
fn floor(layers: &[PathBuf]) -> f64 {
    let mut seconds = [0.0; 3];
    for layer in layers {
        let (stored, mut plain) = (std::fs::read(layer).unwrap(), Vec::new());
        flate2::bufread::MultiGzDecoder::new(&stored[..])
            .read_to_end(&mut plain)
            .unwrap();
        let (mut compressor, mut out) = (
            libdeflater::Compressor::new(libdeflater::CompressionLvl::new(5).unwrap()),
            vec![0; 1 << 18],
        );
        let mut time = |step: usize, work: &mut dyn FnMut()| {
            let began = Instant::now();
            work();
            seconds[step] += began.elapsed().as_secs_f64();
        };
        let mut decoder = flate2::bufread::MultiGzDecoder::new(&stored[..]);
        time(0, &mut || while decoder.read(&mut out).unwrap() > 0 {});
        time(1, &mut || {
            _ = std::hint::black_box([digest(&SHA256, &stored), digest(&SHA256, &plain)])
        });
        time(2, &mut || {
            plain
                .chunks(128 << 10)
                .for_each(|block| _ = compressor.zlib_compress(block, &mut out).unwrap())
        });
    }
    let cores = std::thread::available_parallelism().unwrap().get();
    seconds.iter().sum::<f64>() / cores as f64
}

/// Prints a row for `check`, and one for `fix` with this target.
fn check_and_fix(title: &str, image: &Path, target: &str) {
    let work = Workspace::new();
    let check = measure(&work, &sifready("check --site leonardo", image), 1);
    Row::alone(&format!("{title}: `check`"), check).print();
    let fix = measure(&work, &sifready("fix --site leonardo -o out.sif", image), 1);
    let size = format!("{:.1} MB", fix.output_bytes / 1e6);
    Row::alone(&format!("{title}: `fix`"), fix)
        .and(size)
        .target(target)
        .print();
}

pub fn scale() {
    for (title, image) in images::large_ones() {
        check_and_fix(&title, &image, "");
    }
}

pub fn million() {
    let (title, image) = images::million_python_files();
    check_and_fix(&title, &image, "600 MiB");
}

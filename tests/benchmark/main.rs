//! Times the release build beside its peers, and on large images. Run it with `.ci/benchmark`.

#[path = "../support/mod.rs"]
mod support;

mod growth;
mod images;
mod measure;
mod registry;
mod to_the_cluster;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Instant;

use measure::{apptainer, heading, row, sifready};
use ring::digest::{SHA256, digest};
use support::peers::jax_image;
use support::workspace::Workspace;

fn peers() {
    let (work, image) = (Workspace::new(), jax_image());
    let blobs = image
        .join("blobs/sha256")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let layers: Vec<PathBuf> = blobs
        .filter(|blob| blob.metadata().unwrap().len() > 1 << 20)
        .collect();
    heading("Command");
    row(
        &work,
        "`gzip -t` on the layers",
        &format!(
            "gzip -t {}",
            layers
                .iter()
                .map(|layer| layer.display().to_string())
                .collect::<Vec<_>>()
                .join(" ")
        ),
        3,
    );
    row(
        &work,
        "`sifready check`",
        &sifready("check --site adastra", &image),
        3,
    );
    row(
        &work,
        "`sifready fix` to a SIF",
        &sifready("fix --site adastra -o out.sif", &image),
        3,
    );
    row(
        &work,
        "the same with zstd",
        &sifready("fix --compression zstd -o out.sif", &image),
        3,
    );
    let tunings = [
        ("`apptainer build` 1.4.5", ""),
        ("tuned to gzip 6", "-Xcompression-level 6"),
        ("tuned to zstd 3", "-comp zstd -Xcompression-level 3"),
    ];
    for (title, tuning) in tunings {
        let work = Workspace::new();
        let flag = if tuning.is_empty() {
            String::new()
        } else {
            format!("--mksquashfs-args '{tuning}'")
        };
        let build = format!("build {flag} out.sif oci:{}", image.display());
        row(&work, title, &apptainer(&work, &build), 1);
    }
    floor(&layers);
}

/// What the codecs alone cost on one thread, with everything in memory.
fn floor(layers: &[PathBuf]) {
    let mut seconds = [0.0; 3];
    let mut bytes = 0;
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
        bytes += plain.len();
    }
    let ([inflate, hash, deflate], cores) =
        (seconds, std::thread::available_parallelism().unwrap().get());
    let floor = seconds.iter().sum::<f64>() / cores as f64;
    println!(
        "\n{} MB: inflate {inflate:.1} s, SHA-256 {hash:.1} s, deflate {deflate:.1} s; {floor:.2} s on {cores} cores",
        bytes / 1_000_000
    );
}

fn scale() {
    heading("Image and command");
    for (title, image) in images::all() {
        let work = Workspace::new();
        row(
            &work,
            &format!("{title}: `check`"),
            &sifready("check --site leonardo", &image),
            1,
        );
        row(
            &work,
            &format!("{title}: `fix`"),
            &sifready("fix --site leonardo -o out.sif", &image),
            1,
        );
    }
}

/// The least CPU time of five runs. The shell's `times` has a finer grain than GNU `time`.
fn least_cpu(work: &Workspace, command: &str) -> f64 {
    let once = |_| {
        let timed = work
            .shell(&format!(
                "bash -c 'TIMEFORMAT=\"%3U %3S\"; time {command} >/dev/null || [ $? = 1 ]'"
            ))
            .exits(0);
        timed
            .stderr
            .split_whitespace()
            .map(|seconds| seconds.parse::<f64>().unwrap())
            .sum()
    };
    (0..5).map(once).fold(f64::MAX, f64::min)
}

fn growth() {
    println!(
        "\n| Axis | Sizes | `check` CPU s | Ratio | `fix` CPU s | Ratio |\n|---|---|---|---|---|---|"
    );
    for (title, size, image) in growth::AXES {
        let work = Workspace::new();
        work.write("small.tar", image(size).docker_archive())
            .write("large.tar", image(10 * size).docker_archive());
        print!("| {title} | {size}, {} |", 10 * size);
        for job in ["check --site lumi", "fix --site lumi --force -o out.sif"] {
            let [small, large] = ["small.tar", "large.tar"]
                .map(|name| least_cpu(&work, &sifready(job, Path::new(name))));
            print!(" {small:.2}, {large:.2} | {:.1} |", large / small);
        }
        println!();
    }
}

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    let sections: [(&str, fn()); 7] = [
        ("images", || drop(images::all())),
        ("peers", peers),
        ("pull", to_the_cluster::pull),
        ("edit", to_the_cluster::edit),
        ("slim", to_the_cluster::slim),
        ("scale", scale),
        ("growth", growth),
    ];
    sections
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name))
        .for_each(|(_, run)| run());
}

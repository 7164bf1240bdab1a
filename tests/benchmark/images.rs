//! The large images, built once as OCI layouts with gzip layers. They need about 25 GB of disk.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::images::{Blobs, MANIFEST_TYPE, Tar, hex};
use crate::support::peers::{DIST_PACKAGES, JAX, cached, peer, wheel_layer};
use crate::support::workspace::Workspace;

const TORCH: &str = "torch==2.4.1 triton==3.0.0 filelock==3.16.1 typing-extensions==4.12.2 sympy==1.13.3 mpmath==1.3.0 \
    networkx==3.3 jinja2==3.1.4 markupsafe==2.1.5 fsspec==2024.9.0";
const CUDA: &str = "nvidia-cuda-nvrtc-cu12==12.1.105 nvidia-cuda-runtime-cu12==12.1.105 nvidia-cuda-cupti-cu12==12.1.105 \
    nvidia-cudnn-cu12==9.1.0.70 nvidia-cublas-cu12==12.1.3.1 nvidia-cufft-cu12==11.0.2.54 nvidia-curand-cu12==10.3.2.106 \
    nvidia-cusolver-cu12==11.4.5.107 nvidia-cusparse-cu12==12.1.0.106 nvidia-nccl-cu12==2.20.5 nvidia-nvtx-cu12==12.1.105 \
    nvidia-nvjitlink-cu12==12.1.105";

pub fn large_ones() -> [(String, PathBuf); 3] {
    let images = [
        (
            "PyTorch, CUDA and a 4.1 GiB file",
            "large.oci",
            large as fn(&mut Layout),
        ),
        ("A million files", "million.oci", million),
        ("127 layers", "layers.oci", layered),
    ];
    images.map(|(title, name, fill)| on_debian(title, name, fill))
}

pub fn million_python_files() -> (String, PathBuf) {
    on_debian("A million Python files", "million-python.oci", |layout| {
        add_a_million(layout, |folder, file| {
            let path = format!("{DIST_PACKAGES}/package_{folder:04}/module_{file:04}.py");
            (path, format!("VALUE = {}\n", folder * 1000 + file))
        })
    })
}

pub fn rocm() -> (String, PathBuf) {
    let (title, folder) = on_debian("ROCm", "rocm.oci", rocm_libraries);
    let packages = std::fs::read_to_string(folder.join("packages")).unwrap();
    (format!("{title}: {}", packages.trim()), folder)
}

/// The title with the image's size, and its folder.
fn on_debian(title: &str, name: &str, fill: fn(&mut Layout)) -> (String, PathBuf) {
    let folder = cached(name, |folder| {
        let mut layout = Layout {
            folder: folder.into(),
            layers: Vec::new(),
            diff_ids: Vec::new(),
            bytes: 0,
        };
        std::fs::create_dir_all(folder.join("blobs/sha256")).unwrap();
        layout.add_file(&peer("debian12.tar"));
        fill(&mut layout);
        layout.finish();
    });
    let size = std::fs::read_to_string(folder.join("size")).unwrap();
    (format!("{title} ({size})"), folder)
}

/// Debian 12 has none of them, so they come from unstable, without what they depend on. Only their size matters.
fn rocm_libraries(layout: &mut Layout) {
    let debs = cached("rocm-debs", |folder| {
        let script = r#"
            mkdir -p lists/partial cache/archives/partial; touch status
            echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(cat "$mirror") sid main" >sources.list
            apt="apt-get -qq -o Dir::State::lists=$PWD/lists -o Dir::State::status=$PWD/status -o Dir::Cache=$PWD/cache"
            apt="$apt -o Dir::Etc::sourcelist=$PWD/sources.list -o Dir::Etc::sourceparts=-"
            $apt update
            $apt download '?name(^librocblas[0-9]+$)' '?name(^libhipblaslt[0-9]+$)'
            mkdir "$folder"; mv *.deb "$folder"
        "#;
        let variables = format!(
            "mirror={} folder={}",
            peer("debian-mirror").display(),
            folder.display()
        );
        Workspace::new()
            .shell(&format!("{variables}{script}"))
            .exits(0);
    });
    let mut files: Vec<PathBuf> = debs
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    let mut names = String::new();
    for deb in files {
        let mut unpacker = Command::new("dpkg-deb")
            .arg("--fsys-tarfile")
            .arg(&deb)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        layout.add(unpacker.stdout.take().unwrap());
        assert!(unpacker.wait().unwrap().success());
        names += &format!("{} ", deb.file_stem().unwrap().display());
    }
    std::fs::write(layout.folder.join("packages"), names).unwrap();
}

fn large(layout: &mut Layout) {
    let (work, jax) = (Workspace::new(), wheel_layer(JAX, DIST_PACKAGES));
    [
        jax.clone(),
        wheel_layer(CUDA, DIST_PACKAGES),
        wheel_layer(TORCH, DIST_PACKAGES),
    ]
    .iter()
    .for_each(|layer| layout.add_file(layer));
    // Half of it does not compress, like a model's weights.
    let noise = "openssl enc -aes-128-ctr -K 00 -iv 00 </dev/zero 2>/dev/null | head -c 2100M";
    work.shell(&format!(
        "({noise}; cat {0} {0} {0} {0} {0} | head -c 2100M) >weights; tar --remove-files -cf layer.tar weights",
        jax.display()
    ))
    .exits(0);
    layout.add_file(&work.path("layer.tar"));
}

fn million(layout: &mut Layout) {
    add_a_million(layout, |folder, file| {
        let path = format!("data/training-set/shard-{folder:04}/sample-{file:04}.json");
        (path, format!("{{\"id\": {}}}\n", folder * 1000 + file))
    });
}

/// Adds a thousand folders of a thousand files. `describe` gives a file's path, and the line that it repeats.
fn add_a_million(layout: &mut Layout, describe: fn(usize, usize) -> (String, String)) {
    let work = Workspace::new();
    let mut out = BufWriter::new(File::create(work.path("layer.tar")).unwrap());
    for folder in 0..1000 {
        let files = (0..1000).map(|file| describe(folder, file));
        let tar = files
            .fold(Tar::new(), |files, (path, line)| {
                files.file(&path, line.repeat(8))
            })
            .bytes();
        out.write_all(&tar[..tar.len() - 1024]).unwrap();
    }
    drop(out);
    layout.add_file(&work.path("layer.tar"));
}

/// Each layer holds a slice of the JAX wheels, replaces one file of the layer before and deletes another.
fn layered(layout: &mut Layout) {
    let wheels = std::fs::read(wheel_layer(JAX, DIST_PACKAGES)).unwrap();
    for (number, slice) in wheels.chunks(wheels.len().div_ceil(126)).enumerate() {
        let files = Tar::new()
            .file(&format!("opt/part-{number}"), slice)
            .file("opt/latest", &slice[..200_000])
            .file(&format!("opt/temp-{number}"), &slice[..1000]);
        layout.add(
            &files
                .file(&format!("opt/.wh.temp-{}", number.wrapping_sub(1)), "")
                .bytes()[..],
        );
    }
}

struct Layout {
    folder: PathBuf,
    layers: Vec<Value>,
    diff_ids: Vec<String>,
    bytes: usize,
}

impl Layout {
    fn add_file(&mut self, tar: &Path) {
        self.add(File::open(tar).unwrap());
    }

    /// In gzip members of 16 MiB, so that no layer has to fit in memory.
    fn add(&mut self, mut tar: impl Read) {
        let (partial, mut plain, mut stored, mut size) =
            (self.folder.join("partial"), Sha256::new(), Sha256::new(), 0);
        let (mut out, mut piece, mut member) = (
            File::create(&partial).unwrap(),
            Vec::new(),
            vec![0; 17 << 20],
        );
        let mut compressor = libdeflater::Compressor::new(libdeflater::CompressionLvl::default());
        while tar.by_ref().take(16 << 20).read_to_end(&mut piece).unwrap() > 0 {
            let length = compressor.gzip_compress(&piece, &mut member).unwrap();
            plain.update(&piece);
            stored.update(&member[..length]);
            out.write_all(&member[..length]).unwrap();
            (size, self.bytes) = (size + length, self.bytes + piece.len());
            piece.clear();
        }
        let digest = hex(stored);
        std::fs::rename(partial, self.folder.join("blobs/sha256").join(&digest)).unwrap();
        self.layers.push(json!({"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip", "digest": format!("sha256:{digest}"), "size": size}));
        self.diff_ids.push(format!("sha256:{}", hex(plain)));
    }

    fn finish(self) {
        let mut blobs = Blobs::default();
        let config = json!({"architecture": "amd64", "os": "linux", "config": {"Cmd": ["python3"]}, "rootfs": {"type": "layers", "diff_ids": self.diff_ids}});
        let config = blobs.add(
            "application/vnd.oci.image.config.v1+json",
            config.to_string(),
        );
        let manifest = blobs.add(
            MANIFEST_TYPE,
            json!({"schemaVersion": 2, "config": config, "layers": self.layers}).to_string(),
        );
        tar::Archive::new(&blobs.layout(&[manifest]).bytes()[..])
            .unpack(&self.folder)
            .unwrap();
        std::fs::write(
            self.folder.join("size"),
            format!("{:.1} GB", self.bytes as f64 / 1e9),
        )
        .unwrap();
    }
}

//! Past a limit the refusal is quick and clear. Each case runs with 1 GiB of address space and 20 s of CPU.

use serde_json::json;
use tar::EntryType;

use crate::support::elf::ElfFile;
use crate::support::images::*;
use crate::support::python::Dist;
use crate::support::quiet_image;
use crate::support::workspace::{Finished, Workspace};

fn capped_check(input: impl AsRef<[u8]>) -> Finished {
    Workspace::new()
        .write("in", input)
        .shell("ulimit -t 20; ulimit -v 1048576 2>/dev/null || true; exec \"$S\" check in --jobs 2 --verbose")
}

fn with_layer(layer: Tar) -> Finished {
    capped_check(quiet_image().with_layer(layer).docker_archive())
}

#[test]
fn documents() {
    capped_check(Tar::new().file("index.json", vec![b' '; (16 << 20) + 1]).bytes()).refuses("limit of 16 MiB");
    capped_check(
        Tar::new().file("index.json", format!("{{\"manifests\": [{{\"platform\": {}", "[".repeat(100_000))).bytes(),
    )
    .refuses("JSON is not valid");
    capped_check(quiet_image().with("Env", json!(vec!["A=1"; 4097])).docker_archive()).refuses("limit of 4096");
    let exports: String = (0..4097).map(|number| format!("export A{number}=1\n")).collect();
    with_layer(Tar::new().file(".singularity.d/env/11-sifready-exact.sh", exports)).refuses("limit of 4096");
    let repeated = json!(vec![json!({"Config": "c"}); 70]).to_string();
    capped_check(Tar::new().file("c", format!("{{}}{}", " ".repeat(1 << 20))).file("manifest.json", repeated).bytes())
        .refuses("limit of 64 MiB");
    capped_check(Image::new(&vec![Tar::new(); 1025], json!({})).oci_archive(gzip)).refuses("limit of 1024");
}

#[test]
fn indexes() {
    let nested = |depth: usize, width: usize| {
        let mut blobs = Blobs::default();
        let image = quiet_image().add_to(&mut blobs, gzip, None);
        let top = (0..depth).fold(image, |inner, _| blobs.add_index(&vec![inner; width]));
        capped_check(blobs.layout(&[top]).bytes())
    };
    nested(7, 1).exits(0);
    nested(8, 1).refuses("limit of 8 levels");
    nested(6, 30).refuses("4096 manifests");
}

#[test]
fn paths_and_links() {
    with_layer(Tar::new().file(&["d"; 256].join("/"), "").file(&"n".repeat(255), "")).exits(0);
    with_layer(Tar::new().file(&["d"; 257].join("/"), "")).refuses("limit of 256");
    with_layer(Tar::new().file(&"n".repeat(256), "")).refuses("limit of 255");
    with_layer(Tar::new().symlink("l", &"n".repeat(256)).file("l/f", "")).refuses("limit of 255");
    with_layer(Tar::new().file(&vec!["n".repeat(200); 21].join("/"), "")).refuses("limit of 4096");
    let chain = |links: usize| {
        (0..links)
            .fold(Tar::new(), |files, link| files.symlink(&link.to_string(), &(link + 1).to_string()))
            .file("0/x", "")
    };
    with_layer(chain(40)).exits(0);
    with_layer(chain(41)).refuses("limit of 40 links");
    with_layer(Tar::new().symlink("deep", &["d"; 200].join("/")).file(&format!("deep/{}", ["e"; 200].join("/")), ""))
        .refuses("limit of 256");
}

#[test]
fn sizes() {
    let mut image = quiet_image();
    image.layers.push(header(EntryType::Regular, b"huge", 300 << 30, |_| {}).into());
    capped_check(image.docker_archive()).refuses("limit of 256 GiB");
    let sparse = [("size", (250u64 << 30).to_string()), ("map", "0,0".into())]
        .map(|(key, value)| pax_record(&format!("GNU.sparse.{key}"), value.as_bytes()))
        .concat();
    with_layer((0..5).fold(Tar::new(), |files, number| files.pax(&sparse).file(&number.to_string(), "")))
        .refuses("limit of 1024 GiB");
    with_layer(Tar::new().pax(&pax_record("comment", &vec![b'x'; 2 << 20])).file("a", "")).refuses("exceeds limit");
    image.layers[1] = vec![0; 65 << 20];
    capped_check(image.oci_archive(zstd)).refuses("follows the end");
}

#[test]
fn elf_tables_and_zip_members() {
    let library = ElfFile::library("libx.so").defines(&vec!["V"; 20_000].join(" "));
    with_layer(Tar::new().file("libx.so", library.bytes())).exits(0).prints("limit of 16384");
    let zip64_end = [&b"PK\x06\x06\x2c\0\0\0"[..], &[0; 24], &250_001u64.to_le_bytes()].concat();
    capped_check([Dist::new("a", "1").wheel(), zip64_end].concat()).refuses("limit of 250000");
}

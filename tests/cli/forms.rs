//! Every way in which an image is packed gives the same verdict, or a refusal that names the cause.

use std::io::Write;

use serde_json::json;

use crate::support::images::*;
use crate::support::python::needing;
use crate::support::quiet_image;
use crate::support::workspace::{Workspace, finish};

fn faulty() -> Image {
    quiet_image().with_env(&["a.b=1"])
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// As Docker 25 and later save: an OCI layout with a manifest.json beside it.
fn hybrid(image: &Image, index: Option<&str>) -> Tar {
    let layers: Vec<String> = image
        .layers
        .iter()
        .map(|layer| format!("blobs/sha256/{}", sha256(layer)))
        .collect();
    let manifest = json!([{"Config": format!("blobs/sha256/{}", sha256(&image.config_bytes())), "RepoTags": null, "Layers": layers}]);
    let files = image
        .oci_files_as(<[u8]>::to_vec, None)
        .file("manifest.json", manifest.to_string());
    index
        .into_iter()
        .fold(files, |files, index| files.file("index.json", index))
}

#[test]
fn every_local_form_is_read_and_fixed_alike() {
    let (work, image) = (Workspace::new(), faulty());
    let (saved, mut blobs) = (image.docker_archive(), Blobs::default());
    let manifest = image.add_to(&mut blobs, gzip, None);
    for (hex, bytes) in &blobs.0 {
        work.write(
            &format!(
                "dir/{}",
                if manifest["digest"] == format!("sha256:{hex}") {
                    "manifest.json"
                } else {
                    hex
                }
            ),
            bytes,
        );
    }
    work.write("save", &saved)
        .write("gzip", gzip(&saved))
        .write("zstd", zstd(&saved))
        .write("bzip2", bzip2(&saved));
    work.write("hybrid", hybrid(&image, None).bytes()).write(
        "null-index",
        hybrid(&image, Some(r#"{"schemaVersion":2,"manifests":null}"#)).bytes(),
    );
    work.write("oci-zstd", image.oci_archive(zstd))
        .write("attested", oci_index(&[&image], true, true).bytes());
    work.unpack("extracted", &saved)
        .unpack("layout", &image.oci_archive(gzip))
        .write("layout/._index.json", "from a Mac");
    work.shell("tar -C layout -cf dotted . && tar -cf wrapped layout")
        .exits(0);
    let inputs = "save gzip zstd bzip2 hybrid null-index oci-zstd attested extracted layout dotted wrapped dir dir:dir oci:layout:latest docker-archive:save:case:1";
    for input in inputs.split(' ') {
        let faults = work.faults(&format!("{input} --ignore archive"));
        assert_eq!(faults, ["env-invalid-name"], "{input}");
        work.run(&format!("fix {input} -o out.tar --force"))
            .exits(0);
        assert!(work.faults("out.tar").is_empty(), "{input}");
    }
    finish(&mut work.command("check -"), &gzip(&saved))
        .exits(1)
        .prints("a.b");
}

#[test]
fn a_repeated_layer_may_be_a_link() {
    let (work, mut image) = (Workspace::new(), faulty());
    image.layers.push(image.layers[0].clone());
    let manifest =
        json!([{"Config": "c.json", "Layers": ["a/layer.tar", "b/layer.tar"]}]).to_string();
    let files = Tar::new()
        .file("c.json", image.config_bytes())
        .file("a/layer.tar", &image.layers[0])
        .symlink("b/layer.tar", "../a/layer.tar");
    work.write("in.tar", files.file("manifest.json", manifest).bytes())
        .run("fix in.tar -o out.tar")
        .exits(0);
    assert!(work.faults("out.tar").is_empty());
}

#[test]
fn several_images_need_a_choice() {
    let (work, other) = (
        Workspace::new(),
        Image {
            name: "other:2".into(),
            ..quiet_image()
        },
    );
    work.write("two.tar", docker_save(&[&faulty(), &other]).bytes());
    work.run("check two.tar")
        .refuses("case:1 and other:2; choose one with --image");
    work.run("check two.tar --image third")
        .refuses("no image named third");
    assert_eq!(
        work.faults("two.tar --image docker.io/library/other:2"),
        ["archive-multiple-images"]
    );
    work.run("fix two.tar --image case:1 -o one.tar")
        .exits(0)
        .prints("a.b");
}

#[test]
fn the_platform_is_the_sites_or_amd64_and_never_the_hosts() {
    let (work, mut arm) = (
        Workspace::new(),
        quiet_image().with_layer(Tar::new().file("only-on-arm", "")),
    );
    arm.config["architecture"] = json!("arm64");
    work.write(
        "both.tar",
        oci_index(&[&arm, &faulty()], true, true).bytes(),
    )
    .write("arm.toml", "format_version = 1\narchitecture = 'aarch64'");
    let platform = |flags: &str| work.report(&format!("check {flags}"))["platform"].clone();
    assert_eq!(platform("both.tar"), "linux/amd64");
    assert_eq!(platform("both.tar --site arm.toml"), "linux/arm64");
    assert_eq!(
        platform("both.tar --platform linux/arm64/v8"),
        "linux/arm64"
    );
    work.run("check both.tar --platform linux/s390x")
        .refuses("only for linux/amd64 and linux/arm64");
    // The containerd store lists platforms whose blobs it never pulled.
    std::fs::remove_file(
        work.unpack("partial", &work.read("both.tar"))
            .path(&format!(
                "partial/blobs/sha256/{}",
                sha256(&gzip(&arm.layers[1]))
            )),
    )
    .unwrap();
    assert_eq!(platform("partial"), "linux/amd64");
    work.run("check partial --platform linux/arm64")
        .refuses("is missing");
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let (work, mut windows) = (Workspace::new(), quiet_image());
    windows.config["os"] = json!("windows");
    let single = |manifest: serde_json::Value| {
        let mut blobs = Blobs::default();
        let descriptor = blobs.add(MANIFEST_TYPE, manifest.to_string());
        blobs.layout(&[descriptor]).bytes()
    };
    let cases = [
        (Vec::new(), "it is empty"),
        (b"hello".to_vec(), "not an image"),
        (windows.docker_archive(), "windows image"),
        (single(json!({"schemaVersion": 1})), "schema 1"),
        (
            single(json!({"config": {"mediaType": "application/vnd.cncf.helm.config.v1+json"}})),
            "helm",
        ),
        (
            quiet_image()
                .oci_files_as(
                    gzip,
                    Some("application/vnd.oci.image.layer.v1.tar+gzip+encrypted"),
                )
                .bytes(),
            "encrypted",
        ),
        (
            Tar::new().file("repositories", "{}").bytes(),
            "no manifest.json",
        ),
    ];
    for (bytes, words) in cases {
        work.write("in", bytes).run("check in").refuses(words);
    }
    work.run("check docker-daemon:app:1")
        .refuses("docker save app:1 | sifready check -");
    work.run("check rocm/jax:latest")
        .refuses("write docker://rocm/jax:latest");
}

#[test]
fn damage_anywhere_is_refused_and_changes_nothing() {
    let (work, image) = (
        Workspace::new(),
        faulty().with_layer(Tar::new().file("big", noise(1, 200_000))),
    );
    for whole in [
        image.docker_archive(),
        image.oci_archive(gzip),
        image.oci_archive(zstd),
        gzip(&image.docker_archive()),
    ] {
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [
            flipped,
            whole[..whole.len() / 2].to_vec(),
            whole[..whole.len() / 1024 * 512].to_vec(),
        ] {
            for output in ["out.tar", "out.sif", "out.def"] {
                work.write("in", &damaged).write(output, "earlier");
                let run = work.run(&format!("fix in -o {output} --force")).exits(2);
                assert!(
                    run.stderr.contains("corrupt") || run.stderr.contains("truncated"),
                    "{}",
                    run.stderr
                );
                assert_eq!(
                    (work.text(output).as_str(), run.stderr.lines().count()),
                    ("earlier", 1)
                );
            }
        }
    }
    assert_eq!(work.names(""), ["in", "out.def", "out.sif", "out.tar"]);
}

#[test]
fn wheels_are_read_alone_or_in_a_folder() {
    let (work, dist) = (Workspace::new(), needing("libm.so.6", "GLIBC_2.29"));
    work.write(&format!("wheels/sub/{}", dist.file_name()), dist.wheel())
        .write("wheels/bad-1-py3-none-any.whl", "PK")
        .write("renamed", dist.wheel());
    assert_eq!(
        work.faults("wheels --glibc 2.28"),
        ["wheel-host-glibc", "file-not-analysed", "wheel-false-tag"]
    );
    assert_eq!(
        work.faults("renamed --glibc 2.28"),
        ["wheel-host-glibc", "wheel-false-tag"]
    );
    work.write("cut.whl", &dist.wheel()[..200])
        .run("check cut.whl")
        .refuses("zip");
    work.run("fix renamed -o x.sif").refuses("not fixed");
}

#[test]
fn nothing_in_an_image_leads_outside_it() {
    let (work, image) = (Workspace::new(), quiet_image());
    let outside = work
        .write("outside/layer.tar", &image.layers[0])
        .path("outside");
    let manifest = |layer: &str| json!([{"Config": "c.json", "Layers": [layer]}]).to_string();
    work.write("image/c.json", image.config_bytes())
        .write("image/manifest.json", manifest("../outside/layer.tar"));
    work.run("check image").refuses("is missing");
    std::os::unix::fs::symlink(
        &outside,
        work.write("image/manifest.json", manifest("link/layer.tar"))
            .path("image/link"),
    )
    .unwrap();
    work.run("check image").refuses("leads out of");
    let escapes = Tar::new()
        .file("../escaped", "x")
        .symlink("out", outside.to_str().unwrap())
        .file("out/escaped", "x")
        .symlink(".singularity.d", outside.to_str().unwrap());
    work.write("in.tar", image.with_layer(escapes).docker_archive());
    for output in ["a.sif", "a.tar", "a.def"] {
        work.run(&format!("fix in.tar -o {output}")).exits(0);
    }
    assert_eq!(work.names("outside"), ["layer.tar"]);
    assert!(
        !work.text("a.def").contains("%setup"),
        "%setup would write through the link"
    );
}

//! SIF files as output and as input, read back by the project's own reader. The second tier uses real ones.

use serde_json::json;

use crate::support::images::*;
use crate::support::workspace::{Workspace, contains, unpacked};
use crate::support::{quiet_image, sample};

/// Where the descriptor table starts, and the size of a descriptor.
const TABLE: usize = 4096;
const DESCRIPTOR: usize = 585;

fn sif_of(layers: &[Tar], flags: &str) -> Vec<u8> {
    let work = Workspace::new();
    work.write(
        "in.tar",
        layers
            .iter()
            .cloned()
            .fold(quiet_image(), Image::with_layer)
            .oci_archive(gzip),
    );
    work.run(&format!("fix in.tar -o out.sif {flags}")).exits(0);
    work.read("out.sif")
}

#[test]
fn no_byte_of_a_file_that_is_gone_is_written() {
    // Noise does not compress, so it shows in the size. One size goes into a fragment and one into blocks.
    for size in [20_000, 300_000] {
        let (gone, kept) = (noise(1, size), noise(2, size));
        let lower = || {
            Tar::new()
                .folder("usr/lib")
                .symlink("lib", "usr/lib")
                .file("usr/lib/a", &gone)
                .file("keep", &kept)
        };
        let stacks = [
            vec![lower(), Tar::new().file("usr/lib/.wh.a", "")],
            vec![lower(), Tar::new().file("usr/.wh..wh..opq", "")],
            vec![lower(), Tar::new().file("lib/a", "replaced through a link")],
            vec![lower().file("usr/lib/a", "replaced in its own layer")],
        ];
        let without = sif_of(&[Tar::new().file("keep", &kept)], "").len();
        assert!(
            stacks
                .iter()
                .all(|layers| sif_of(layers, "").len().abs_diff(without) < size / 4)
        );
        let linked = sif_of(
            &[
                lower().hardlink("b", "usr/lib/a"),
                Tar::new().file("usr/.wh.lib", ""),
            ],
            "",
        );
        assert!(
            linked.len() > without + size * 3 / 4,
            "a hard link keeps the data alive"
        );
    }
}

#[test]
fn duplicates_and_holes_take_no_room() {
    let (large, small) = (noise(1, 1 << 20), noise(2, 100_000));
    let files = (0..3).fold(Tar::new().file("zeros", vec![0; 8 << 20]), |files, copy| {
        files
            .file(&format!("large{copy}"), &large)
            .file(&format!("small{copy}"), &small)
    });
    assert!(sif_of(&[files], "").len() < large.len() + small.len() + 60_000);
}

#[test]
fn the_bytes_do_not_depend_on_the_number_of_jobs() {
    let files = (0..40).fold(Tar::new(), |files, seed| {
        files.file(
            &format!("f{seed}"),
            noise(seed % 30, 997 << (seed % 10)).repeat(2),
        )
    });
    for compression in ["gzip", "zstd"] {
        let with = |jobs| {
            sif_of(
                std::slice::from_ref(&files),
                &format!("--compression {compression} --jobs {jobs}"),
            )
        };
        assert!(with(1) == with(7));
    }
}

#[test]
fn a_sif_reads_back_as_the_image_that_it_was_made_from() {
    let work = Workspace::new();
    work.write("in.tar", sample::archive());
    for compression in ["gzip", "zstd"] {
        let made = work.report(&format!(
            "fix in.tar -o out.sif --force --site lumi --runtime 1.4.5 --compression {compression}"
        ));
        let read = work.report("check out.sif --site lumi --runtime 1.4.5");
        assert_eq!(
            (&made["findings"], &made["inventory"]),
            (&read["findings"], &read["inventory"])
        );
        work.run("fix out.sif -o again.sif --force")
            .exits(0)
            .prints("(no repairs made)");
    }
    let sif = work.read("out.sif");
    assert!(
        contains(&sif, "env-build-only, env-invalid-name, ")
            && contains(&sif, sha256(&sample::image().config_bytes()))
    );
}

#[test]
fn zstd_is_refused_for_a_runtime_that_cannot_read_it() {
    let work = Workspace::new();
    work.write("in.tar", quiet_image().docker_archive());
    for target in ["--runtime apptainer-1.3.6", "--site lumi"] {
        work.run(&format!(
            "fix in.tar -o out.sif --compression zstd {target}"
        ))
        .refuses("needs Apptainer 1.4");
    }
}

#[test]
fn a_sandbox_is_repaired_and_keeps_its_own_scripts() {
    let scripts = Tar::new()
        .program(
            ".singularity.d/env/10-docker2singularity.sh",
            "#!/bin/sh\nexport A:b=\"${A:b:-}\"\nexport KEPT=\"${KEPT:-\"1\"}\"\n",
        )
        .program(
            ".singularity.d/env/90-environment.sh",
            "export MINE=$KEPT DB_PASSWORD=hunter22\n",
        )
        .program(".singularity.d/runscript", "#!/bin/sh\necho my own\n")
        .file(
            ".singularity.d/labels.json",
            json!({"team": "qm"}).to_string(),
        )
        .program(
            "scif/apps/plot/scif/runscript",
            "#!/bin/sh\necho plotting\n",
        );
    let work = Workspace::new();
    assert_eq!(
        work.unpack("box", &quiet_image().layers[0])
            .unpack("box", &scripts.bytes())
            .faults("box"),
        ["env-invalid-name", "env-secret"]
    );
    work.run("fix box -o out.sif --fail-on warning").exits(0);
    let sif = unpacked(&work.read("out.sif"));
    assert!(
        contains(&sif, "The runtime binds the host")
            && !contains(&work.read("out.sif"), "The runtime binds the host")
    );
    assert!(
        [
            "KEPT='1'",
            "MINE=$KEPT",
            "echo my own",
            "\"team\":\"qm\"",
            "echo plotting"
        ]
        .iter()
        .all(|kept| contains(&sif, kept))
            && !contains(&sif, "hunter22")
    );
    work.run("fix box -o out.tar")
        .refuses("into a .sif or .def");
}

#[test]
fn contents_that_cannot_be_read_are_named() {
    let (work, sif) = (Workspace::new(), sif_of(&[], ""));
    let patched = |changes: &[(usize, &[u8])]| {
        let mut bytes = sif.clone();
        changes
            .iter()
            .for_each(|(at, new)| bytes[TABLE + at..][..new.len()].copy_from_slice(new));
        work.write("in.sif", bytes)
    };
    patched(&[(201, &[2])]).run("check in.sif").refuses("ext3");
    patched(&[(201, &[5])])
        .run("check in.sif")
        .refuses("encrypted");
    patched(&[(DESCRIPTOR, &[0x0a, 0x40])])
        .run("check in.sif")
        .refuses("OCI-SIF");
    patched(&[
        (DESCRIPTOR, &[0x04, 0x40]),
        (DESCRIPTOR + 201, &[2, 0, 0, 0, 4]),
    ])
    .run("check in.sif")
    .prints("overlay partition");
    work.run("fix in.sif -o out.sif")
        .refuses("overlay partition");
    patched(&[(DESCRIPTOR, &[0x05, 0x40])])
        .run("fix in.sif -o out.sif")
        .exits(0)
        .prints("signatures no longer hold");
    work.write("in.sif", &sif[..sif.len() - 5000])
        .run("check in.sif")
        .refuses("truncated");
}

#[test]
fn a_value_is_read_as_the_runtime_that_built_the_image_wrote_it() {
    let value_under = |version: &str| {
        let work = Workspace::new();
        work.unpack("box", &quiet_image().layers[0])
            .write(
                "box/.singularity.d/env/10-docker2singularity.sh",
                r#"export A="${A:-"a\\\\b"}""#,
            )
            .write(
                "box/.singularity.d/labels.json",
                json!({"org.label-schema.usage.singularity.version": version}).to_string(),
            );
        work.run("fix box -o out.sif").exits(0);
        work.read("out.sif")
    };
    assert!(contains(&value_under("4.3.2"), r#""A=a\\b""#));
    assert!(contains(&value_under("4.4.0"), r#""A=a\\\\b""#));
}

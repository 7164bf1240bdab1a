//! Conversions that copy compressed blocks: from the SIF that is edited, or from the one that `--reuse` names.

use regex::Regex;

use crate::support::images::*;
use crate::support::quiet_image;
use crate::support::workspace::{Finished, Workspace, contains, unpacked};

/// Where the descriptor table starts, and the size of a descriptor.
const TABLE: usize = 4096;
const DESCRIPTOR: usize = 585;

/// It compresses to about half, and no two seeds share anything.
fn text(seed: u64, size: usize) -> Vec<u8> {
    noise(seed, size)
        .iter()
        .map(|byte| b'a' + byte % 16)
        .collect()
}

/// Some 80 blocks, most of them of small files. `first` comes before them all.
fn libraries(first: &[u8]) -> Tar {
    let mut files = Tar::new().file("lib/first", first);
    for seed in 1..=2000 {
        files = files.file(&format!("lib/small{seed}"), text(seed, 4000));
        if seed % 500 == 0 {
            files = files.file(&format!("lib/large{seed}"), text(seed + 5000, 600_000));
        }
    }
    files
}

fn workspace_with(layers: &[(&str, Vec<Tar>)]) -> Workspace {
    let work = Workspace::new();
    for (name, layers) in layers {
        let image = layers
            .iter()
            .cloned()
            .fold(quiet_image(), Image::with_layer);
        work.write(name, image.docker_archive());
    }
    work
}

/// How many blocks a `fix` had to compress, by its own account.
#[track_caller]
fn compressed_afresh(fix: &Finished) -> usize {
    let note = Regex::new(r"copied (\d+) of its (\d+) compressed").unwrap();
    let found = note.captures(&fix.stdout).expect(&fix.stdout);
    found[2].parse::<usize>().unwrap() - found[1].parse::<usize>().unwrap()
}

#[test]
fn a_rebuilt_image_gives_the_same_bytes_from_fewer_compressed_blocks() {
    let app = |script: &str| Tar::new().file("app/main.py", script);
    let work = workspace_with(&[
        ("old.tar", vec![libraries(b"1"), app("old")]),
        ("top.tar", vec![libraries(b"1"), app("a new script")]),
        ("inside.tar", vec![libraries(&text(0, 50_000)), app("old")]),
    ]);
    for codec in ["gzip", "zstd"] {
        let fix = |arguments: &str| {
            work.run(&format!("fix {arguments} --force -v --compression {codec}"))
                .exits(0)
        };
        fix("old.tar -o old.sif");
        for (input, most_blocks) in [("top.tar", 2), ("inside.tar", 20)] {
            fix(&format!("{input} -o fresh.sif"));
            let reused = fix(&format!("{input} -o reused.sif --reuse old.sif"));
            assert!(
                compressed_afresh(&reused) <= most_blocks,
                "{}",
                reused.stdout
            );
            assert!(work.read("reused.sif") == work.read("fresh.sif"));
        }
        // The SIF that is replaced can be the one that is reused.
        assert!(compressed_afresh(&fix("inside.tar -o old.sif --reuse old.sif")) <= 20);
        assert!(work.read("old.sif") == work.read("fresh.sif"));
    }
    work.run("fix top.tar -o out.tar --reuse old.sif")
        .refuses("--reuse is for a SIF");
}

#[test]
fn a_damaged_or_unrelated_sif_costs_only_time() {
    let files = |seed| {
        Tar::new()
            .file("large", text(seed, 400_000))
            .file("small", text(seed, 900))
    };
    let work = workspace_with(&[("in.tar", vec![files(1)]), ("other.tar", vec![files(2)])]);
    work.run("fix in.tar -o fresh.sif").exits(0);
    work.run("fix in.tar -o zstd.sif --compression zstd")
        .exits(0);
    work.run("fix other.tar -o other.sif").exits(0);
    let fresh = work.read("fresh.sif");
    let reusing = |name: &str| {
        let fix = work
            .run(&format!("fix in.tar -o out.sif --force -v --reuse {name}"))
            .exits(0);
        assert!(work.read("out.sif") == fresh, "{name}");
        fix
    };

    work.write("cut.sif", &fresh[..fresh.len() / 2])
        .write("empty.sif", "");
    for (name, cause) in [
        ("absent.sif", "cannot open absent.sif"),
        (".", "not a regular file"),
        ("in.tar", "not a SIF"),
        ("empty.sif", "not a SIF"),
        ("cut.sif", "truncated"),
        ("zstd.sif", "another --compression"),
    ] {
        let warning = reusing(name).stderr;
        assert!(
            warning.contains("going on without --reuse") && warning.contains(cause),
            "{warning}"
        );
    }
    assert!(compressed_afresh(&reusing("other.sif")) >= 4);

    // The first block's zlib header gets another valid level, which leaves its content as it was.
    let first_block = 32_768 + 96;
    let mut damaged = fresh.clone();
    damaged[first_block + 1] = 0xda;
    assert_ne!(damaged, fresh);
    work.write("damaged.sif", damaged);
    assert_eq!(compressed_afresh(&reusing("damaged.sif")), 1);
    let everywhere = (0..fresh.len()).step_by(fresh.len() / 12);
    for place in everywhere.chain(fresh.len() - 20..fresh.len()) {
        let mut damaged = fresh.clone();
        damaged[place] ^= 0x10;
        work.write("damaged.sif", damaged);
        reusing("damaged.sif");
    }

    // An index that sends each lookup to a valid block with other content.
    let entries_of = |sif: &[u8]| memchr::memmem::rfind(sif, b"libdeflate level").unwrap() + 64 + 4;
    let mut forged = work.read("other.sif");
    let header_start = "sifready  ".len() + env!("CARGO_PKG_VERSION").len();
    let from = entries_of(&fresh) - header_start + 12;
    let to = entries_of(&forged) - header_start + 12;
    forged[to..to + 4].copy_from_slice(&fresh[from..from + 4]);
    work.write("forged.sif", forged);
    assert_eq!(reusing("forged.sif").stderr, "");
}

#[test]
fn an_edit_keeps_the_blocks_and_their_order() {
    let work = workspace_with(&[("in.tar", vec![libraries(b"1")])]);
    work.run("fix in.tar -o first.sif").exits(0);
    let edit = work
        .run("fix first.sif -o second.sif --set-env A=1 -v")
        .exits(0);
    assert_eq!(compressed_afresh(&edit), 1);
    let (first, second) = (work.read("first.sif"), work.read("second.sif"));
    let data = 32_768 + 96..first.len() * 9 / 10;
    assert!(first[data.clone()] == second[data]);

    // What was copied can be reused in its turn.
    let again = work
        .run("fix in.tar -o third.sif --reuse second.sif -v")
        .exits(0);
    assert!(compressed_afresh(&again) <= 1 && work.read("third.sif") == first);

    let mut damaged = first;
    damaged[3_000_000] ^= 1;
    work.write("damaged.sif", damaged)
        .run("fix damaged.sif -o out.sif")
        .refuses("corrupt");
}

#[test]
fn a_removed_file_leaves_no_byte_and_costs_one_block() {
    let secret = "machine example.org login me password hunter22hunter22\n";
    let work = workspace_with(&[(
        "in.tar",
        vec![
            libraries(b"1")
                .file("root/.netrc", secret)
                .file("last", "its neighbour"),
        ],
    )]);
    work.run("fix in.tar -o with.sif --ignore file-credential")
        .exits(0);
    assert!(contains(&unpacked(&work.read("with.sif")), "hunter22"));
    for input in ["with.sif", "in.tar --reuse with.sif"] {
        let fix = work
            .run(&format!("fix {input} -o without.sif --force -v"))
            .exits(0);
        let held = unpacked(&work.read("without.sif"));
        assert!(!contains(&held, "hunter22") && contains(&held, "its neighbour"));
        // The other is that of the labels.
        assert_eq!(compressed_afresh(&fix), 2);
    }
}

#[test]
fn carried_objects_keep_their_group_and_what_they_are_about() {
    let work = workspace_with(&[("in.tar", vec![])]);
    work.run("fix in.tar -o in.sif").exits(0);
    let mut sif = work.read("in.sif");
    let descriptor = |slot: usize| TABLE + slot * DESCRIPTOR;
    // Three SBOMs in the slots from 8 on: about the partition, about the first of them, and about a group.
    for (slot, group, link) in [
        (8, 0xf000_0002_u32, 1_u32),
        (9, 0xf000_0000, 9),
        (10, 0xf000_0002, 0xf000_0001),
    ] {
        sif.copy_within(descriptor(1)..descriptor(2), descriptor(slot));
        let fields = [
            &0x4009_u32.to_le_bytes()[..],
            &[1],
            &(slot as u32 + 1).to_le_bytes(),
            &group.to_le_bytes(),
            &link.to_le_bytes(),
        ]
        .concat();
        sif[descriptor(slot)..][..fields.len()].copy_from_slice(&fields);
    }
    work.write("in.sif", sif)
        .run("fix in.sif -o out.sif")
        .exits(0);
    let sif = work.read("out.sif");
    let id_group_and_link = |slot| {
        [5, 9, 13].map(|field| {
            u32::from_le_bytes(sif[descriptor(slot) + field..][..4].try_into().unwrap())
        })
    };
    assert_eq!(
        [4, 5, 6].map(id_group_and_link),
        [
            [5, 0xf000_0002, 1],
            [6, 0xf000_0000, 5],
            [7, 0xf000_0002, 0xf000_0001]
        ]
    );
}

#[test]
fn a_layer_that_the_old_sif_knows_is_still_checked_by_its_digest() {
    let image = quiet_image().with_layer(Tar::new().file("large", text(1, 400_000)));
    let work = Workspace::new();
    work.unpack("in", &image.oci_archive(gzip));
    work.run("fix in -o old.sif").exits(0);
    work.run("fix in -o new.sif --reuse old.sif").exits(0);
    assert!(work.read("old.sif") == work.read("new.sif"));

    // A valid layer of the same length: gzip's header has another time.
    let mut layer = gzip(&image.layers[1]);
    let path = format!("in/blobs/sha256/{}", sha256(&layer));
    layer[4] ^= 1;
    work.write(&path, layer)
        .run("fix in -o bad.sif --reuse old.sif")
        .refuses("corrupt");
}

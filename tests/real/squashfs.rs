//! The tree in a SIF is the one that umoci extracts, as unsquashfs and the kernel read it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use serde_json::json;
use tar::EntryType;

use crate::support::images::*;
use crate::support::seeded;
use crate::support::workspace::Workspace;

/// Every test file is under this folder, so what a SIF adds is not in the way.
const TOP: &str = "t";
const UMOCI: &str = "umoci raw unpack --image in:latest wanted";
const UNSQUASH: &str = "unsquashfs -q -n -o 32768 -d got out.sif";

fn tree(root: &Path) -> BTreeMap<PathBuf, String> {
    let describe = |path: &Path| {
        let stat = path.symlink_metadata().unwrap();
        let xattrs: BTreeMap<_, _> = xattr::list(path)
            .unwrap()
            .map(|name| (name.clone(), xattr::get(path, name).unwrap()))
            .collect();
        let content = if stat.is_file() {
            sha256(&std::fs::read(path).unwrap())
        } else {
            format!("{:?}", path.read_link().ok())
        };
        // A folder's time and link count depend on how it was extracted.
        let of_file = (!stat.is_dir()).then(|| (stat.nlink(), stat.mtime(), stat.rdev()));
        format!(
            "{:o} {}:{} {of_file:?} {xattrs:?} {content}",
            stat.mode(),
            stat.uid(),
            stat.gid()
        )
    };
    let found = walkdir::WalkDir::new(root.join(TOP)).into_iter().flatten();
    found
        .map(|entry| {
            (
                entry.path().strip_prefix(root).unwrap().into(),
                describe(entry.path()),
            )
        })
        .collect()
}

fn convert(layers: &[Tar]) -> Workspace {
    let work = Workspace::new();
    work.unpack("in", &Image::new(layers, json!({})).oci_archive(gzip));
    work
}

fn member() -> impl Strategy<Value = Tar> {
    let path = || {
        proptest::collection::vec(proptest::sample::select(&["a", "b", "c"][..]), 1..4)
            .prop_map(|names| format!("{TOP}/{}", names.join("/")))
    };
    let size = proptest::sample::select(&[0, 1, 5000, 131_071, 131_072, 300_000][..]);
    let hide = |path: String| {
        path.rsplit_once('/')
            .map(|(folder, name)| format!("{folder}/.wh.{name}"))
            .unwrap()
    };
    prop_oneof![
        6 => (path(), 0..3u64, size, 0..3u64).prop_map(|(path, seed, size, owner)| Tar::new().file(&format!("{path}.f"), noise(seed, size)).owner(owner)),
        1 => path().prop_map(|path| Tar::new().file(&path, "in the way")),
        3 => (path(), 0o700..=0o777u32).prop_map(|(path, mode)| Tar::new().folder(&path).mode(mode)),
        2 => (path(), path()).prop_map(|(path, target)| Tar::new().symlink(&path, &format!("/{target}"))),
        2 => (path(), path(), 0..3u64).prop_map(|(path, target, seed)| Tar::new().file(&format!("{target}.f"), noise(seed, 900)).hardlink(&format!("{path}.h"), &format!("{target}.f"))),
        2 => (path(), any::<bool>()).prop_map(move |(path, is_file)| Tar::new().file(&hide(path + if is_file { ".f" } else { "" }), "")),
        1 => path().prop_map(|path| Tar::new().file(&format!("{path}/.wh..wh..opq"), "")),
    ]
}

proptest! {
    #![proptest_config(seeded(120))]
    #[test]
    fn generated_layer_stacks_flatten_as_under_umoci(stack in proptest::collection::vec(proptest::collection::vec(member(), 1..7), 1..4)) {
        let work = convert(&stack.into_iter().map(|members| members.into_iter().fold(Tar::new().folder(TOP), Tar::then)).collect::<Vec<_>>());
        // This umoci gives up where a file stands in for a folder.
        prop_assume!(work.shell(UMOCI).status == Some(0));
        work.run("fix in -o out.sif --select env").exits(0);
        work.shell(UNSQUASH).exits(0);
        prop_assert_eq!(tree(&work.path("got")), tree(&work.path("wanted")));
    }
}

#[test]
fn every_feature_reads_back_through_unsquashfs_and_the_kernel() {
    let xattrs = |value: &[u8]| {
        [
            pax_record("SCHILY.xattr.user.a", value),
            pax_record("SCHILY.xattr.trusted.b", b"\n\0"),
        ]
        .concat()
    };
    let many = (0..6000).fold(Tar::new(), |files, number| {
        files
            .file(
                &format!("t/many/a-rather-long-name-{number}"),
                (number % 700).to_string(),
            )
            .owner(number % 2500)
    });
    let tagged = (0..600).fold(Tar::new(), |files, number| {
        files
            .pax(&xattrs(&noise(number, 40)))
            .file(&format!("t/x/{number}"), "")
    });
    let special = Tar::new()
        .pax(&xattrs(b"folder"))
        .folder("t/d")
        .mode(0o3775)
        .add(EntryType::Regular, b"t/d/\xff\xfe", 0o4755, b"not UTF-8")
        .add(EntryType::Fifo, b"t/fifo", 0o600, &[])
        .file(
            &format!("t/{}", "n".repeat(255)),
            [vec![0; 400_000], noise(1, 200_000), vec![0; 131_072]].concat(),
        )
        .symlink("t/link", &"x/".repeat(900))
        .hardlink("t/link2", "t/link")
        .hardlink("t/z/far-away", "t/many/a-rather-long-name-0");
    let work = convert(&[many.then(tagged).then(special)]);
    work.run("fix in -o out.sif --select env").exits(0);
    work.run("fix out.sif -o again.sif --select env").exits(0);
    work.shell(&format!(
        "{UMOCI}; {UNSQUASH}; unsquashfs -q -n -o 32768 -d again again.sif"
    ))
    .exits(0);
    let wanted = tree(&work.path("wanted"));
    assert!(
        wanted.len() > 6600
            && wanted == tree(&work.path("got"))
            && wanted == tree(&work.path("again"))
    );
    // `cp` looks up every name, which goes through the directory index.
    let mounted = work.shell(
        "mkdir m; unshare -m sh -ec 'mount -t squashfs -o loop,ro,offset=32768 out.sif m || exit 77; cp -a m kernel'",
    );
    if mounted.status == Some(77)
        && work
            .shell("mksquashfs m ref -quiet; unshare -m mount -t squashfs -o loop,ro ref m")
            .status
            != Some(0)
    {
        return eprintln!("this machine cannot mount any SquashFS: {}", mounted.stderr);
    }
    mounted.exits(0);
    assert!(wanted == tree(&work.path("kernel")));
}

#[test]
fn a_sparse_file_over_4_gib() {
    let work = Workspace::new();
    let make = "mkdir t; echo start >t/big; truncate -s 4100M t/big; echo end >>t/big; tar --sparse --format=pax -cf pax.tar t; tar --sparse --format=gnu -cf gnu.tar t";
    work.shell(make).exits(0);
    work.write(
        "in.tar",
        Image {
            layers: vec![work.read("pax.tar")],
            ..Image::new(&[], json!({}))
        }
        .docker_archive(),
    );
    work.run("fix in.tar -o out.sif").exits(0);
    work.run("check gnu.tar").exits(0);
    work.shell(&format!(
        "{UNSQUASH}; cmp t/big got/t/big; test $(stat -c %s out.sif) -lt 100000"
    ))
    .exits(0);
}

#[test]
fn blocks_that_mksquashfs_made_are_copied_but_never_reused() {
    let mut files = Tar::new().file("t/holes", [vec![0; 300_000], b"end".to_vec()].concat());
    for seed in 0..120 {
        let letters: Vec<u8> = noise(seed % 100, 3001 << (seed % 8))
            .iter()
            .map(|byte| b'a' + byte % 16)
            .collect();
        files = files.file(&format!("t/{seed}"), letters);
    }
    let work = convert(&[files]);
    work.shell(UMOCI).exits(0);
    work.run("fix in -o fresh.sif --select env").exits(0);
    let wanted = tree(&work.path("wanted"));
    for (options, is_copied) in [
        ("", true),
        ("-tailends", true),
        ("-no-fragments", true),
        ("-no-duplicates", true),
        ("-noD -noF", false),
        ("-b 64K", false),
        ("-b 1M", false),
        ("-comp lz4", false),
    ] {
        work.shell(&format!(
            "rm -rf got out.sif; mksquashfs wanted in.sqfs -noappend -quiet -no-progress {options}"
        ))
        .exits(0);
        let fix = work
            .run("fix in.sqfs -o out.sif --force --select env --verbose")
            .exits(0);
        assert_eq!(fix.stdout.contains("copied"), is_copied, "{options}");
        work.shell(UNSQUASH).exits(0);
        assert!(wanted == tree(&work.path("got")), "{options}");
        work.run("fix in -o reused.sif --force --select env --reuse out.sif")
            .exits(0);
        assert!(
            work.read("reused.sif") == work.read("fresh.sif"),
            "{options}"
        );
    }
}

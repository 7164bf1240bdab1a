//! Entry points for the fuzz targets in `tests/fuzz`. They are not part of the library.

use std::io;
use std::path::Path;

use crate::analysis::context::RepairSettings;
use crate::analysis::{INTERESTS, secrets};
use crate::common::blob::Blob;
use crate::common::error::Error;
use crate::common::resources::Resources;
use crate::formats::definition::Definition;
use crate::formats::entry::Entry;
use crate::formats::entry::EntryKind;
use crate::formats::shell::parse;
use crate::image::Image;
use crate::image::launcher::{env_script, runscript, setup_block};
use crate::image::rootfs::tree::Rootfs;
use crate::input::inspect::inspector::Inspector;
use crate::input::open::open_uncompressed;
use crate::input::select::Selection;
use crate::input::source::Opened;
use crate::input::source::Source;
use crate::repair::plan;
use crate::rules::engine::Engine;
use crate::target::site::Site;

/// Sizes come cheap in a sparse file, and reading zeros finds nothing.
const MOST_BYTES: u64 = 4 << 20;

type Parser = fn(&[u8]);

/// A parser by the name of its target.
pub const TARGETS: [(&str, Parser); 6] = [
    ("tar", tar),
    ("elf", elf),
    ("loader_cache", loader_cache),
    ("sif", sif),
    ("env_script", script),
    ("definition", definition),
];

/// Reads, checks and repairs, so that whatever a parser lets through also meets the rules.
fn whole_job(opened: Opened) {
    let (resources, mut total) = (
        Resources {
            jobs: 1,
            ..Resources::default()
        },
        0,
    );
    let mut measure = |entry: Entry, _: &mut dyn io::Read| {
        total += if let EntryKind::File { size } = entry.kind {
            size + 512
        } else {
            512
        };
        if total > MOST_BYTES {
            Err(Error::new("too large to be worth it"))
        } else {
            Ok(())
        }
    };
    if opened
        .source
        .layers()
        .iter()
        .all(|layer| layer.walk(&resources, &mut measure).is_ok())
        && let Ok(mut image) = Image::read(opened, INTERESTS, &resources, None)
        && let Ok(engine) = Engine::new(
            Site::default(),
            RepairSettings {
                unsafe_fixes: true,
                ..RepairSettings::default()
            },
            &[],
            &[],
        )
    {
        let _ = plan::repair(&mut image, |image| {
            engine.offers(&engine.context(image, None), "")
        });
    }
}

fn tar(bytes: &[u8]) {
    let blob = Blob::of_bytes(bytes);
    let _ = open_uncompressed(blob.clone(), &Selection::default());
    whole_job(Opened::without_config(Source::flat(blob)));
}

fn elf(bytes: &[u8]) {
    let _ = Inspector::new(&[], &Resources::default()).inspect(
        Path::new("/libc.so.6"),
        bytes.len() as u64,
        &mut &*bytes,
        None,
    );
}

fn loader_cache(bytes: &[u8]) {
    let _ = crate::formats::loader_cache::parse(bytes);
}

fn sif(bytes: &[u8]) {
    let _ = open_uncompressed(Blob::of_bytes(bytes), &Selection::default()).map(whole_job);
}

fn script(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = (
        runscript::read(&text),
        secrets::mask(&text),
        env_script::read(&text, true),
    );
    for word in parse::statements(&text)
        .iter()
        .flatten()
        .flat_map(|statement| &statement.words)
    {
        let _ = (word.expand(&|name| Some(name.into())), word.commands());
    }
    let env = env_script::read(&text, false).env;
    assert_eq!(
        env_script::read(&env_script::write(env.variables(), ""), false)
            .env
            .variables(),
        env.variables()
    );
}

fn definition(bytes: &[u8]) {
    let _ = Definition::is_in(&Blob::of_bytes(bytes));
    let Ok(mut definition) = Definition::parse(bytes) else {
        return;
    };
    let mut rootfs = Rootfs::new(&[]);
    let _ = (
        definition.image(),
        definition
            .block()
            .map(|block| setup_block::replay(&block, &mut rootfs)),
    );
    definition.set_image("docker-archive", "image.tar");
    definition.set_block(setup_block::write(&rootfs));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::options::FixOptions;
    use crate::testing::{ElfFile, Tar, compressed_bundle, fatbin, hip_bundle, images, sample};

    /// The project's own samples for each target.
    fn seeds(target: &str) -> Vec<Vec<u8>> {
        let folder = tempfile::tempdir().unwrap();
        let fixed = |name: &str| {
            crate::fix(
                "testdata/sample.tar",
                folder.path().join(name),
                &FixOptions::default(),
            )
            .unwrap();
            std::fs::read(folder.path().join(name)).unwrap()
        };
        let library = ElfFile::library("libx.so")
            .dynamic()
            .needs_version("libm.so.6", "GLIBC_2.29", "exp")
            .defines("X_1")
            .rpath("$ORIGIN");
        let bundle = hip_bundle(&["gfx90a:xnack+"]);
        let links = Tar::new()
            .pax(&images::pax_record("SCHILY.xattr.user.a", b"b"))
            .file("d/a", "x")
            .hardlink("b", "d/a")
            .symlink("l", "d")
            .file("l/.wh.a", "");
        match target {
            "tar" => [sample::image().layers, vec![links.program(".singularity.d/env/91-a.sh", "export A=$B").bytes(), sample::archive()]].concat(),
            "elf" => [compressed_bundle(3, &bundle), bundle, fatbin(&[(2, 80)]), Vec::new()].map(|code| library.clone().payload(&code).bytes()).into(),
            "loader_cache" => vec![crate::testing::loader_cache(&["/lib/liba.so.1", "/lib/libb.so"]), b"ld.so-1.7.0\0\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0a\0\0\0".into()],
            "sif" => vec![fixed("sample.sif"), uncompressed_squashfs()],
            "definition" => vec![fixed("sample.def"), b"Bootstrap: docker\nFrom: a:{{ V }}\n%arguments\nV=1\n%post\nx\n".into()],
            _ => vec![
                env_script::write([("A", "it's\n$x")], "if true; then B=\"${A:+$(x `y`)}\"; fi\ncat <<E\nE\n").into(),
                b"export A=\"${A:-\"a\\\\$b\\u00a0\"}\"\nexport PATH=\"/bin\"\nOCI_CMD='\"a\"'\nOCI_ENTRYPOINT=''\nT=https://a:bcde@f\n".into(),
            ],
        }
    }

    /// A root with one file, all stored plain: a mutation of a compressed table would only fail its checksum.
    fn uncompressed_squashfs() -> Vec<u8> {
        let words = |words: &[u32]| {
            words
                .iter()
                .flat_map(|word| word.to_le_bytes())
                .collect::<Vec<u8>>()
        };
        let block =
            |bytes: Vec<u8>| [(bytes.len() as u16 | 0x8000).to_le_bytes().to_vec(), bytes].concat();
        let inodes = block(words(&[
            0x01a4_0002,
            0,
            0,
            1,
            96,
            u32::MAX,
            0,
            4,
            0x0100_0004,
            0x01ed_0001,
            0,
            0,
            2,
            0,
            2,
            24,
            3,
        ]));
        let listing = block([words(&[0, 0, 1, 0, 2]), b"a".to_vec()].concat());
        let (listing_at, ids_at) = (
            100 + inodes.len() as u32,
            100 + (inodes.len() + listing.len()) as u32,
        );
        let places = words(&[
            36,
            0,
            ids_at + 14,
            0,
            ids_at + 6,
            0,
            u32::MAX,
            u32::MAX,
            100,
            0,
            listing_at,
            0,
            ids_at,
            0,
            u32::MAX,
            u32::MAX,
        ]);
        [
            b"hsqs".to_vec(),
            words(&[2, 0, 4096, 0, 0x000c_0001, 0x0001_0000, 4]),
            places,
            b"data".to_vec(),
            inodes,
            listing,
            block(words(&[0])),
            words(&[ids_at, 0]),
        ]
        .concat()
    }

    #[test]
    fn the_plain_squashfs_seed_is_valid() {
        let source = open_uncompressed(
            Blob::of_bytes(uncompressed_squashfs()),
            &Selection::default(),
        )
        .unwrap();
        assert!(
            Image::read(source, &[], &Resources::default(), None)
                .unwrap()
                .rootfs
                .is_file("/a")
        );
    }

    /// With `SIFREADY_FUZZ_CORPUS` set, also writes the seeds there.
    #[test]
    fn damaged_seeds_do_not_panic() {
        for (target, run) in TARGETS {
            for (number, seed) in seeds(target).iter().enumerate() {
                if let Some(corpus) = std::env::var_os("SIFREADY_FUZZ_CORPUS")
                    .map(|corpus| Path::new(&corpus).join(target))
                {
                    std::fs::create_dir_all(&corpus)
                        .and_then(|()| std::fs::write(corpus.join(format!("seed-{number}")), seed))
                        .unwrap();
                }
                for selection in images::noise(number as u64, 4 * 24).chunks(4) {
                    let (mut damaged, at) = (
                        seed.clone(),
                        usize::from(u16::from_le_bytes([selection[0], selection[1]])) % seed.len(),
                    );
                    damaged[at] = selection[2];
                    run(&damaged[..if selection[3] < 64 { at } else { seed.len() }]);
                }
            }
        }
    }
}

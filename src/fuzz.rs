//! Entry points for the fuzz targets in `tests/fuzz`. They are not part of the library.

use std::io;
use std::path::Path;

use crate::additions::definition::build::Build;
use crate::analysis::context::RepairSettings;
use crate::analysis::{INTERESTS, secrets};
use crate::cluster::site::Site;
use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::resources::Resources;
use crate::formats::definition::Definition;
use crate::formats::entry::{Entry, EntryKind};
use crate::formats::pip::arguments::Argument;
use crate::formats::pip::pylock::Lock;
use crate::formats::pip::requirement::TypedRequirement;
use crate::formats::pip::{entry_points, record, requirements_file};
use crate::formats::shell::edit::rename_variable;
use crate::formats::shell::statement::statements;
use crate::image::Image;
use crate::image::launcher::{env_script, runscript, setup_block};
use crate::image::rootfs::tree::Rootfs;
use crate::input::inspect::inspector::Inspector;
use crate::input::open::open_uncompressed;
use crate::input::select::ImageChoice;
use crate::input::source::{Opened, Source};
use crate::repair::plan;
use crate::rules::engine::Engine;

/// Sizes come cheap in a sparse file, and reading zeros finds nothing.
const MOST_BYTES: u64 = 4 << 20;
/// What an entry counts for apart from its content: one tar header.
const ENTRY_BYTES: u64 = 512;

type FuzzedParser = fn(&[u8]);

/// A parser by the name of its target.
pub const TARGETS: [(&str, FuzzedParser); 11] = [
    ("tar", tar),
    ("elf", elf),
    ("loader_cache", loader_cache),
    ("kpack", kpack),
    ("sif", sif),
    ("env_script", shell_script),
    ("definition", definition),
    ("python", python),
    ("pip", pip),
    ("perl", perl),
    ("jar", jar),
];

/// Reads, checks and repairs, so that whatever a parser lets through also meets the rules.
fn whole_job(opened: Opened) -> Result<()> {
    let resources = Resources {
        jobs: 1,
        ..Resources::default()
    };
    ensure_small(&opened.source, &resources)?;
    let mut image = Image::read(opened, INTERESTS, &resources, None)?;
    let repairs = RepairSettings {
        unsafe_fixes: true,
        ..RepairSettings::default()
    };
    let engine = Engine::new(Site::default(), repairs, &[], &[])?;
    plan::repair(&mut image, |image| {
        engine.offers(&engine.context(image, None), "")
    })?;
    Ok(())
}

fn ensure_small(source: &Source, resources: &Resources) -> Result<()> {
    let mut total = 0;
    let mut measure = |entry: Entry, _: &mut dyn io::Read| {
        total += ENTRY_BYTES;
        if let EntryKind::File { size } = entry.kind {
            total += size;
        }
        if total > MOST_BYTES {
            bail!("too large to be worth it");
        }
        Ok(())
    };
    for layer in source.layers() {
        layer.walk(resources, &mut measure)?;
    }
    Ok(())
}

fn tar(bytes: &[u8]) {
    let blob = Blob::of_bytes(bytes);
    let _ = open_uncompressed(blob.clone(), &ImageChoice::default());
    let _ = whole_job(Opened::without_config(Source::flat(blob)));
}

fn elf(mut bytes: &[u8]) {
    let path = Path::new("/libc.so.6");
    let size = bytes.len() as u64;
    let _ = Inspector::new(&[], &Resources::default()).inspect(path, size, &mut bytes, None);
}

fn kpack(bytes: &[u8]) {
    let _ = crate::formats::kpack::table_offset(bytes);
    let _ = crate::formats::kpack::targets(bytes);
}

fn perl(bytes: &[u8]) {
    let _ = crate::formats::perl::steps(&String::from_utf8_lossy(bytes));
}

fn jar(bytes: &[u8]) {
    let _ = crate::formats::java::Jar::read(&Blob::of_bytes(bytes));
}

fn loader_cache(bytes: &[u8]) {
    let _ = crate::formats::loader_cache::parse(bytes);
}

fn sif(bytes: &[u8]) {
    if let Ok(opened) = open_uncompressed(Blob::of_bytes(bytes), &ImageChoice::default()) {
        let _ = whole_job(opened);
    }
}

fn shell_script(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = runscript::read(&text);
    let _ = secrets::mask(&text);
    let _ = env_script::read(&text, true);
    let _ = rename_variable(&text, "A", "B");
    for statement in statements(&text).iter().flatten() {
        for word in &statement.words {
            let _ = word.commands();
        }
    }
    // Whatever was read must come back the same from a script that sifready writes.
    let env = env_script::read(&text, false).env;
    let written = env_script::write(env.variables(), "");
    let read_back = env_script::read(&written, false).env;
    assert_eq!(read_back.variables(), env.variables());
}

/// Each part of the text, up to a form feed, is a module. The walk imports the first.
fn python(bytes: &[u8]) {
    let mut archive = tar::Builder::new(Vec::new());
    let mut add = |path: &str, content: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        let _ = archive.append_data(&mut header, path, content);
    };
    let mut parts = bytes.split(|&byte| byte == b'\x0c');
    for name in ["app/__init__", "lib/__init__", "lib/core"] {
        add(
            &format!("usr/lib/python3.11/site-packages/{name}.py"),
            parts.next().unwrap_or_default(),
        );
    }
    add(
        "usr/lib/python3.11/site-packages/app-1.dist-info/METADATA",
        b"",
    );
    add("usr/lib/python3.11/os.py", b"from posix import *");
    add("usr/bin/python3.11", &smallest_program());
    if let Ok(layer) = archive.into_inner() {
        let _ = whole_job(Opened::without_config(Source::flat(Blob::of_bytes(layer))));
    }
}

/// The header of a static x86-64 program, and one loadable segment.
fn smallest_program() -> Vec<u8> {
    let mut bytes = vec![0; 120];
    bytes[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    let fields = [
        (16, 2),
        (18, 62),
        (20, 1),
        (32, 64),
        (52, 64),
        (54, 56),
        (56, 1),
        (64, 1),
    ];
    for (offset, value) in fields {
        bytes[offset] = value;
    }
    bytes
}

fn definition(bytes: &[u8]) {
    let _ = Definition::is_in(&Blob::of_bytes(bytes));
    let Ok(mut definition) = Definition::parse(bytes) else {
        return;
    };
    let _ = definition.image();
    let _ = definition.files_entries();
    let _ = definition.labels();
    let _ = Build::new(&definition);
    let mut on_no_files = Opened::without_config(Source::flat(Blob::of_bytes([0; 1024])));
    on_no_files.definition = Some(definition.clone());
    let _ = whole_job(on_no_files);
    definition.add_pins(&["a==1".into()]);
    definition.clear_pins();
    let mut rootfs = Rootfs::new(&[]);
    if let Some(block) = definition.block() {
        let _ = setup_block::replay(&block, &mut rootfs);
    }
    definition.set_image("docker-archive", "image.tar");
    definition.set_block(setup_block::write(&rootfs));
}

/// The text as each of the files that an install reads.
fn pip(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = record::paths(&text);
    let _ = entry_points::scripts(&text);
    for (_, line) in requirements_file::logical_lines(&text) {
        for argument in
            requirements_file::parse_line(&line, &Default::default()).unwrap_or_default()
        {
            if let Argument::Requirement(requirement) = argument {
                let _ = TypedRequirement::parse(&requirement);
            }
        }
    }
    for package in Lock::parse(&text).iter().flat_map(|lock| &lock.packages) {
        for file in package.wheel_files() {
            let _ = file.digest();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::pipeline::options::FixOptions;
    use crate::testing::{ElfFile, Tar, compressed_bundle, fatbin, hip_bundle, images, sample};

    const MUTATIONS_OF_A_SEED: usize = 24;

    /// The project's own samples for each target.
    fn seeds(target: &str) -> Vec<Vec<u8>> {
        match target {
            "tar" => tar_seeds(),
            "elf" => elf_seeds(),
            "python" => python_seeds(),
            "perl" => vec![b"use lib \"$Bin/a\" . 'b', qw(c);\nuse parent qw/A B/; use C;\nprint <<E;\nE\n=pod\n=cut\nrequire D;\n".into()],
            "jar" => vec![crate::testing::Dist::new("a", "1").text("META-INF/MANIFEST.MF", "Main-Class: a.B\n").text("a/B.class", b"\xca\xfe\xba\xbe\0\0\0\x3d").wheel()],
            "kpack" => {
                vec![b"KPAK\x01\0\0\0\x10\0\0\0\0\0\0\0\x81\xaagfx_arches\x91\xa6gfx942".into()]
            }
            "loader_cache" => vec![
                crate::testing::loader_cache(&["/lib/liba.so.1", "/lib/libb.so"]),
                b"ld.so-1.7.0\0\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0a\0\0\0".into(),
            ],
            "sif" => vec![fixed_sample("sample.sif"), uncompressed_squashfs()],
            "definition" => vec![
                fixed_sample("sample.def"),
                b"Bootstrap: docker\nFrom: a:{{ V }}\n%arguments\nV=1\n%post\nx\n".into(),
                b"Bootstrap: docker\nFrom: a\n%environment\nexport PATH=~/a:$X: a.b=1 UID=$((A+1))\neval 'A=1' >$A\n%appenv a\n: ${B:=1}\n%apprun a\nset -e\nx\n".into(),
                b"Bootstrap: docker\nFrom: a\n%files\n\"a b\" /c\n%post\nA=1 pip install -qU 'a>1' && \\\n rm -rf ~/$A/*\necho a >> $B\n".into(),
            ],
            "pip" => vec![
                b"-i ${U}\na[b]>=1,<2 ; os_name == 'x' \\\n --hash=sha256:0 # c\nb @ file:///b-1-py3-none-any.whl\n".into(),
                b"lock-version = '1.0'\n[[packages]]\nname = 'a'\nwheels = [{url = 'a%2B.whl', hashes = {sha256 = '0'}}]\n".into(),
                b"a.b (~=1.0) ; ('3.9' <= python_version or 'x' not in os_name) and extra != 'c'\n".into(),
                b"[console_scripts]\na = b.c:d [e]\n\"f,g\",sha256=h,1\n".into(),
            ],
            _ => script_seeds(),
        }
    }

    fn fixed_sample(name: &str) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join(name);
        crate::fix("testdata/sample.tar", &output, &FixOptions::default()).unwrap();
        fs::read(output).unwrap()
    }

    fn tar_seeds() -> Vec<Vec<u8>> {
        let links = Tar::new()
            .pax(&images::pax_record("SCHILY.xattr.user.a", b"b"))
            .file("d/a", "x")
            .hardlink("b", "d/a")
            .symlink("l", "d")
            .file("l/.wh.a", "")
            .program(".singularity.d/env/91-a.sh", "export A=$B");
        let mut seeds = sample::image().layers;
        seeds.push(links.bytes());
        seeds.push(sample::archive());
        seeds
    }

    fn elf_seeds() -> Vec<Vec<u8>> {
        let library = ElfFile::library("libx.so")
            .dynamic()
            .needs_version("libm.so.6", "GLIBC_2.29", "exp")
            .defines("X_1")
            .exports("solve")
            .calls("step")
            .reads("table")
            .rpath("$ORIGIN");
        let bundle = hip_bundle(&["gfx90a:xnack+"]);
        let gpu_code = [
            compressed_bundle(3, &bundle),
            bundle,
            fatbin(&[(2, 80)]),
            Vec::new(),
        ];
        let mut seeds: Vec<Vec<u8>> = gpu_code
            .iter()
            .map(|code| library.clone().payload(code).bytes())
            .collect();
        seeds.push(
            ElfFile::library("libmpi.so.12")
                .payload(crate::testing::mpi::MPICH)
                .bytes(),
        );
        seeds.push(crate::testing::compile(
            "int main(void) { return 0; }",
            "-O2",
        ));
        seeds.push(library.gnu_hash().bytes());
        seeds
    }

    fn python_seeds() -> Vec<Vec<u8>> {
        let cases = crate::testing::imports::import_cases();
        let seed = |case: &crate::testing::imports::ImportCase| {
            format!("{}\x0c{}", case.app, case.lib)
                .replace("LIB", "lib")
                .replace("APP", "app")
        };
        cases.iter().map(|case| seed(case).into_bytes()).collect()
    }

    fn script_seeds() -> Vec<Vec<u8>> {
        let added_lines = "if true; then B=\"${A:+$(x `y`)}\"; fi\ncat <<E\nE\n";
        let ours = env_script::write([("A", "it's\n$x")], added_lines);
        let a_runtimes = concat!(
            "export A=\"${A:-\"a\\\\$b\\u00a0\"}\"\n",
            "export PATH=\"/bin\"\n",
            "OCI_CMD='\"a\"'\n",
            "OCI_ENTRYPOINT=''\n",
            "T=https://a:bcde@f\n",
        );
        vec![ours.into(), a_runtimes.into()]
    }

    /// Little-endian fields, one after another.
    #[derive(Default)]
    struct FuzzedFields(Vec<u8>);

    impl FuzzedFields {
        fn bytes(mut self, bytes: &[u8]) -> Self {
            self.0.extend(bytes);
            self
        }

        fn u16(self, value: u16) -> Self {
            self.bytes(&value.to_le_bytes())
        }

        fn u32(self, value: u32) -> Self {
            self.bytes(&value.to_le_bytes())
        }

        fn u64(self, value: u64) -> Self {
            self.bytes(&value.to_le_bytes())
        }
    }

    fn plain_metadata_block(content: &[u8]) -> Vec<u8> {
        let header = content.len() as u16 | 0x8000;
        FuzzedFields::default().u16(header).bytes(content).0
    }

    fn inode_header(kind: u16, mode: u16, number: u32) -> FuzzedFields {
        FuzzedFields::default()
            .u16(kind)
            .u16(mode)
            .u16(0) // owner's index
            .u16(0) // group's index
            .u32(0) // time
            .u32(number)
    }

    /// A root with one file, all stored plain: a mutation of a compressed table would only fail its checksum.
    fn uncompressed_squashfs() -> Vec<u8> {
        const SUPERBLOCK_BYTES: u32 = 96;
        const DIRECTORY: u16 = 1;
        const FILE: u16 = 2;
        const NO_TABLE: u64 = u64::MAX;

        let data = b"data".to_vec();
        let file = inode_header(FILE, 0o644, 1)
            .u32(SUPERBLOCK_BYTES) // where its data is
            .u32(u32::MAX) // no fragment
            .u32(0) // offset in the fragment
            .u32(4) // size
            .u32(0x0100_0004); // one plain block of 4 bytes
        let root = inode_header(DIRECTORY, 0o755, 2)
            .u32(0) // the listing's block
            .u32(2) // links
            .u16(24) // the listing's size, plus 3
            .u16(0) // the listing's offset
            .u32(3); // parent
        let root_offset = file.0.len() as u64;
        let inodes = plain_metadata_block(&[file.0, root.0].concat());
        let entries = FuzzedFields::default()
            .u32(0) // entries, less 1
            .u32(0) // their inodes' block
            .u32(1) // the first inode number
            .u16(0) // the entry's inode offset
            .u16(0) // its distance from that number
            .u16(FILE)
            .u16(0) // its name's length, less 1
            .bytes(b"a");
        let listing = plain_metadata_block(&entries.0);
        let ids = plain_metadata_block(&[0; 4]);

        let inodes_at = u64::from(SUPERBLOCK_BYTES) + data.len() as u64;
        let listing_at = inodes_at + inodes.len() as u64;
        let ids_at = listing_at + listing.len() as u64;
        let id_index_at = ids_at + ids.len() as u64;
        let id_index = ids_at.to_le_bytes().to_vec();
        let superblock = FuzzedFields::default()
            .bytes(b"hsqs")
            .u32(2) // inodes
            .u32(0) // time
            .u32(4096) // block size
            .u32(0) // fragments
            .u16(1) // gzip
            .u16(12) // log2 of the block size
            .u16(0) // flags
            .u16(1) // ids
            .u16(4) // major version
            .u16(0) // minor version
            .u64(root_offset)
            .u64(id_index_at + id_index.len() as u64) // bytes used
            .u64(id_index_at)
            .u64(NO_TABLE) // xattrs
            .u64(inodes_at)
            .u64(listing_at)
            .u64(ids_at) // the empty fragment table
            .u64(NO_TABLE); // exports
        [superblock.0, data, inodes, listing, ids, id_index].concat()
    }

    #[test]
    fn the_plain_squashfs_seed_is_valid() {
        let blob = Blob::of_bytes(uncompressed_squashfs());
        let opened = open_uncompressed(blob, &ImageChoice::default()).unwrap();
        let image = Image::read(opened, &[], &Resources::default(), None).unwrap();
        assert!(image.rootfs.is_file("/a"));
    }

    /// Four random bytes choose a position, the byte to put there, and, one time in four, to cut the seed there.
    fn mutated(seed: &[u8], random: &[u8]) -> Vec<u8> {
        let position = usize::from(u16::from_le_bytes([random[0], random[1]])) % seed.len();
        let mut bytes = seed.to_vec();
        bytes[position] = random[2];
        if random[3] < 64 {
            bytes.truncate(position);
        }
        bytes
    }

    /// With `SIFREADY_FUZZ_CORPUS` set, also writes the seeds there.
    #[test]
    fn damaged_seeds_do_not_panic() {
        for (target, run) in TARGETS {
            for (number, seed) in seeds(target).iter().enumerate() {
                if let Some(corpus) = std::env::var_os("SIFREADY_FUZZ_CORPUS") {
                    let folder = Path::new(&corpus).join(target);
                    fs::create_dir_all(&folder).unwrap();
                    fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
                }
                for random in images::noise(number as u64, 4 * MUTATIONS_OF_A_SEED).chunks(4) {
                    run(&mutated(seed, random));
                }
            }
        }
    }
}

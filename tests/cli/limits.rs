//! Past a limit the refusal is quick and clear. Each case runs with 1 GiB of address space and 20 s of CPU.

use serde_json::json;
use tar::EntryType;

use crate::support::elf::ElfFile;
use crate::support::images::*;
use crate::support::imports::standard_library;
use crate::support::python::{Dist, SITE, glibc_python};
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
    capped_check(
        Tar::new()
            .file("index.json", vec![b' '; (16 << 20) + 1])
            .bytes(),
    )
    .refuses("limit of 16 MiB");
    capped_check(
        Tar::new()
            .file(
                "index.json",
                format!("{{\"manifests\": [{{\"platform\": {}", "[".repeat(100_000)),
            )
            .bytes(),
    )
    .refuses("JSON is not valid");
    capped_check(
        quiet_image()
            .with("Env", json!(vec!["A=1"; 4097]))
            .docker_archive(),
    )
    .refuses("limit of 4096");
    let exports: String = (0..4097)
        .map(|number| format!("export A{number}=1\n"))
        .collect();
    with_layer(Tar::new().file(".singularity.d/env/11-sifready-exact.sh", exports))
        .refuses("limit of 4096");
    let repeated = json!(vec![json!({"Config": "c"}); 70]).to_string();
    capped_check(
        Tar::new()
            .file("c", format!("{{}}{}", " ".repeat(1 << 20)))
            .file("manifest.json", repeated)
            .bytes(),
    )
    .refuses("limit of 64 MiB");
    capped_check(Image::new(&vec![Tar::new(); 1025], json!({})).oci_archive(gzip))
        .refuses("limit of 1024");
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
    with_layer(
        Tar::new()
            .file(&["d"; 256].join("/"), "")
            .file(&"n".repeat(255), ""),
    )
    .exits(0);
    with_layer(Tar::new().file(&["d"; 257].join("/"), "")).refuses("limit of 256");
    with_layer(Tar::new().file(&"n".repeat(256), "")).refuses("limit of 255");
    with_layer(Tar::new().symlink("l", &"n".repeat(256)).file("l/f", "")).refuses("limit of 255");
    with_layer(Tar::new().file(&vec!["n".repeat(200); 21].join("/"), "")).refuses("limit of 4096");
    let chain = |links: usize| {
        (0..links)
            .fold(Tar::new(), |files, link| {
                files.symlink(&link.to_string(), &(link + 1).to_string())
            })
            .file("0/x", "")
    };
    with_layer(chain(40)).exits(0);
    with_layer(chain(41)).refuses("limit of 40 links");
    with_layer(
        Tar::new()
            .symlink("deep", &["d"; 200].join("/"))
            .file(&format!("deep/{}", ["e"; 200].join("/")), ""),
    )
    .refuses("limit of 256");
}

#[test]
fn sizes() {
    let mut image = quiet_image();
    image
        .layers
        .push(header(EntryType::Regular, b"huge", 300 << 30, |_| {}).into());
    capped_check(image.docker_archive()).refuses("limit of 256 GiB");
    let sparse = [("size", (250u64 << 30).to_string()), ("map", "0,0".into())]
        .map(|(key, value)| pax_record(&format!("GNU.sparse.{key}"), value.as_bytes()))
        .concat();
    with_layer((0..5).fold(Tar::new(), |files, number| {
        files.pax(&sparse).file(&number.to_string(), "")
    }))
    .refuses("limit of 1024 GiB");
    with_layer(
        Tar::new()
            .pax(&pax_record("comment", &vec![b'x'; 2 << 20]))
            .file("a", ""),
    )
    .refuses("exceeds limit");
    image.layers[1] = vec![0; 65 << 20];
    capped_check(image.oci_archive(zstd)).refuses("follows the end");
}

#[test]
fn elf_tables_and_zip_members() {
    let library = ElfFile::library("libx.so").defines(&vec!["V"; 20_000].join(" "));
    with_layer(Tar::new().file("libx.so", library.bytes()))
        .exits(0)
        .prints("limit of 16384");
    let zip64_end = [
        &b"PK\x06\x06\x2c\0\0\0"[..],
        &[0; 24],
        &250_001u64.to_le_bytes(),
    ]
    .concat();
    capped_check([Dist::new("a", "1").wheel(), zip64_end].concat()).refuses("limit of 250000");
}

#[test]
fn small_inputs_that_expand_greatly() {
    let zeros = |megabytes: usize| Tar::new().file("zeros", vec![0; megabytes << 20]);
    let long_window = |plain: &[u8]| {
        let mut encoder = ::zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(28).unwrap();
        std::io::copy(&mut &*plain, &mut encoder).unwrap();
        encoder.finish().unwrap()
    };
    capped_check(quiet_image().with_layer(zeros(70)).oci_archive(long_window))
        .refuses("with a long window");
    let work = Workspace::new();
    work.write(
        "long",
        quiet_image().with_layer(zeros(1)).oci_archive(long_window),
    );
    work.write(
        "usual",
        quiet_image().with_layer(zeros(70)).oci_archive(zstd),
    );
    work.run("check long usual --runtime 1.4.5").exits(0);
    capped_check(zstd(&[0; 1 << 20]).repeat(300)).refuses("for an input of its size");

    let deep = ["d"; 250].join("/");
    with_layer((0..500).fold(Tar::new(), |files, top| {
        files.file(&format!("{top}/{deep}"), "")
    }))
    .refuses("paths imply more folders");

    let sparse = [("size", (200u64 << 30).to_string()), ("map", "0,0".into())]
        .map(|(key, value)| pax_record(&format!("GNU.sparse.{key}"), value.as_bytes()))
        .concat();
    let wheel = Tar::new().pax(&sparse).file("a-1-py3-none-any.whl", "");
    work.write("sparse", quiet_image().with_layer(wheel).docker_archive());
    work.run("check sparse")
        .exits(0)
        .prints("more zeros than the limit of 1 GiB");
}

#[test]
fn a_login_node_s_limits_cost_only_time() {
    let work = Workspace::new();
    let layers =
        (0..100).map(|number| Tar::new().file(&format!("f{number}"), noise(number, 140_000)));
    work.unpack(
        "layout",
        &layers
            .fold(quiet_image(), Image::with_layer)
            .oci_archive(zstd),
    );
    for number in 0..100 {
        let dist = Dist::new(&format!("p{number}"), "1");
        work.write(&format!("wheels/{}", dist.file_name()), dist.wheel());
    }
    work.run("fix layout -o free.sif").exits(0);
    for limit in ["-n 40", "-v 300000", "-v 2000000"] {
        let jobs =
            "for job in 'check wheels' 'fix layout -o a.sif --force' 'fix layout -o a.tar --force'";
        work.shell(&format!(
            "ulimit {limit}; {jobs}; do MALLOC_ARENA_MAX=1024 \"$S\" $job --jobs 128; done"
        ))
        .exits(0);
        assert!(work.read("a.sif") == work.read("free.sif"), "{limit}");
    }
}

/// Checks an image that has a package `app` with these modules, each a name and its source.
fn with_modules(modules: impl IntoIterator<Item = (String, String)>) -> Finished {
    let mut app = Dist::new("app", "1");
    for (name, source) in modules {
        app = app.text(&format!("app/{name}.py"), source);
    }
    with_layer(
        glibc_python()
            .then(standard_library())
            .then(app.installed()),
    )
}

#[test]
fn python_source_that_nests_deeply() {
    let target = format!("{}a{} = 1\n", "(".repeat(50_000), ",)".repeat(50_000));
    with_modules([("__init__".into(), target)]).prints("could not be followed");
}

#[test]
fn a_chain_of_star_imports() {
    // Copying every name would take 160 million steps.
    let length = 4000;
    let names = |number| -> String {
        (0..20)
            .map(|index| format!("n{number}_{index} = 1\n"))
            .collect()
    };
    let link = |number: usize| {
        (
            format!("m{number}"),
            format!("from .m{} import *\n{}", number - 1, names(number)),
        )
    };
    let imports: String = (1..length)
        .map(|number| format!("import app.m{number}\n"))
        .collect();
    let ends = [
        (
            "__init__".into(),
            format!("{imports}from .m{} import n0_0\nimport gone\n", length - 1),
        ),
        ("m0".into(), names(0)),
    ];
    with_modules((1..length).map(link).chain(ends)).prints("imports `gone`");
}

#[test]
fn many_packages_that_require_one_another() {
    // Listing what each requires through the others would take 9 million names.
    const COUNT: usize = 3000;
    let package = |number: usize| {
        Dist::new(&format!("p{number}"), "1")
            .requires(&format!("p{}", (number + 1) % COUNT))
            .requires("absent")
            .installed()
    };
    let files = (0..COUNT).map(package).fold(glibc_python(), Tar::then);
    let work = Workspace::new();
    work.write("in.tar", quiet_image().with_layer(files).docker_archive());
    work.shell("ulimit -t 20; exec \"$S\" check in.tar --jobs 2")
        .prints("absent");
}

#[test]
fn many_upgraded_modules_in_one_folder() {
    // Searching all the bytecode for each module would take 100 million steps.
    let with_modules = |version| {
        (0..10_000).fold(Dist::new("app", version), |app, number| {
            app.text(&format!("app/m{number}.py"), version)
        })
    };
    let bytecode = (0..10_000).fold(Tar::new(), |files, number| {
        files.file(
            &format!("{SITE}/app/__pycache__/m{number}.cpython-311.pyc"),
            "",
        )
    });
    let files = glibc_python()
        .then(with_modules("1").installed())
        .then(bytecode);
    let (work, new) = (Workspace::new(), with_modules("2"));
    work.write("in.tar", quiet_image().with_layer(files).docker_archive())
        .write(&new.file_name(), new.wheel());
    work.shell("ulimit -t 20; exec \"$S\" fix in.tar -o out.sif --jobs 2 --add-wheels app-2-*.whl")
        .prints("app==2, in place of 1");
}

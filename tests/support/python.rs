//! Builds Python packages, as wheels or installed, and a minimal system for them.

use std::io::{Cursor, Write};

use super::elf::ElfFile;
use super::images::Tar;

pub const SITE: &str = "usr/local/lib/python3.11/site-packages";

#[derive(Clone)]
pub struct Dist {
    name: String,
    version: String,
    python: String,
    platform: String,
    requires: String,
    files: Vec<(String, Vec<u8>)>,
}

impl Dist {
    pub fn new(name: &str, version: &str) -> Self {
        let (python, platform) = ("cp311-cp311".into(), "manylinux2014_x86_64".into());
        Self {
            name: name.into(),
            version: version.into(),
            python,
            platform,
            requires: String::new(),
            files: Vec::new(),
        }
    }

    pub fn python(self, tags: &str) -> Self {
        Self {
            python: tags.into(),
            ..self
        }
    }

    pub fn platform(self, tag: &str) -> Self {
        Self {
            platform: tag.into(),
            ..self
        }
    }

    pub fn requires(self, requirement: &str) -> Self {
        Self {
            requires: format!("{}Requires-Dist: {requirement}\n", self.requires),
            ..self
        }
    }

    pub fn requires_python(self, versions: &str) -> Self {
        Self {
            requires: format!("{}Requires-Python: {versions}\n", self.requires),
            ..self
        }
    }

    pub fn text(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.into(), content.into()));
        self
    }

    pub fn binary(self, path: &str, elf: &ElfFile) -> Self {
        self.text(path, elf.clone().installed_as(path).bytes())
    }

    pub fn file_name(&self) -> String {
        format!(
            "{}-{}-{}-{}.whl",
            self.name, self.version, self.python, self.platform
        )
    }

    fn all_files(&self) -> Vec<(String, Vec<u8>)> {
        let info = |file: &str| format!("{}-{}.dist-info/{file}", self.name, self.version);
        let metadata = format!(
            "Metadata-Version: 2.1\nName: {}\nVersion: {}\n{}\nName: in the description\n",
            self.name, self.version, self.requires
        );
        let record: String = self
            .files
            .iter()
            .map(|(path, _)| format!("{path},,\n"))
            .collect();
        let complete = self
            .clone()
            .text(&info("METADATA"), metadata)
            .text(&info("RECORD"), record);
        complete
            .text(
                &info("WHEEL"),
                format!(
                    "Wheel-Version: 1.0\nTag: {}-{}\n",
                    self.python, self.platform
                ),
            )
            .files
    }

    pub fn installed(&self) -> Tar {
        self.installed_in(SITE)
    }

    pub fn installed_in(&self, site: &str) -> Tar {
        self.all_files()
            .iter()
            .fold(Tar::new(), |tar, (path, content)| {
                tar.file(&format!("{site}/{path}"), content)
            })
    }

    pub fn wheel(&self) -> Vec<u8> {
        let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (path, content) in self.all_files() {
            writer
                .start_file(path, zip::write::SimpleFileOptions::default())
                .unwrap();
            writer.write_all(&content).unwrap();
        }
        writer.finish().unwrap().into_inner()
    }
}

/// A package with one extension module that needs this version.
pub fn needing(library: &str, version: &str) -> Dist {
    Dist::new("np", "1.0").binary(
        "np/core.so",
        &ElfFile::module().needs_version(library, version, "symbol"),
    )
}

pub fn jax(version: &str, minimum_jaxlib: &str, imports: &str) -> Dist {
    let versions = format!(
        "_version = \"{version}\"\n_release_version: str | None = None\n_minimum_jaxlib_version = '{minimum_jaxlib}'\n"
    );
    Dist::new("jax", version)
        .text("jax/version.py", versions)
        .text("jax/_src/lib/__init__.py", imports)
}

pub fn jaxlib(version: &str) -> Dist {
    Dist::new("jaxlib", version)
        .text("jaxlib/version.py", format!("__version__ = '{version}'"))
        .text("jaxlib/xla_client.py", "")
}

/// glibc 2.28, whose libm stops at 2.27, and a Python 3.11 that reads `SITE`.
pub fn glibc_python() -> Tar {
    let library = |name: &str, versions| {
        Tar::new().program(
            &format!("lib64/{name}"),
            ElfFile::library(name).defines(versions).bytes(),
        )
    };
    library("ld-linux-x86-64.so.2", "GLIBC_2.2.5")
        .then(library(
            "libc.so.6",
            "GLIBC_2.2.5 GLIBC_2.17 GLIBC_2.27 GLIBC_2.28",
        ))
        .then(library("libm.so.6", "GLIBC_2.2.5 GLIBC_2.27"))
        .then(library(
            "libstdc++.so.6",
            "GLIBCXX_3.4 GLIBCXX_3.4.19 GLIBCXX_3.4.25",
        ))
        .then(python(&ElfFile::program().dynamic()))
}

pub fn musl_python() -> Tar {
    let program = ElfFile::program()
        .interpreter("/lib/ld-musl-x86_64.so.1")
        .needs("libc.musl-x86_64.so.1");
    Tar::new()
        .program(
            "lib/ld-musl-x86_64.so.1",
            ElfFile::library("libc.musl-x86_64.so.1").bytes(),
        )
        .then(python(&program))
}

fn python(program: &ElfFile) -> Tar {
    Tar::new()
        .program("usr/bin/python3.11", program.bytes())
        .symlink("usr/bin/python3", "python3.11")
        .folder(SITE)
}

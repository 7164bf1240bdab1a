//! Runs one rule on a small image, through the same reading as a user's file gets.

#[path = "../../tests/support/mod.rs"]
mod support;

pub mod mpi;

use std::cell::RefCell;
use std::path::PathBuf;

use serde_json::Value;
pub use serde_json::json;
pub use support::elf::{ElfFile, compressed_bundle, fatbin, hip_bundle, loader_cache};
pub use support::images::{Image as ImageBuilder, Tar, gzip, oci_index, zstd};
pub use support::python::{Dist, SITE, jax, jaxlib, needing};
pub use support::{elf, images, imports, sample, scripts, seeded, shell};

use crate::image::Image;
use crate::image::rootfs::tree::Rootfs;
pub use crate::model::finding::Severity::{Error, Note, Warning};
use crate::model::finding::{Finding, Severity};
use crate::pipeline::check::check;
use crate::pipeline::job::Job;
use crate::pipeline::options::Options;
use crate::rules::rule::Rule;

thread_local! {
    /// The findings that this test has expected so far.
    static SEEN: RefCell<Vec<String>> = RefCell::default();
}

/// Compares every field of the findings that this test has expected with its snapshot in `src/rules/snapshots`.
pub fn assert_snapshot(rule: &Rule) {
    let thread = std::thread::current();
    let test = thread.name().unwrap().rsplit("::").next().unwrap();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/rules/snapshots");
    insta::with_settings!({snapshot_path => folder, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(format!("{}.{test}", rule.id), SEEN.take().join("\n"));
    });
}

/// What the machine's C compiler makes of this source.
pub fn compile(source: &str, flags: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.c"), source).unwrap();
    let mut compiler = std::process::Command::new("cc");
    compiler.args(["-o", "a.out", "a.c"]).args(flags.split(' '));
    assert!(compiler.current_dir(&folder).status().unwrap().success());
    std::fs::read(folder.path().join("a.out")).unwrap()
}

/// Gives an ELF file that names no loader a GNU note, through the program header that it leaves unused.
pub fn with_note(file: ElfFile, kind: u32, words: [u32; 4]) -> Vec<u8> {
    const FIRST_HEADER: usize = 64;
    const PT_NOTE: u64 = 4;
    let mut bytes = file.bytes();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    let header = [PT_NOTE, bytes.len() as u64, 0, 0, 32, 32, 8].map(u64::to_le_bytes);
    bytes[FIRST_HEADER..][..56].copy_from_slice(header.as_flattened());
    let start = [4, 16, kind, u32::from_le_bytes(*b"GNU\0")];
    bytes.extend(
        start
            .iter()
            .chain(&words)
            .flat_map(|word| word.to_le_bytes()),
    );
    bytes
}

enum Packing {
    Archive(fn(&ImageBuilder) -> Vec<u8>),
    Wheel(Dist),
    Sandbox,
    /// A definition file that builds from the image, with these sections.
    Definition(&'static str),
}

pub struct Case {
    image: ImageBuilder,
    packing: Packing,
    profile: Option<String>,
    commands: Vec<String>,
    nodes: Option<u32>,
    workflow: Option<String>,
    folder: tempfile::TempDir,
}

pub fn merge(layers: &[Tar]) -> crate::common::error::Result<Rootfs> {
    let case = Case {
        image: ImageBuilder::new(layers, json!({})),
        ..Case::new()
    };
    let job = case.job(None);
    Ok(job.read(job.open(&case.write(), true)?, None)?.rootfs)
}

impl Case {
    pub fn new() -> Self {
        Self {
            image: support::quiet_image(),
            packing: Packing::Archive(ImageBuilder::docker_archive),
            profile: None,
            commands: Vec::new(),
            nodes: None,
            workflow: None,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    pub fn wheel(dist: Dist) -> Self {
        Self {
            packing: Packing::Wheel(dist),
            ..Self::new()
        }
    }

    pub fn packed(self, pack: fn(&ImageBuilder) -> Vec<u8>) -> Self {
        Self {
            packing: Packing::Archive(pack),
            ..self
        }
    }

    pub fn definition(self, sections: &'static str) -> Self {
        Self {
            packing: Packing::Definition(sections),
            ..self
        }
    }

    pub fn sandbox(self) -> Self {
        Self {
            packing: Packing::Sandbox,
            ..self
        }
    }

    pub fn env(self, entries: &[&str]) -> Self {
        Self {
            image: self.image.with_env(entries),
            ..self
        }
    }

    pub fn config(self, key: &str, value: serde_json::Value) -> Self {
        Self {
            image: self.image.with(key, value),
            ..self
        }
    }

    pub fn architecture(mut self, name: &str) -> Self {
        self.image.config["architecture"] = json!(name);
        self
    }

    pub fn history(mut self, steps: &[&str]) -> Self {
        self.image.config["history"] = steps
            .iter()
            .map(|step| json!({"created_by": step, "empty_layer": true}))
            .collect();
        self
    }

    pub fn files(self, layer: Tar) -> Self {
        Self {
            image: self.image.with_layer(layer),
            ..self
        }
    }

    pub fn python(self) -> Self {
        self.files(support::python::glibc_python())
    }

    pub fn musl_python(self) -> Self {
        self.files(support::python::musl_python())
    }

    pub fn package(self, dist: Dist) -> Self {
        self.files(dist.installed())
    }

    pub fn nodes(mut self, nodes: u32) -> Self {
        self.nodes = Some(nodes);
        self
    }

    pub fn workflow(mut self, engine: &str) -> Self {
        self.workflow = Some(engine.into());
        self
    }

    pub fn report(&self) -> crate::Report {
        check(&self.job(None), &self.write()).unwrap()
    }

    /// The printed commands after the `fix` that makes the SIF.
    pub fn printed(&self) -> Vec<String> {
        self.report().run.unwrap().commands.split_off(1)
    }

    /// A `--command`.
    pub fn command(mut self, line: &str) -> Self {
        self.commands.push(line.into());
        self
    }

    /// The lines of a profile.
    pub fn site(self, profile: &str) -> Self {
        Self {
            profile: Some(format!("format_version = 1\n{profile}")),
            ..self
        }
    }

    fn write(&self) -> PathBuf {
        let (name, bytes) = match &self.packing {
            Packing::Archive(pack) => ("image.tar".to_owned(), pack(&self.image)),
            Packing::Wheel(dist) => (dist.file_name(), dist.wheel()),
            Packing::Definition(sections) => {
                let image = self.folder.path().join("image.tar");
                std::fs::write(&image, self.image.docker_archive()).unwrap();
                let header = format!("Bootstrap: docker-archive\nFrom: {}", image.display());
                (
                    "my.def".to_owned(),
                    format!("{header}\n{sections}").into_bytes(),
                )
            }
            Packing::Sandbox => {
                let root = self.folder.path().join("sandbox");
                self.image
                    .layers
                    .iter()
                    .for_each(|layer| tar::Archive::new(&layer[..]).unpack(&root).unwrap());
                return root;
            }
        };
        std::fs::write(self.folder.path().join(&name), bytes).unwrap();
        self.folder.path().join(name)
    }

    fn job(&self, rule: Option<&Rule>) -> Job {
        let site = self.profile.as_ref().map(|profile| {
            std::fs::write(self.folder.path().join("site.toml"), profile).unwrap();
            self.folder.path().join("site.toml")
        });
        Job::new(&Options {
            site,
            commands: self.commands.clone(),
            nodes: self.nodes,
            workflow: self.workflow.clone(),
            select: rule.iter().map(|rule| rule.id.into()).collect(),
            ..Options::default()
        })
        .unwrap()
    }

    pub fn findings(&self) -> Vec<Finding> {
        check(&self.job(None), &self.write()).unwrap().findings
    }

    /// Expects exactly one finding, and returns it.
    #[track_caller]
    pub fn hits(&self, rule: &Rule, severity: Severity, words: &str) -> Finding {
        self.hits_all(rule, &[(severity, words)]).remove(0)
    }

    /// Expects exactly these findings, each with a severity and words that it says. Their repairs must make them go
    /// away, and a second repair must do nothing.
    #[track_caller]
    pub fn hits_all(&self, rule: &Rule, expected: &[(Severity, &str)]) -> Vec<Finding> {
        let job = self.job(Some(rule));
        let found = check(&job, &self.write()).unwrap().findings;
        let texts: Vec<String> = found.iter().map(Self::text_of).collect();
        assert_eq!(found.len(), expected.len(), "{}", texts.concat());
        for ((finding, text), (severity, words)) in found.iter().zip(&texts).zip(expected) {
            assert!(
                finding.severity == *severity && text.contains(words),
                "no {severity} with {words:?} in\n{text}"
            );
        }
        SEEN.with_borrow_mut(|seen| seen.extend(texts));

        let mut fixed = self.fixed(rule);
        let left = job.engine.run(&job.engine.context(&fixed, None), "");
        for finding in found.iter().filter(|finding| finding.fix.is_some()) {
            assert!(
                left.iter()
                    .all(|other| other.finding.message != finding.message),
                "the repair leaves {:?}",
                finding.message
            );
        }
        assert_eq!(
            self.repair(&mut fixed, rule, true),
            [],
            "a second repair changes more"
        );
        found
    }

    /// The rule's findings once these real attempts are known. They count for the snapshot.
    pub fn findings_after(
        &self,
        rule: &Rule,
        tried: crate::analysis::tried::Tried,
    ) -> Vec<Finding> {
        let (job, (_, image)) = (self.job(Some(rule)), self.read());
        let context = job.engine.context(&image, None);
        context.provide(tried);
        let judged = job.engine.run(&context, "");
        let found = Vec::from_iter(judged.into_iter().map(|judged| judged.finding));
        SEEN.with_borrow_mut(|seen| seen.extend(found.iter().map(Self::text_of)));
        found
    }

    /// Every field that has a value, a line each.
    fn text_of(finding: &Finding) -> String {
        let mut text = String::new();
        for (field, value) in json!(finding).as_object().unwrap() {
            match value {
                Value::Null | Value::Bool(false) => {}
                Value::String(words) => text += &format!("{field}: {words}\n"),
                Value::Array(lines) => text.extend(
                    lines
                        .iter()
                        .map(|line| format!("{field}: {}\n", line.as_str().unwrap())),
                ),
                other => text += &format!("{field}: {other}\n"),
            }
        }
        text
    }

    #[track_caller]
    pub fn spares(&self, rule: &Rule) {
        assert_eq!(
            check(&self.job(Some(rule)), &self.write())
                .unwrap()
                .findings,
            []
        );
    }

    /// With the rule's repairs made, opt-in ones included.
    pub fn fixed(&self, rule: &Rule) -> Image {
        self.repaired(rule, true)
    }

    pub fn safely_fixed(&self, rule: &Rule) -> Image {
        self.repaired(rule, false)
    }

    /// The image as it is read, and the job that read it.
    pub fn read(&self) -> (Job, Image) {
        let job = self.job(None);
        let opened = job.open(&self.write(), true).unwrap();
        let image = job.read(opened, None).unwrap();
        (job, image)
    }

    fn repaired(&self, rule: &Rule, unsafe_fixes: bool) -> Image {
        let (_, mut image) = self.read();
        self.repair(&mut image, rule, unsafe_fixes);
        image
    }

    fn repair(&self, image: &mut Image, rule: &Rule, unsafe_fixes: bool) -> Vec<crate::Change> {
        let mut job = self.job(Some(rule));
        job.engine.repairs.unsafe_fixes = unsafe_fixes;
        crate::repair::plan::repair(image, |image| {
            job.engine.offers(&job.engine.context(image, None), "")
        })
        .unwrap()
    }
}

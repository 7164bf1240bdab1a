//! Runs one rule on a small image, through the same reading as a user's file gets.

#[path = "../tests/support/mod.rs"]
mod support;

use std::path::PathBuf;

pub use serde_json::json;
pub use support::elf::{ElfFile, compressed_bundle, fatbin, hip_bundle, loader_cache};
pub use support::images::{Image, Tar, gzip, oci_index, zstd};
pub use support::python::{Dist, SITE, jax, jaxlib, needing};
pub use support::{elf, images, sample, scripts, seeded};

pub use crate::finding::Severity::{Error, Note, Warning};
use crate::finding::{Finding, Severity};
use crate::job::Job;
use crate::options::Options;
use crate::rootfs::Rootfs;
use crate::rules::Rule;
use crate::subject::Subject;

enum Packing {
    Archive(fn(&Image) -> Vec<u8>),
    Wheel(Dist),
    Sandbox,
}

pub struct Case {
    image: Image,
    packing: Packing,
    profile: Option<String>,
    folder: tempfile::TempDir,
}

pub fn merge(layers: &[Tar]) -> crate::error::Result<Rootfs> {
    let case = Case { image: Image::new(layers, json!({})), ..Case::new() };
    let job = case.job(None);
    Ok(Subject::read(job.open(&case.write(), true)?, &job.resources, None)?.rootfs)
}

impl Case {
    pub fn new() -> Self {
        Self {
            image: support::quiet_image(),
            packing: Packing::Archive(Image::docker_archive),
            profile: None,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    pub fn wheel(dist: Dist) -> Self {
        Self { packing: Packing::Wheel(dist), ..Self::new() }
    }

    pub fn packed(self, pack: fn(&Image) -> Vec<u8>) -> Self {
        Self { packing: Packing::Archive(pack), ..self }
    }

    pub fn sandbox(self) -> Self {
        Self { packing: Packing::Sandbox, ..self }
    }

    pub fn env(self, entries: &[&str]) -> Self {
        Self { image: self.image.with_env(entries), ..self }
    }

    pub fn config(self, key: &str, value: serde_json::Value) -> Self {
        Self { image: self.image.with(key, value), ..self }
    }

    pub fn architecture(mut self, name: &str) -> Self {
        self.image.config["architecture"] = json!(name);
        self
    }

    pub fn history(mut self, steps: &[&str]) -> Self {
        self.image.config["history"] =
            steps.iter().map(|step| json!({"created_by": step, "empty_layer": true})).collect();
        self
    }

    pub fn files(self, layer: Tar) -> Self {
        Self { image: self.image.with_layer(layer), ..self }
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

    /// The lines of a profile.
    pub fn site(self, profile: &str) -> Self {
        Self { profile: Some(format!("format_version = 1\n{profile}")), ..self }
    }

    fn write(&self) -> PathBuf {
        let (name, bytes) = match &self.packing {
            Packing::Archive(pack) => ("image.tar".to_owned(), pack(&self.image)),
            Packing::Wheel(dist) => (dist.file_name(), dist.wheel()),
            Packing::Sandbox => {
                let root = self.folder.path().join("sandbox");
                self.image.layers.iter().for_each(|layer| tar::Archive::new(&layer[..]).unpack(&root).unwrap());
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
        Job::new(&Options { site, select: rule.iter().map(|rule| rule.id.into()).collect(), ..Options::default() })
            .unwrap()
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.job(None).check(&self.write()).unwrap().findings
    }

    /// Expects such a finding. If it offers a repair, that must also make it go away.
    #[track_caller]
    pub fn hits(&self, rule: &Rule, severity: Severity, words: &str) -> Finding {
        let found = self.job(Some(rule)).check(&self.write()).unwrap().findings;
        let is_it = |finding: &&Finding| finding.severity == severity && format!("{finding:?}").contains(words);
        let finding = found.iter().find(is_it).unwrap_or_else(|| panic!("no {severity} with {words:?} in {found:#?}"));
        if finding.fix.is_some() {
            let (job, fixed) = (self.job(Some(rule)), self.fixed(rule));
            let left = job.engine.run(&job.engine.context(&fixed), "");
            assert!(
                left.iter().all(|(other, _)| other.message != finding.message),
                "the repair leaves {:?}",
                finding.message
            );
        }
        finding.clone()
    }

    #[track_caller]
    pub fn spares(&self, rule: &Rule) {
        assert_eq!(self.job(Some(rule)).check(&self.write()).unwrap().findings, []);
    }

    /// With the rule's repairs made, opt-in ones included.
    pub fn fixed(&self, rule: &Rule) -> Subject {
        self.repaired(rule, true)
    }

    pub fn safely_fixed(&self, rule: &Rule) -> Subject {
        self.repaired(rule, false)
    }

    fn repaired(&self, rule: &Rule, unsafe_fixes: bool) -> Subject {
        let mut job = self.job(Some(rule));
        job.engine.wishes.unsafe_fixes = unsafe_fixes;
        let mut subject = Subject::read(job.open(&self.write(), true).unwrap(), &job.resources, None).unwrap();
        crate::plan::repair(&mut subject, &job.engine, "").unwrap();
        subject
    }
}

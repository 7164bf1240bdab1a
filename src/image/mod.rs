//! An image as the rules see it and as repairs change it: config, Env, command and file tree.

pub mod env;
pub mod launcher;
pub mod rootfs;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::common::resources::{Resources, in_parallel};
use crate::common::version::Version;
use crate::formats::definition::Definition;
use crate::formats::entry::clean_path;
use crate::formats::oci::config::Config;
use crate::formats::oci::platform::Architecture;
use crate::input::inspect::facts::{Facts, Unreadable};
use crate::input::inspect::interest::Interest;
use crate::input::inspect::wheel::Wheel;
use crate::input::layer::Verified;
use crate::input::scan::{self, Sink};
use crate::input::source::{Opened, Quirk, Source};
use crate::target::runtime::{Affects, Runtime};
use env::{Env, EnvEntry};
use launcher::paths::{EXACT_ENV, IMAGE_ENV, LABELS, RUNSCRIPT};
use launcher::runscript::{self, Command};
use launcher::{env_script, setup_block};
use rootfs::tree::Rootfs;

/// One input after its layers have been read and merged. Repairs change it in memory, and a writer then stores it.
pub struct Image {
    pub source: Source,
    pub config: Config,
    pub quirks: Vec<Quirk>,
    /// What `From:` would say. Nothing where a runtime could not find this image by it.
    pub from: Option<String>,
    /// The definition file that named the image.
    pub definition: Option<Definition>,
    /// What each tar layer hashed to.
    pub verified: Vec<Verified>,
    pub rootfs: Rootfs,
    pub env: Env,
    /// Lines that someone added to the script that carries Env.
    pub added_env_lines: String,
    pub command: Command,
    /// A person wrote the runscript, so `command` says nothing about `run`.
    pub has_own_runscript: bool,
    /// `run` goes through sifready's runscript, which never evaluates arguments.
    pub has_exact_runscript: bool,

    /// Env and command as they were read, to tell what repairs have changed.
    pub original: (Env, Command),
}

impl Image {
    pub fn read(
        opened: Opened,
        interests: &'static [Interest],
        resources: &Resources,
        sink: Option<&mut dyn Sink>,
    ) -> Result<Self> {
        let Opened {
            source,
            config,
            mut quirks,
            from,
            definition,
            ..
        } = opened;
        let mut rootfs = Rootfs::new(interests);
        let mut verified = Vec::new();
        let scans = scan::scan(source.layers(), interests, resources, sink)?;
        for (index, (scan, layer)) in scans.into_iter().zip(source.layers()).enumerate() {
            if let (Some(found), Some(listed)) = (&scan.verified, &layer.diff_id)
                && found.diff_id.algorithm == listed.algorithm
                && found.diff_id != *listed
            {
                quirks.push(Quirk::WrongDiffId { layer: index });
            }
            verified.extend(scan.verified);
            rootfs.apply_layer(index as u32, scan.records, layer.dialect)?;
        }
        if let Source::Wheels(wheels) = &source {
            add_loose_wheels(&mut rootfs, wheels, resources)?;
        }
        if let Some(block) = definition.as_ref().and_then(Definition::block) {
            setup_block::replay(&block, &mut rootfs).with_context(|| "its block of repairs")?;
        }
        let (env, command) = (
            Env::of(&config.list("Env")),
            Command {
                entrypoint: config.list("Entrypoint"),
                cmd: config.list("Cmd"),
            },
        );
        let mut image = Self {
            source,
            config,
            quirks,
            from,
            definition,
            verified,
            rootfs,
            env,
            added_env_lines: String::new(),
            command,
            has_own_runscript: false,
            has_exact_runscript: false,
            original: Default::default(),
        };
        image.read_launcher();
        if image.env.len() > limits::ENV_ENTRIES {
            bail!(
                "its Env scripts set more variables than the limit of {}",
                limits::ENV_ENTRIES
            );
        }
        image.original = (image.env.clone(), image.command.clone());
        Ok(image)
    }

    /// In a built image the scripts decide, and the config is only a record.
    fn read_launcher(&mut self) {
        let is_built = self.source.is_built();
        let in_force = |path| {
            let id = self
                .rootfs
                .find(path)
                .filter(|id| is_built || self.rootfs.changed.contains(id));
            id.and_then(|id| self.rootfs[id].text())
                .or(is_built.then(Default::default))
        };
        if let Some(script) = in_force(IMAGE_ENV) {
            let escapes_once = is_built && Affects::ESCAPES_TWICE.spares(self.builder().as_ref());
            let reading = env_script::read(&script, escapes_once);
            (self.env, self.added_env_lines) = (reading.env, reading.other_lines);
        }
        if let Some(script) = self.rootfs.text(EXACT_ENV) {
            for (name, value) in env_script::read(&script, false).env.exact() {
                self.env.push_exact(name, value);
            }
        }
        if let Some(script) = in_force(RUNSCRIPT) {
            let command = runscript::read(&script);
            (self.has_own_runscript, self.has_exact_runscript) =
                (command.is_none(), runscript::is_ours(&script));
            self.command = command.unwrap_or_default();
        }
        if self
            .definition
            .as_ref()
            .is_some_and(|definition| definition.has("runscript"))
        {
            (self.has_own_runscript, self.command) = (true, Command::default());
        }
    }

    /// Of a built image from its labels file, else from the config.
    pub fn labels(&self) -> serde_json::Map<String, Value> {
        let built = self
            .rootfs
            .text(LABELS)
            .filter(|_| self.source.is_built())
            .and_then(|text| serde_json::from_str(&text).ok());
        built.unwrap_or_else(|| {
            self.config
                .map("Labels")
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect()
        })
    }

    /// The runtime that built a SIF or sandbox, by the label that it left.
    pub fn builder(&self) -> Option<Runtime> {
        let stated = |name: &str| {
            let version =
                Version::leading(&self.label(&format!("org.label-schema.usage.{name}.version"))?)?;
            // Apptainer's first releases still wrote Singularity's label.
            Some(Runtime {
                is_apptainer: version.part(0) == 1,
                version: Some(version),
            })
        };
        stated("apptainer").or_else(|| stated("singularity"))
    }

    fn label(&self, name: &str) -> Option<String> {
        Some(self.labels().get(name)?.as_str()?.to_owned())
    }

    /// The text of a script that a person wrote. Of the script that carries Env, that is the lines added to it.
    pub fn script(&self, path: &Path) -> String {
        if path == Path::new(IMAGE_ENV) && !self.added_env_lines.is_empty() {
            return self.added_env_lines.clone();
        }
        self.rootfs.text(path).unwrap_or_default().into_owned()
    }

    /// Returns whether anything changed.
    pub fn set_script(&mut self, path: &Path, text: String) -> Result<bool> {
        if text == self.script(path) {
            return Ok(false);
        }
        if path == Path::new(IMAGE_ENV) && !self.added_env_lines.is_empty() {
            self.added_env_lines = text;
            return Ok(true);
        }
        let mode = self.rootfs.get(path).map_or(0o755, |inode| inode.meta.mode);
        self.rootfs.put_file(path, mode, text)
    }

    /// Brings the config up to date with Env and command.
    pub fn update_config(&mut self) {
        let config = &mut self.config;
        config.set_list(
            "Env",
            &self.env.entries().map(EnvEntry::raw).collect::<Vec<_>>(),
        );
        if !self.has_own_runscript {
            config.set_list("Entrypoint", &self.command.entrypoint);
            config.set_list("Cmd", &self.command.cmd);
        }
    }

    /// What the config says, or where it is silent, what the shell was built for.
    pub fn architecture(&self) -> Option<&'static Architecture> {
        Architecture::named(&self.config.platform().architecture)
            .or_else(|| self.architecture_of_programs())
    }

    pub fn architecture_of_programs(&self) -> Option<&'static Architecture> {
        ["/bin/sh", "/usr/bin/env"]
            .iter()
            .find_map(|path| Architecture::of_elf(self.rootfs.get(path)?.elf()?.machine))
    }

    pub fn working_directory(&self) -> std::path::PathBuf {
        clean_path(Path::new(self.config.text("WorkingDir")))
    }

    pub fn is_wheels(&self) -> bool {
        matches!(self.source, Source::Wheels(_))
    }
}

/// Loose wheels become files of an otherwise empty tree, so that one set of rules serves both.
fn add_loose_wheels(
    rootfs: &mut Rootfs,
    wheels: &[(PathBuf, Blob)],
    resources: &Resources,
) -> Result<()> {
    let inspect = |(_, file): &(PathBuf, Blob)| match Wheel::read(file, resources) {
        Ok(wheel) => Ok(Facts::one(wheel)),
        Err(error) if wheels.len() == 1 => Err(error),
        Err(error) => Ok(Facts::one(Unreadable(error.to_string()))),
    };
    let all_facts = in_parallel(
        wheels,
        resources.jobs.min(scan::MOST_SCANNING_THREADS),
        inspect,
    )?;
    for ((name, file), facts) in wheels.iter().zip(all_facts) {
        rootfs.put_local_file(&clean_path(name), file.clone(), facts)?;
    }
    Ok(())
}

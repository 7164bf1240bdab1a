//! An image as the rules see it and as repairs change it: config, Env, command and file tree.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::error::{Doing, Result, bail};
use crate::facts::{Facts, wheel};
use crate::image::env::{Env, EnvEntry};
use crate::image::platform::Architecture;
use crate::launcher::runscript::{self, Command};
use crate::launcher::{EXACT_ENV, IMAGE_ENV, LABELS, RUNSCRIPT, env_script, setup_block};
use crate::layer::{Dialect, Entry, EntryKind, Meta, Verified, clean_path};
use crate::limits;
use crate::resources::{Resources, in_parallel};
use crate::rootfs::Rootfs;
use crate::scan::{self, Record, Sink};
use crate::site::runtime::{Affects, Runtime};
use crate::source::{Form, Quirk, Source};
use crate::version::Version;

pub struct Subject {
    pub source: Source,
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
    /// The layers stay as they are, with whatever was deleted from them.
    pub keeps_layers: bool,
    /// Env and command as they were read, to tell what repairs have changed.
    pub original: (Env, Command),
}

impl Subject {
    pub fn read(mut source: Source, resources: &Resources, sink: Option<&mut dyn Sink>) -> Result<Self> {
        let (mut rootfs, mut verified) = (Rootfs::default(), Vec::new());
        for (index, (scan, layer)) in
            (0..).zip(scan::scan(&source.layers, resources, sink)?.into_iter().zip(&source.layers))
        {
            if let (Some(found), Some(listed)) = (&scan.verified, &layer.diff_id)
                && found.diff_id.algorithm == listed.algorithm
                && found.diff_id != *listed
            {
                source.quirks.push(Quirk::WrongDiffId { layer: index as usize });
            }
            verified.extend(scan.verified);
            rootfs.apply_layer(index, scan.records, layer.dialect)?;
        }
        rootfs.apply_layer(0, loose_wheels(&source, resources)?, Dialect::Literal)?;
        if let Some(block) = source.definition.as_ref().and_then(|definition| definition.block()) {
            setup_block::replay(&block, &mut rootfs).doing(|| "its block of repairs")?;
        }
        let config = &source.config;
        let (env, command) =
            (Env::of(&config.list("Env")), Command { entrypoint: config.list("Entrypoint"), cmd: config.list("Cmd") });
        let mut subject = Self {
            keeps_layers: !source.form.is_built(),
            source,
            verified,
            rootfs,
            env,
            added_env_lines: String::new(),
            command,
            has_own_runscript: false,
            has_exact_runscript: false,
            original: Default::default(),
        };
        subject.read_launcher();
        if subject.env.len() > limits::ENV_ENTRIES {
            bail!("its Env scripts set more variables than the limit of {}", limits::ENV_ENTRIES);
        }
        subject.original = (subject.env.clone(), subject.command.clone());
        Ok(subject)
    }

    /// In a built image the scripts decide, and the config is only a record.
    fn read_launcher(&mut self) {
        let is_built = self.source.form.is_built();
        let in_force = |path| {
            let id = self.rootfs.find(path).filter(|id| is_built || self.rootfs.changed.contains(id));
            id.and_then(|id| self.rootfs[id].text()).or(is_built.then(Default::default))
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
            (self.has_own_runscript, self.has_exact_runscript) = (command.is_none(), runscript::is_ours(&script));
            self.command = command.unwrap_or_default();
        }
        if self.source.definition.as_ref().is_some_and(|definition| definition.has("runscript")) {
            (self.has_own_runscript, self.command) = (true, Command::default());
        }
    }

    /// Of a built image from its labels file, else from the config.
    pub fn labels(&self) -> serde_json::Map<String, Value> {
        let built = self
            .rootfs
            .text(LABELS)
            .filter(|_| self.source.form.is_built())
            .and_then(|text| serde_json::from_str(&text).ok());
        built.unwrap_or_else(|| {
            self.source.config.map("Labels").into_iter().map(|(name, value)| (name.into(), value.into())).collect()
        })
    }

    /// The runtime that built a SIF or sandbox, by the label that it left.
    pub fn builder(&self) -> Option<Runtime> {
        let stated = |name: &str| {
            let version = Version::leading(&self.label(&format!("org.label-schema.usage.{name}.version"))?)?;
            // Apptainer's first releases still wrote Singularity's label.
            Some(Runtime { is_apptainer: version.part(0) == 1, version: Some(version) })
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
        let config = &mut self.source.config;
        config.set_list("Env", &self.env.entries().map(EnvEntry::raw).collect::<Vec<_>>());
        if !self.has_own_runscript {
            config.set_list("Entrypoint", &self.command.entrypoint);
            config.set_list("Cmd", &self.command.cmd);
        }
    }

    /// What the config says, or where it is silent, what the shell was built for.
    pub fn architecture(&self) -> Option<&'static Architecture> {
        Architecture::named(&self.source.config.platform().architecture).or_else(|| self.architecture_of_programs())
    }

    pub fn architecture_of_programs(&self) -> Option<&'static Architecture> {
        ["/bin/sh", "/usr/bin/env"].iter().find_map(|path| Architecture::of_elf(self.rootfs.get(path)?.elf()?.machine))
    }

    pub fn working_directory(&self) -> std::path::PathBuf {
        clean_path(Path::new(self.source.config.text("WorkingDir")))
    }

    pub fn is_wheels(&self) -> bool {
        self.source.form == Form::Wheels
    }
}

/// Loose wheels become files of an otherwise empty tree, so that one set of rules serves both.
fn loose_wheels(source: &Source, resources: &Resources) -> Result<Vec<Record>> {
    in_parallel(&source.wheels, resources.jobs.min(scan::MOST_LANES), |(name, blob)| {
        let facts = match wheel::read(blob, resources) {
            Ok(wheel) => Facts::Wheel(wheel),
            Err(error) if source.wheels.len() == 1 => return Err(error),
            Err(error) => Facts::Unreadable(error.to_string()),
        };
        let entry =
            Entry { path: clean_path(name), kind: EntryKind::File { size: blob.size }, meta: Meta::with_mode(0o644) };
        Ok(Record { entry, facts: Some(Arc::new(facts)) })
    })
}

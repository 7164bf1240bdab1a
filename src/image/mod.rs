//! An image as the rules see it and as repairs change it: config, Env, command and file tree.

pub mod contents;
pub mod env;
pub mod identity;
pub mod launcher;
pub mod privacy;
pub mod rootfs;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use env::{Env, EnvEntry};
use identity::Identity;
use launcher::paths::{EXACT_ENV, IMAGE_ENV, LABELS, RUNSCRIPT};
use launcher::runscript::{self, StartCommand};
use launcher::{env_script, setup_block};
use rootfs::tree::Rootfs;
use serde_json::{Map, Value};

use self::identity::ADDED_LABEL_PREFIX;
use self::launcher::script_name::ScriptName;
use self::privacy::Privacy;
use crate::cluster::runtime::Affects;
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::common::parallel::{in_parallel, meanwhile};
use crate::common::resources::Resources;
use crate::common::text::with_original_bytes;
use crate::formats::definition::Definition;
use crate::formats::entry::clean_path;
use crate::formats::oci::config::Config;
use crate::formats::oci::digest::digest_of_stream;
use crate::formats::oci::platform::Architecture;
use crate::input::inspect::facts::{Facts, Unreadable};
use crate::input::inspect::interest::Interest;
use crate::input::inspect::wheel::Wheel;
use crate::input::layer::{Layer, Verified};
use crate::input::oci::add_compression_quirks;
use crate::input::scan::{self, Sink};
use crate::input::source::{Opened, Quirk, Source};
use crate::model::addition::Addition;

/// One input after its layers have been read and merged. Repairs change it in memory, and a writer then stores it.
#[derive(Clone)]
pub struct Image {
    pub source: Source,
    pub identity: Identity,
    pub config: Config,
    /// What is unusual about the way that the image is stored.
    pub quirks: Vec<Quirk>,
    /// What `From:` would say. `None` where a runtime could not find this image by it.
    pub from: Option<String>,
    /// The definition file that named the image.
    pub definition: Option<Definition>,
    /// What each tar layer hashed to.
    pub verified: Vec<Verified>,
    pub rootfs: Rootfs,
    /// The files and packages that the user added, which are the topmost layers.
    pub added: Vec<Addition>,
    /// The Python packages that the user has removed, by name.
    pub removed_packages: Vec<String>,
    /// The added files that are private, by their paths in the image.
    pub private_files: Vec<(PathBuf, Privacy)>,
    /// The files of credentials that a repair has left out.
    pub left_out: Vec<PathBuf>,
    /// The passwords and tokens with which the additions were fetched.
    pub logins: Vec<String>,
    /// Its first layer is a temporary folder that a build of this job has left.
    pub was_built_here: bool,
    /// How many layers the input had. Those above them are additions.
    input_layers: u32,
    pub env: Env,
    /// Lines that someone added to the script that carries Env.
    pub added_env_lines: String,
    pub command: StartCommand,
    /// A person wrote the runscript, so `command` says nothing about `run`.
    pub has_own_runscript: bool,
    /// `run` goes through sifready's runscript, which never evaluates arguments.
    pub has_exact_runscript: bool,
    /// Env and command as they were read, to tell what repairs have changed.
    pub original_env: Env,
    pub original_command: StartCommand,
}

impl Image {
    /// Scans and merges the layers. `sink` gets the files' contents as they pass.
    pub fn read(
        opened: Opened,
        interests: &'static [Interest],
        resources: &Resources,
        sink: Option<&mut dyn Sink>,
    ) -> Result<Self> {
        let mut image = Self::before_scan(opened, interests);
        image.merge_layers(interests, resources, sink)?;
        image.identity = Identity::of(&image.source, &image.verified, &image.labels());
        if let Source::Wheels(wheels) = &image.source {
            add_loose_wheels(&mut image.rootfs, wheels, resources)?;
        }
        if let Some(block) = image.definition.as_ref().and_then(Definition::block) {
            setup_block::replay(&block, &mut image.rootfs)
                .with_context(|| "its block of repairs")?;
        }
        image.read_env_scripts();
        image.read_runscript();
        if image.env.len() > limits::ENV_ENTRIES {
            bail!(
                "its Env scripts set more variables than the limit of {}",
                limits::ENV_ENTRIES
            );
        }
        image.original_env = image.env.clone();
        image.original_command = image.command.clone();
        Ok(image)
    }

    /// The image as its config alone describes it, with an empty tree.
    fn before_scan(opened: Opened, interests: &'static [Interest]) -> Self {
        let env = Env::of(&opened.config.list("Env"));
        let command = StartCommand {
            entrypoint: opened.config.list("Entrypoint"),
            cmd: opened.config.list("Cmd"),
        };
        Self {
            input_layers: opened.source.layers().len() as u32,
            removed_packages: Vec::new(),
            private_files: Vec::new(),
            left_out: Vec::new(),
            logins: Vec::new(),
            was_built_here: false,
            source: opened.source,
            identity: Identity::default(),
            config: opened.config,
            quirks: opened.quirks,
            from: opened.from,
            definition: opened.definition,
            verified: Vec::new(),
            rootfs: Rootfs::new(interests),
            added: Vec::new(),
            env,
            added_env_lines: String::new(),
            command,
            has_own_runscript: false,
            has_exact_runscript: false,
            original_env: Env::default(),
            original_command: StartCommand::default(),
        }
    }

    fn merge_layers(
        &mut self,
        interests: &'static [Interest],
        resources: &Resources,
        sink: Option<&mut dyn Sink>,
    ) -> Result<()> {
        let file = match &self.source {
            Source::Built(built) => built.file.clone(),
            _ => None,
        };
        let (digest, scans) = meanwhile(
            || {
                file.as_ref()
                    .map(|file| digest_of_stream(file.reader(), None))
            },
            || scan::scan(self.source.layers(), interests, resources, sink),
        );
        let scans = scans?;
        if let Source::Built(built) = &mut self.source {
            built.digest = digest.transpose()?;
        }
        let layers = self.source.layers();
        for (index, (scan, layer)) in scans.into_iter().zip(layers).enumerate() {
            if let Some(verified) = scan.verified {
                if layer.is_downloaded() {
                    add_compression_quirks(&mut self.quirks, index, layer, verified.compression);
                }
                if has_wrong_diff_id(layer, &verified) {
                    self.quirks.push(Quirk::WrongDiffId { layer: index });
                }
                self.verified.push(verified);
            }
            self.rootfs
                .apply_layer(index as u32, scan.records, layer.dialect)?;
        }
        Ok(())
    }

    /// Scans one more layer and merges it on top. `step` is what the build history says of it.
    pub fn push_layer(
        &mut self,
        mut layer: Layer,
        step: &str,
        resources: &Resources,
    ) -> Result<()> {
        let Some(layers) = self.source.layers_mut() else {
            bail!("files and packages can be added only to an image")
        };
        let index = layers.len() as u32;
        for scan in scan::scan(
            std::slice::from_ref(&layer),
            self.rootfs.interests,
            resources,
            None,
        )? {
            self.rootfs
                .apply_layer(index, scan.records, layer.dialect)?;
            if let Some(verified) = scan.verified {
                layer.diff_id = Some(verified.diff_id.clone());
                self.verified.push(verified);
            }
        }
        layers.push(layer);
        self.config.record_layer(step);
        // The layer may have replaced a script that decides.
        let has_written = |path: &str| {
            self.rootfs
                .get(path)
                .is_some_and(|file| file.layer == Some(index))
        };
        let (has_new_env, has_new_runscript) = (has_written(IMAGE_ENV), has_written(RUNSCRIPT));
        if has_new_env {
            self.read_env_scripts();
        }
        if has_new_runscript {
            self.read_runscript();
        }
        Ok(())
    }

    /// Whether the file at this path is one that the user added.
    pub fn is_added(&self, path: impl AsRef<Path>) -> bool {
        let layer = self.rootfs.get(path).and_then(|file| file.layer);
        layer.is_some_and(|layer| layer >= self.input_layers)
    }

    /// Whether layers have been put on top of the input's.
    pub fn has_new_layers(&self) -> bool {
        self.source.layers().len() > self.input_layers as usize
    }

    /// The names of the Python packages that sifready has added, in this run or the one that wrote the input.
    pub fn added_packages(&self) -> BTreeSet<String> {
        let labels = self.labels();
        let earlier = labels
            .keys()
            .filter_map(|name| name.strip_prefix(ADDED_LABEL_PREFIX))
            .filter(|name| !name.starts_with('/'));
        earlier
            .map(String::from)
            .chain(
                self.added
                    .iter()
                    .filter_map(|addition| addition.name.clone()),
            )
            .collect()
    }

    /// Whether the user added this file by its own name, in this run or the one that wrote the input.
    pub fn is_added_by_name(&self, path: &Path) -> bool {
        let labels = self.labels();
        let earlier = labels
            .keys()
            .filter_map(|name| name.strip_prefix(ADDED_LABEL_PREFIX));
        let mut named = self
            .added
            .iter()
            .map(|addition| addition.path.as_str())
            .chain(earlier);
        let id = self.rootfs.find(path);
        named.any(|named| named.starts_with('/') && self.rootfs.find(named) == id)
    }

    /// The text of a launcher script, where it decides and the config does not.
    fn script_in_force(&self, path: &str) -> Option<Cow<'_, str>> {
        // In a built image the scripts decide, even missing ones, and the config is only a record.
        if self.source.is_built() {
            return Some(self.rootfs.text(path).unwrap_or_default());
        }
        // In any other, a build writes them from the config. Only a block of repairs and additions come after that.
        let id = self.rootfs.find(path)?;
        if !self.rootfs.changed.contains(&id) && !self.is_added(path) {
            return None;
        }
        self.rootfs[id].text()
    }

    fn read_env_scripts(&mut self) {
        if let Some(text) = self.script_in_force(IMAGE_ENV) {
            let escapes_once = self.source.is_built()
                && Affects::ESCAPES_TWICE.spares(identity::builder(&self.labels()).as_ref());
            let script = env_script::read(&text, escapes_once);
            self.env = script.env;
            self.added_env_lines = script.other_lines;
        }
        if let Some(text) = self.rootfs.text(EXACT_ENV) {
            for (name, value) in env_script::read(&text, false).env.exact() {
                self.env.push_exact(name, value);
            }
        }
    }

    fn read_runscript(&mut self) {
        if let Some(text) = self.script_in_force(RUNSCRIPT) {
            let command = runscript::read(&text);
            self.has_exact_runscript = runscript::is_ours(&text);
            self.has_own_runscript = command.is_none();
            self.command = command.unwrap_or_default();
        }
        if let Some(definition) = &self.definition
            && definition.has_section("runscript")
        {
            self.has_own_runscript = true;
            self.command = StartCommand::default();
        }
    }

    /// Of a built image from its labels file, else from the config.
    pub fn labels(&self) -> Map<String, Value> {
        if self.source.is_built()
            && let Some(text) = self.rootfs.text(LABELS)
            && let Ok(labels) = serde_json::from_str(&text)
        {
            return labels;
        }
        let mut labels = Map::new();
        for (name, value) in self.config.map("Labels") {
            labels.insert(name.into(), value.into());
        }
        labels
    }

    /// The text of a script that a person wrote. Of the script that carries Env, that is the lines added to it.
    pub fn script(&self, name: &ScriptName) -> String {
        match name {
            ScriptName::File(_) if self.holds_added_env_lines(name) => self.added_env_lines.clone(),
            ScriptName::File(path) => self.rootfs.text(path).unwrap_or_default().into_owned(),
            ScriptName::Section(title) => {
                let section = self
                    .definition
                    .as_ref()
                    .and_then(|definition| definition.env_section(title));
                section.map(|section| section.text).unwrap_or_default()
            }
            ScriptName::Command => String::new(),
        }
    }

    /// Replaces the text that `script` gives. Returns whether anything changed.
    pub fn set_script(&mut self, name: &ScriptName, text: String) -> Result<bool> {
        if text == self.script(name) {
            return Ok(false);
        }
        if let (ScriptName::Section(title), Some(definition)) = (name, &mut self.definition)
            && let Some(section) = definition.env_section(title)
        {
            definition.set_env_section(&section, &text);
            return Ok(true);
        }
        if self.holds_added_env_lines(name) {
            self.added_env_lines = text;
            return Ok(true);
        }
        let Some(path) = name.file() else {
            return Ok(false);
        };
        let file = self.rootfs.get(path);
        let mode = file.map_or(0o755, |file| file.meta.mode);
        let original = file.and_then(|file| file.bytes()).unwrap_or_default();
        let bytes = with_original_bytes(&text, original);
        self.rootfs.put_file(path, mode, bytes)
    }

    fn holds_added_env_lines(&self, name: &ScriptName) -> bool {
        name.is_file(IMAGE_ENV) && !self.added_env_lines.is_empty()
    }

    /// Brings the config up to date with Env and command.
    pub fn update_config(&mut self) {
        let env: Vec<String> = self.env.entries().map(EnvEntry::raw).collect();
        self.config.set_list("Env", &env);
        if !self.has_own_runscript {
            self.config.set_list("Entrypoint", &self.command.entrypoint);
            self.config.set_list("Cmd", &self.command.cmd);
        }
    }

    /// What the config says, or where it is silent, what the shell was built for.
    pub fn architecture(&self) -> Option<&'static Architecture> {
        Architecture::named(&self.config.platform().architecture)
            .or_else(|| self.architecture_of_programs())
    }

    /// What the shell, or else `env`, was built for.
    pub fn architecture_of_programs(&self) -> Option<&'static Architecture> {
        ["/bin/sh", "/usr/bin/env"].iter().find_map(|path| {
            let elf = self.rootfs.get(path)?.elf()?;
            Architecture::of_elf(elf.machine)
        })
    }

    pub fn working_directory(&self) -> PathBuf {
        clean_path(Path::new(self.config.text("WorkingDir")))
    }

    /// Whether a build that has not been followed may still add files.
    pub fn may_gain_files(&self) -> bool {
        let adds_files = |definition: &Definition| {
            definition.runs_commands()
                || definition.has_section("files")
                || definition.has_section("appfiles")
        };
        self.definition.as_ref().is_some_and(adds_files)
    }

    pub fn is_wheels(&self) -> bool {
        matches!(self.source, Source::Wheels(_))
    }
}

/// Whether the config lists another digest than the layer has. Those of different algorithms cannot be compared.
fn has_wrong_diff_id(layer: &Layer, verified: &Verified) -> bool {
    let Some(listed) = &layer.diff_id else {
        return false;
    };
    listed.algorithm == verified.diff_id.algorithm && *listed != verified.diff_id
}

/// Loose wheels become files of an otherwise empty tree, so that one set of rules serves both.
fn add_loose_wheels(
    rootfs: &mut Rootfs,
    wheels: &[(PathBuf, Blob)],
    resources: &Resources,
) -> Result<()> {
    let jobs = resources.jobs.min(scan::MOST_SCANNING_THREADS);
    let all_facts = in_parallel(wheels, jobs, |(_, file)| {
        match Wheel::read(file, resources) {
            Ok(wheel) => Ok(Facts::one(wheel)),
            Err(error) if wheels.len() == 1 => Err(error),
            // Among several, a broken wheel does not stop the check of the others.
            Err(error) => Ok(Facts::one(Unreadable(error.to_string()))),
        }
    })?;
    for ((name, file), facts) in wheels.iter().zip(all_facts) {
        rootfs.put_local_file(&clean_path(name), file.clone(), facts)?;
    }
    Ok(())
}

//! Fixes many inputs into one folder, resumably. Any number of processes may share the folder.

pub mod list;
pub mod shard;
mod state;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::fix::Fixer;
use super::options::FixOptions;
use super::report::of_failure;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::resources::Event;
use crate::formats::oci::digest::Digest;
use crate::input::name::local_paths;
use crate::input::stamp::{input_version, stamp};
use crate::model::output::{OutputFormat, SifCompression};
use crate::model::report::Report;
use crate::output::atomic::{Partial, rename_unless_taken};
use crate::output::definition::clean_archive_beside;
use crate::output::place::Protected;
use crate::target::built_in::profile_text;
use list::Item;
use state::{Record, State};

/// One set of options and one output folder, for any number of items.
pub struct Batch<'a> {
    fixer: Fixer,
    folder: &'a Path,
    state: State,
    force: bool,
    /// Stands for every option that bears on the output or its report.
    options_digest: String,
}

/// What became of one item.
pub struct ItemOutcome {
    pub report: Report,
    pub was_finished: bool,
}

/// What is at an output's place.
#[derive(PartialEq)]
enum Occupant {
    Nothing,
    /// A batch wrote it, and it has not been touched since.
    Ours,
    /// It stands where this input's output was: that may have been damaged, signed or replaced.
    Changed,
    Foreign,
}

/// The input that an earlier run made this output from.
pub fn made_from(folder: &Path, output: &str) -> Option<String> {
    Some(State::of(folder).record(output).ok()??.input)
}

fn options_digest(options: &FixOptions) -> Result<String> {
    let common = &options.common;
    let profile = common.site.as_deref().map(profile_text).transpose()?;
    // The order and spelling here are part of the state's format.
    let bearing = json!([
        [
            &common.image,
            &common.platform,
            &profile,
            &common.glibc,
            &common.runtime
        ],
        [
            &common.gpus,
            &common.select,
            &common.ignore,
            &common.keep_env,
            &options.apply,
            &options.drop_env
        ],
        [&options.set_env, &options.rename_env],
        [options.format.map_or("", OutputFormat::name)],
        [
            options.unsafe_fixes,
            options.compression == SifCompression::Zstd
        ],
    ]);
    Ok(Digest::of(bearing.to_string().as_bytes()).to_string())
}

impl<'a> Batch<'a> {
    pub fn new(options: &FixOptions, folder: &'a Path) -> Result<Self> {
        let batch = Self {
            fixer: Fixer::new(options)?,
            folder,
            state: State::of(folder),
            force: options.force,
            options_digest: options_digest(options)?,
        };
        batch
            .state
            .prepare()
            .with_context(|| format!("cannot write to {}", folder.display()))?;
        Ok(batch)
    }

    /// Refuses a list in which any output would replace any input. `items` are all lines, not one task's share.
    pub fn ensure_inputs_are_spared(&self, items: &[Item], list: &Path) -> Result<()> {
        let mut inputs = self.fixer.settings_files.clone();
        inputs.push(list.to_owned());
        for item in items {
            inputs.extend(local_paths(Path::new(&item.input)));
        }
        // A folder that holds the outputs is that line's own mistake, and must not stop the others.
        let out_dir = self.folder.canonicalize()?;
        inputs.retain(|path| {
            !path
                .canonicalize()
                .is_ok_and(|real| out_dir.starts_with(real))
        });

        let protected = Protected::new(&inputs);
        for item in items {
            let output = self.folder.join(&item.output);
            let mut written = vec![output.clone()];
            if OutputFormat::of_path(&output) == Some(OutputFormat::Def) {
                written.push(clean_archive_beside(&output));
            }
            for path in written {
                if let Some(input) = protected.input_at(&path) {
                    bail!(
                        "the output of {} would replace the input {}; choose another name or --out-dir",
                        item.input,
                        input.display()
                    );
                }
            }
        }
        Ok(())
    }

    /// A failure becomes a report, so that the batch goes on.
    pub fn run(&self, item: &Item) -> ItemOutcome {
        self.try_run(item).unwrap_or_else(|error| ItemOutcome {
            report: of_failure(&item.input, &error),
            was_finished: false,
        })
    }

    fn try_run(&self, item: &Item) -> Result<ItemOutcome> {
        let input = Path::new(&item.input);
        let output = self.folder.join(&item.output);
        let _lock = self
            .state
            .lock(&item.output, &self.fixer.job.resources.progress)?;
        let earlier = self.state.record(&item.output)?;
        let finished = earlier
            .as_ref()
            .filter(|record| self.is_finished(record, item));
        let version = self.current_version(item, finished)?;
        if let Some(record) = finished
            && record.input_version == version
            && let Some(report) = record.report.clone()
        {
            return Ok(ItemOutcome {
                report,
                was_finished: true,
            });
        }

        self.ensure_replaceable(&output, item, earlier.as_ref())?;
        let (report, files) = self.fixer.stage(input, &output, true)?;
        let mut output_stamp = None;
        for file in &files {
            output_stamp = Some(self.publish(file, item, earlier.as_ref())?);
        }
        let record = Record {
            format_version: state::FORMAT_VERSION,
            input: item.input.clone(),
            input_version: version,
            options: self.options_digest.clone(),
            output: output_stamp,
            report: Some(report.clone()),
        };
        self.state
            .write_record(&item.output, &record, &local_paths(input))?;
        Ok(ItemOutcome {
            report,
            was_finished: false,
        })
    }

    fn is_finished(&self, record: &Record, item: &Item) -> bool {
        let found = stamp(&self.folder.join(&item.output));
        record.input == item.input
            && record.options == self.options_digest
            && found.is_ok_and(|stamp| record.output == Some(stamp))
    }

    fn current_version(&self, item: &Item, finished: Option<&Record>) -> Result<String> {
        let job = &self.fixer.job;
        match (
            input_version(&item.input, &job.registry, &job.resources),
            finished,
        ) {
            (Ok(version), _) => Ok(version),
            // The last run may be on a node that cannot reach the registry.
            (Err(error), Some(record)) if item.input.starts_with("docker://") => {
                self.warn(&format!(
                    "{}: {error}; keeping the finished output",
                    item.input
                ));
                Ok(record.input_version.clone())
            }
            (Err(error), _) => Err(error).with_context(|| &item.input),
        }
    }

    /// Only a stamp proves that a file is ours. That a batch once tried to make it does not.
    fn occupant(&self, path: &Path, item: &Item, earlier: Option<&Record>) -> Occupant {
        let Ok(metadata) = path.symlink_metadata() else {
            return Occupant::Nothing;
        };
        let recorded = earlier.and_then(|record| record.output.as_ref());
        let is_ours = |stamp: String| {
            recorded == Some(&stamp) || self.state.has_receipt(&file_name(path), &stamp)
        };
        if !metadata.is_symlink() && stamp(path).is_ok_and(is_ours) {
            Occupant::Ours
        } else if recorded.is_some() && earlier.is_some_and(|record| record.input == item.input) {
            Occupant::Changed
        } else {
            Occupant::Foreign
        }
    }

    fn ensure_replaceable(
        &self,
        path: &Path,
        item: &Item,
        earlier: Option<&Record>,
    ) -> Result<Occupant> {
        let occupant = self.occupant(path, item, earlier);
        if self.force || occupant == Occupant::Nothing {
            return Ok(occupant);
        }
        let shown = path.display();
        if let Some(other) = earlier.filter(|record| record.input != item.input) {
            bail!(
                "{shown} was made from {}; give this input another name, or pass --force",
                other.input
            );
        }
        if occupant == Occupant::Foreign {
            bail!("{shown} exists and no batch made it; pass --force to replace it");
        }
        Ok(occupant)
    }

    /// Gives a written file its name, and returns its stamp. Its place is looked at again, since a conversion takes
    /// long enough for a person or another task to put something there.
    fn publish(&self, file: &Partial, item: &Item, earlier: Option<&Record>) -> Result<String> {
        file.flush()?;
        let stamp = stamp(&file.path)?;
        self.state
            .write_receipt(&file_name(&file.destination), &stamp)?;
        for _ in 0..3 {
            let occupant = self.ensure_replaceable(&file.destination, item, earlier)?;
            if occupant == Occupant::Changed && !self.force {
                self.set_aside(&file.destination)?;
            }
            if file.try_commit(self.force || occupant == Occupant::Ours)? {
                return Ok(stamp);
            }
        }
        bail!(
            "{} keeps changing; run the batch again",
            file.destination.display()
        )
    }

    fn set_aside(&self, output: &Path) -> Result<()> {
        for number in 1.. {
            let aside = PathBuf::from(format!("{}.changed-{number}", output.display()));
            if aside.symlink_metadata().is_ok() {
                continue;
            }
            let moved = if output.is_dir() {
                std::fs::rename(output, &aside)
            } else {
                rename_unless_taken(output, &aside)
            };
            match moved {
                Ok(()) => self.warn(&format!(
                    "{} changed after it was made; it is now {}",
                    output.display(),
                    aside.display()
                )),
                // Another task took the name, or moved the file.
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => continue,
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                Err(cause) => bail!("cannot move {}: {cause}", output.display()),
            }
            break;
        }
        Ok(())
    }

    fn warn(&self, message: &str) {
        self.fixer
            .job
            .resources
            .progress
            .tell(Event::Warning(message));
    }
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

//! Fixes many inputs into one folder, resumably. Any number of processes may share the folder.

mod cache_name;
pub mod list;
mod options_digest;
mod publish;
pub mod shard;
mod state;

use std::path::{Path, PathBuf};

use list::BatchItem;
use options_digest::options_digest;
use publish::Publisher;
use state::{Record, State};

use super::fix::Fixer;
use super::options::FixOptions;
use super::report::failure_report;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::progress::{Event, Progress};
use crate::input::name::local_paths;
use crate::input::stamp::{input_version, stamp};
use crate::model::output::OutputFormat;
use crate::model::report::Report;
use crate::output::definition::clean_copy_beside;
use crate::output::place::Protected;

/// In an input's version, this stands between that of the image and that of the files which are added to it.
const ADDITIONS_MARK: &str = " + ";

/// One set of options and one output folder, for any number of items.
pub struct Batch<'a> {
    fixer: Fixer,
    out_dir: &'a Path,
    state: State,
    force: bool,
    /// Stands for every option that bears on the output or its report.
    options_digest: String,
}

/// What became of one item.
pub struct ItemOutcome {
    pub report: Report,
    /// An earlier run had finished it, and the report is that run's.
    pub was_skipped: bool,
}

/// The input that an earlier run made this output from.
pub fn made_from(out_dir: &Path, output: &str) -> Option<String> {
    match State::new(out_dir).record(output) {
        Ok(Some(record)) => Some(record.input),
        _ => None,
    }
}

impl<'a> Batch<'a> {
    /// Makes the output folder if it is missing.
    pub fn new(options: &FixOptions, out_dir: &'a Path) -> Result<Self> {
        let batch = Self {
            fixer: Fixer::new(options)?,
            out_dir,
            state: State::new(out_dir),
            force: options.force,
            options_digest: options_digest(options)?,
        };
        batch
            .state
            .create_folders()
            .with_context(|| format!("cannot write to {}", out_dir.display()))?;
        Ok(batch)
    }

    /// Refuses a list in which any output would replace any input. `items` are all lines, not one task's share.
    pub fn ensure_inputs_are_spared(&self, items: &[BatchItem], list: &Path) -> Result<()> {
        let protected = self.protected_inputs(items, list)?;
        for item in items {
            for path in self.paths_written_for(item) {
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

    fn protected_inputs(&self, items: &[BatchItem], list: &Path) -> Result<Protected> {
        let mut inputs = self.fixer.settings_files.clone();
        inputs.extend(list.is_file().then(|| list.to_owned()));
        inputs.extend(
            self.fixer
                .job
                .plan_additions(Some(self.out_dir))?
                .named_files(),
        );
        for item in items {
            inputs.extend(local_paths(Path::new(&item.input)));
        }
        // A folder that holds the outputs is that line's own mistake, and must not stop the others.
        let out_dir = self.out_dir.canonicalize()?;
        inputs.retain(|path| match path.canonicalize() {
            Ok(real) => !out_dir.starts_with(real),
            Err(_) => true,
        });
        Ok(Protected::new(&inputs))
    }

    fn output_path(&self, item: &BatchItem) -> PathBuf {
        self.out_dir.join(&item.output)
    }

    /// The output, and the repaired copies that a definition file may need.
    fn paths_written_for(&self, item: &BatchItem) -> Vec<PathBuf> {
        let output = self.output_path(item);
        if OutputFormat::from_extension(&output) != Some(OutputFormat::Def) {
            return vec![output];
        }
        let copies = [OutputFormat::DockerArchive, OutputFormat::Sif]
            .map(|format| clean_copy_beside(&output, format));
        [&[output], &copies[..]].concat()
    }

    /// A failure becomes a report, so that the batch goes on.
    pub fn run(&self, item: &BatchItem) -> ItemOutcome {
        self.try_run(item).unwrap_or_else(|error| ItemOutcome {
            report: failure_report(&item.input, &error),
            was_skipped: false,
        })
    }

    fn try_run(&self, item: &BatchItem) -> Result<ItemOutcome> {
        let _lock = self.state.lock(&item.output, self.progress())?;
        let earlier = self.state.record(&item.output)?;
        let finished = earlier
            .as_ref()
            .filter(|record| self.is_finished(record, item));
        let mut input_version = self.current_input_version(item, finished)?;
        if let Some(stamp) = self.fixer.stamp_of_additions(
            Path::new(&item.input),
            &self.output_path(item),
            self.out_dir,
        )? {
            input_version += &format!("{ADDITIONS_MARK}{stamp}");
        }
        if let Some(record) = finished
            && record.input_version == input_version
            && let Some(report) = record.report.clone()
        {
            return Ok(ItemOutcome {
                report,
                was_skipped: true,
            });
        }
        Ok(ItemOutcome {
            report: self.fix_and_record(item, input_version, earlier.as_ref())?,
            was_skipped: false,
        })
    }

    fn fix_and_record(
        &self,
        item: &BatchItem,
        input_version: String,
        earlier: Option<&Record>,
    ) -> Result<Report> {
        let input = Path::new(&item.input);
        let output = self.output_path(item);
        let publisher = Publisher {
            state: &self.state,
            progress: self.progress(),
            force: self.force,
            input: &item.input,
            earlier,
        };
        publisher.ensure_replaceable(&output)?;
        // With `force`, since the publisher decides what may be replaced.
        let staged = self.fixer.stage(input, &output, self.out_dir, true)?;
        // The output itself is the last file.
        let mut output_stamp = None;
        for file in &staged.files {
            output_stamp = Some(publisher.publish(file)?);
        }
        let record = Record {
            format_version: state::FORMAT_VERSION,
            input: item.input.clone(),
            input_version,
            options: self.options_digest.clone(),
            output: output_stamp,
            report: Some(staged.report.clone()),
        };
        self.state
            .write_record(&item.output, &record, &local_paths(input))?;
        Ok(staged.report)
    }

    /// Whether the output was made from this input with these options, and has not been touched since.
    fn is_finished(&self, record: &Record, item: &BatchItem) -> bool {
        let Ok(output_stamp) = stamp(&self.output_path(item)) else {
            return false;
        };
        record.input == item.input
            && record.options == self.options_digest
            && record.output == Some(output_stamp)
    }

    fn current_input_version(&self, item: &BatchItem, finished: Option<&Record>) -> Result<String> {
        let job = &self.fixer.job;
        let version = input_version(&item.input, &job.recipe, &job.registry, &job.resources);
        // The last run may be on a node that cannot reach the registry.
        if let Err(error) = &version
            && let Some(record) = finished
            && item.input.contains("://")
        {
            let message = format!("{}: {error}; keeping the finished output", item.input);
            self.progress().tell(Event::Warning(&message));
            let of_image = record.input_version.split(ADDITIONS_MARK).next();
            return Ok(of_image.unwrap_or_default().to_owned());
        }
        version.with_context(|| &item.input)
    }

    fn progress(&self) -> &Progress {
        &self.fixer.job.resources.progress
    }
}

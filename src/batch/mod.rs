//! Fixes many inputs into one folder, resumably. Any number of processes may share the folder.

pub mod list;
pub mod shard;
mod state;

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::error::{Doing, Result, bail};
use crate::image::digest::Digest;
use crate::job::Fixer;
use crate::options::{FixOptions, OutputFormat};
use crate::report::Report;
use crate::resources::Event;
use crate::site::Site;
use crate::source::input;
use list::Item;
use state::{Record, State};

pub struct Batch<'a> {
    fixer: Fixer,
    folder: &'a Path,
    force: bool,
    /// Stands for every option that bears on the output or its report.
    options_digest: String,
}

/// The input that an earlier run made this output from.
pub fn made_from(folder: &Path, output: &str) -> Option<String> {
    Some(state::read(folder, output).ok()??.input)
}

pub struct Outcome {
    pub report: Report,
    pub was_finished: bool,
}

impl<'a> Batch<'a> {
    pub fn new(options: &FixOptions, folder: &'a Path) -> Result<Self> {
        let common = &options.common;
        let profile = common.site.as_deref().map(Site::profile_text).transpose()?;
        // The order and spelling here are part of the state's format.
        let bearing = json!([
            [&common.image, &common.platform, &profile, &common.glibc, &common.runtime],
            [&common.gpus, &common.select, &common.ignore, &common.keep_env, &options.apply, &options.drop_env],
            [&options.set_env, &options.rename_env],
            [options.format.map_or("", OutputFormat::name)],
            [options.unsafe_fixes, options.compression == crate::SifCompression::Zstd],
        ]);
        let fixer = Fixer::new(options)?;
        State::prepare(folder).doing(|| format!("cannot write to {}", folder.display()))?;
        Ok(Self {
            fixer,
            folder,
            force: options.force,
            options_digest: Digest::of(bearing.to_string().as_bytes()).to_string(),
        })
    }

    /// A failure becomes a report, so that the batch goes on.
    pub fn run(&self, item: &Item) -> Outcome {
        self.try_run(item)
            .unwrap_or_else(|error| Outcome { report: Report::failed(&item.input, &error), was_finished: false })
    }

    /// An output that changed after it was made may be damaged, or signed: it is made again, and not lost.
    fn set_aside(&self, output: &Path) -> Result<()> {
        let names = (1..).map(|number| PathBuf::from(format!("{}.changed-{number}", output.display())));
        let aside = names.into_iter().find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
        std::fs::rename(output, &aside).doing(|| format!("cannot move {}", output.display()))?;
        self.fixer.job.resources.progress.tell(Event::Warning(&format!(
            "{} changed after it was made; it is now {}",
            output.display(),
            aside.display()
        )));
        Ok(())
    }

    fn try_run(&self, item: &Item) -> Result<Outcome> {
        let (job, output) = (&self.fixer.job, self.folder.join(&item.output));
        let state = State::lock(self.folder, &item.output)?;
        let earlier = state::read(self.folder, &item.output)?;
        let finished =
            earlier.as_ref().filter(|record| record.input == item.input && record.options == self.options_digest);
        let finished = finished.filter(|record| record.output.is_some() && record.output == input::stamp(&output).ok());
        let version = match (input::version(&item.input, &job.registry, &job.resources), finished) {
            (Ok(version), _) => version,
            // The last run may be on a node that cannot reach the registry.
            (Err(error), Some(record)) if item.input.starts_with("docker://") => {
                job.resources
                    .progress
                    .tell(Event::Warning(&format!("{}: {error}; keeping the finished output", item.input)));
                record.input_version.clone()
            }
            (Err(error), _) => return Err(error).doing(|| &item.input),
        };
        if let Some(report) =
            finished.filter(|record| record.input_version == version).and_then(|record| record.report.clone())
        {
            return Ok(Outcome { report, was_finished: true });
        }
        // Checked before the record is written, which would make the next run take the file for its own.
        if output.symlink_metadata().is_ok() && !self.force {
            match earlier {
                Some(record)
                    if record.input == item.input
                        && record
                            .output
                            .as_ref()
                            .is_some_and(|made| input::stamp(&output).ok().as_ref() != Some(made)) =>
                {
                    self.set_aside(&output)?
                }
                Some(record) if record.input == item.input => {}
                Some(record) => bail!(
                    "{} was made from {}; give this input another name, or pass --force",
                    output.display(),
                    record.input
                ),
                None => bail!("{} exists and no batch made it; pass --force to replace it", output.display()),
            }
        }
        let begun = Record::begun(&item.input, version, &self.options_digest);
        state.write(&begun)?;
        let report = self.fixer.fix(Path::new(&item.input), &output, true)?;
        state.write(&Record { output: Some(input::stamp(&output)?), report: Some(report.clone()), ..begun })?;
        Ok(Outcome { report, was_finished: false })
    }
}

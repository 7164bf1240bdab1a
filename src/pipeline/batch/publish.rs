//! Gives a batch's outputs their names, without replacing a file that no batch made.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::state::{Record, State};
use crate::common::error::{Result, bail};
use crate::common::progress::{Event, Progress};
use crate::input::stamp::stamp;
use crate::output::atomic::{Partial, rename_unless_taken};

/// How often an output's place may be taken between the look at it and the rename.
const COMMIT_ATTEMPTS: usize = 3;

/// Decides for one input what its files may replace.
pub struct Publisher<'a> {
    pub state: &'a State,
    pub progress: &'a Progress,
    pub force: bool,
    pub input: &'a str,
    /// What an earlier run recorded about the output, perhaps for another input.
    pub earlier: Option<&'a Record>,
}

/// What is at an output's place.
#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Nothing,
    /// A batch wrote it, and it has not been touched since.
    Ours,
    /// It stands where this input's output was: that may have been damaged, signed or replaced.
    Changed,
    Foreign,
}

impl Publisher<'_> {
    /// Gives a written file its name, and returns its stamp. Its place is looked at again, since a conversion takes
    /// long enough for a person or another task to put something there.
    pub fn publish(&self, file: &Partial) -> Result<String> {
        let destination = &file.destination;
        file.flush()?;
        let stamp = stamp(&file.path)?;
        self.state.write_receipt(destination, &stamp)?;
        for _ in 0..COMMIT_ATTEMPTS {
            let existing = self.ensure_replaceable(destination)?;
            if existing == Existing::Changed && !self.force {
                self.set_aside(destination)?;
            }
            if file.try_commit(self.force || existing == Existing::Ours)? {
                return Ok(stamp);
            }
        }
        bail!(
            "{} keeps changing; run the batch again",
            destination.display()
        )
    }

    /// Refuses to replace another input's output or a foreign file, and else returns what is there.
    pub fn ensure_replaceable(&self, path: &Path) -> Result<Existing> {
        let existing = self.existing(path);
        if self.force || existing == Existing::Nothing {
            return Ok(existing);
        }
        let shown = path.display();
        if let Some(record) = self.earlier
            && record.input != self.input
        {
            bail!(
                "{shown} was made from {}; give this input another name, or pass --force",
                record.input
            );
        }
        if existing == Existing::Foreign {
            bail!("{shown} exists and no batch made it; pass --force to replace it");
        }
        Ok(existing)
    }

    fn existing(&self, path: &Path) -> Existing {
        let Ok(metadata) = path.symlink_metadata() else {
            return Existing::Nothing;
        };
        if !metadata.is_symlink() && self.has_our_stamp(path) {
            return Existing::Ours;
        }
        match self.earlier {
            Some(record) if record.input == self.input && record.output.is_some() => {
                Existing::Changed
            }
            _ => Existing::Foreign,
        }
    }

    /// Only a stamp proves that a file is ours. That a batch once tried to make it does not.
    fn has_our_stamp(&self, path: &Path) -> bool {
        let Ok(found) = stamp(path) else {
            return false;
        };
        let recorded = self.earlier.and_then(|record| record.output.as_ref());
        recorded == Some(&found) || self.state.has_receipt(path, &found)
    }

    /// Renames an output to the first `NAME.changed-N` that is free.
    fn set_aside(&self, output: &Path) -> Result<()> {
        let shown = output.display();
        for number in 1.. {
            let aside = PathBuf::from(format!("{shown}.changed-{number}"));
            if aside.symlink_metadata().is_ok() {
                continue;
            }
            let moved = if output.is_dir() {
                fs::rename(output, &aside)
            } else {
                rename_unless_taken(output, &aside)
            };
            match moved {
                Ok(()) => {
                    let aside = aside.display();
                    let message = format!("{shown} changed after it was made; it is now {aside}");
                    self.progress.tell(Event::Warning(&message));
                    break;
                }
                // Another task took the name.
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => continue,
                // Another task moved the file.
                Err(cause) if cause.kind() == ErrorKind::NotFound => break,
                Err(cause) => bail!("cannot move {shown}: {cause}"),
            }
        }
        Ok(())
    }
}

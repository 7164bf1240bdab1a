//! `mpirun` and its like in a job's command.

use crate::analysis::context::Context;
use crate::analysis::shell::command_line::{base_name, option_value};
use crate::analysis::startup::lookup::find_program;
use crate::formats::shell::statement::statements;
use crate::formats::shell::word::Word;

/// The launchers' names, without the suffix that Debian gives each family's own, as in `mpirun.openmpi`.
const LAUNCHERS: [&str; 5] = ["mpirun", "mpiexec", "orterun", "prterun", "srun"];
const RANK_OPTIONS: [&str; 5] = ["-n", "-np", "--np", "--n", "--ntasks"];

/// Whether this program starts ranks on the nodes of a job.
pub fn is_launcher(word: &str) -> bool {
    let name = base_name(word).split('.').next().unwrap_or_default();
    LAUNCHERS.contains(&name)
}

/// What a launcher starts on each rank.
pub struct Launched {
    /// The rest of the line, as it was typed.
    pub line: String,
    pub ranks: Option<u32>,
}

impl Launched {
    /// Parses a launcher's command line.
    /// Returns `None` unless the line is one command, which begins with a launcher and names a program of the image.
    pub fn by(context: &Context, line: &str) -> Option<Self> {
        let statements = statements(line).ok()?;
        let [statement] = &statements[..] else {
            return None;
        };
        let literals: Vec<Option<String>> = statement.words.iter().map(Word::literal).collect();
        let words: Vec<Option<&str>> = literals.iter().map(Option::as_deref).collect();
        if !is_launcher((*words.first()?)?) {
            return None;
        }
        let is_program =
            |word: &str| !word.starts_with('-') && find_program(context, word).is_some();
        let position =
            (1..words.len()).find(|&position| words[position].is_some_and(is_program))?;
        Some(Self {
            line: line[statement.words[position].span.start..].to_owned(),
            ranks: option_value(&words[..position], &RANK_OPTIONS)
                .and_then(|number| number.parse().ok()),
        })
    }
}

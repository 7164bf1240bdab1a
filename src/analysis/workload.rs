//! What the user said about the job that will run in the image.

use crate::common::error::{Result, bail};
use crate::formats::shell::quote::quote;
use crate::formats::shell::statement::{Statement, statements};
use crate::image::rootfs::tree::Rootfs;

/// The job, as far as the options describe it. With the defaults, it is the image's own command.
#[derive(Default)]
pub struct Workload {
    pub commands: Vec<JobCommand>,
    pub nodes: u32,
    pub workflow: Option<Workflow>,
}

impl Workload {
    pub fn spans_nodes(&self) -> bool {
        self.nodes > 1
    }
}

/// An engine that starts each task with `exec` and a shell, so that the image's own command never runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Workflow {
    Nextflow,
    Snakemake,
}

impl Workflow {
    pub const ALL: [Self; 2] = [Self::Nextflow, Self::Snakemake];

    pub fn parse(text: &str) -> Result<Self> {
        match Self::ALL.into_iter().find(|engine| engine.name() == text) {
            Some(engine) => Ok(engine),
            None => bail!("`{text}` is not a workflow engine: nextflow or snakemake"),
        }
    }

    /// As `--workflow` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nextflow => "nextflow",
            Self::Snakemake => "snakemake",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Nextflow => "Nextflow",
            Self::Snakemake => "Snakemake",
        }
    }

    /// The word by which it asks the runtime for a shell.
    pub fn shell(self) -> &'static str {
        match self {
            Self::Nextflow => "/bin/bash",
            Self::Snakemake => "bash",
        }
    }
}

/// One `--command`: a line of shell text.
pub struct JobCommand {
    pub line: String,
    /// It is one program with its arguments, so it can follow the image's name as it was typed.
    pub is_simple: bool,
}

impl JobCommand {
    pub fn parse(typed: &str) -> Result<Self> {
        let line = typed.trim();
        let Ok(statements) = statements(line) else {
            bail!("--command has a quote or bracket that is never closed");
        };
        let is_simple = match &statements[..] {
            [] => bail!("--command names no program"),
            [only] => !line.contains(char::is_control) && is_one_program(only),
            _ => false,
        };
        Ok(Self {
            line: line.to_owned(),
            is_simple,
        })
    }

    /// What follows the image's name in `apptainer exec`, quoted for the host's shell.
    pub fn for_the_runtime(&self, rootfs: &Rootfs) -> String {
        if self.is_simple {
            return self.line.clone();
        }
        let has_bash = rootfs.is_file("/bin/bash") || rootfs.is_file("/usr/bin/bash");
        let shell = if has_bash { "bash" } else { "sh" };
        format!("{shell} -c {}", quote(&self.line))
    }
}

/// False where a shell inside the container has work to do before the program starts.
fn is_one_program(statement: &Statement) -> bool {
    let program = statement.command();
    let is_for_a_shell = matches!(&*program, "" | "exec" | "time" | "source" | ".");
    let mut words = statement.words.iter();
    statement.span().start == 0
        && !is_for_a_shell
        && !program.contains('=')
        && words.all(|word| word.commands().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_plain_program_is_printed_as_typed() {
        let printed = |line| {
            let command = JobCommand::parse(line).unwrap();
            command.for_the_runtime(&Rootfs::new(&[]))
        };
        assert_eq!(printed(" tool -i 'a b' $X\r\n"), "tool -i 'a b' $X");
        assert_eq!(printed("cd /app && tool"), "sh -c 'cd /app && tool'");
        assert_eq!(printed("A=1 tool"), "sh -c 'A=1 tool'");
        assert_eq!(printed("tool $(id)"), "sh -c 'tool $(id)'");
    }

    #[test]
    fn a_line_that_is_no_command_is_refused() {
        for (line, cause) in [(" ", "no program"), ("tool 'a", "never closed")] {
            let error = JobCommand::parse(line).err().unwrap();
            assert!(error.to_string().contains(cause));
        }
    }
}

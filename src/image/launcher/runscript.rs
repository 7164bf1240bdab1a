//! The script that `run` starts: Docker's ENTRYPOINT and CMD rules, with no argument ever evaluated.

use crate::formats::shell::quote::quote;
use crate::formats::shell::statement;
use crate::formats::shell::statement::{Statement, statements};
use crate::formats::shell::word::Word;

const HEADER: &str =
    "#!/bin/sh\n# ENTRYPOINT, then the arguments or else CMD. Written by sifready.\n";

/// The runtimes run a script with this very line in their own interpreter, so the image needs no shell.
const FOOTER: &str = r#"if [ "$#" -eq 0 ]; then
    echo 'This image has no ENTRYPOINT or CMD: give a command to run.' >&2
    exit 1
fi
exec "$@"
# Never reached. The next line makes the runtime use its built-in shell for this script.
eval "set ${SINGULARITY_OCI_RUN}"
"#;

/// What `run` starts. The two lists stay apart, because arguments replace only `cmd`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StartCommand {
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
}

impl StartCommand {
    /// Whether the entrypoint begins with an empty word. `ENTRYPOINT [""]` is how a Dockerfile clears an inherited one.
    pub fn has_empty_entrypoint(&self) -> bool {
        self.entrypoint.first().is_some_and(String::is_empty)
    }

    /// Returns the words that run when no arguments are given.
    pub fn words(&self) -> Vec<&str> {
        let entrypoint = self.entrypoint.iter().skip_while(|word| word.is_empty());
        entrypoint.chain(&self.cmd).map(String::as_str).collect()
    }
}

/// Writes a runscript that starts ENTRYPOINT with the arguments, or with CMD if there are none.
pub fn write(command: &StartCommand) -> String {
    let mut script = HEADER.to_owned();
    if !command.cmd.is_empty() {
        let cmd = quote_all(&command.cmd);
        script += &format!("if [ \"$#\" -eq 0 ]; then\n    set -- {cmd}\nfi\n");
    }
    if !command.entrypoint.is_empty() {
        let entrypoint = quote_all(&command.entrypoint);
        script += &format!("set -- {entrypoint} \"$@\"\n");
    }
    script + FOOTER
}

fn quote_all(words: &[String]) -> String {
    let quoted: Vec<String> = words.iter().map(|word| quote(word)).collect();
    quoted.join(" ")
}

/// Whether sifready wrote this runscript.
pub fn is_ours(script: &str) -> bool {
    script.starts_with(HEADER)
}

/// Reads the command from a runscript that sifready or a runtime generated. Returns `None` for one that a person wrote.
pub fn read(script: &str) -> Option<StartCommand> {
    let statements = statements(script).ok()?;
    if is_ours(script) {
        return Some(read_ours(&statements));
    }
    Some(StartCommand {
        entrypoint: words_in_variable(&statements, "OCI_ENTRYPOINT")?,
        cmd: words_in_variable(&statements, "OCI_CMD")?,
    })
}

/// Reads the command from sifready's own runscript.
/// `write` puts the `set` for CMD inside an `if`, and the one for ENTRYPOINT outside.
fn read_ours(statements: &[Statement]) -> StartCommand {
    let sets = || {
        statements
            .iter()
            .filter(|statement| statement.command() == "set")
    };
    let entrypoint = sets().find(|set| !set.is_nested);
    let cmd = sets().find(|set| set.is_nested);
    StartCommand {
        entrypoint: entrypoint.map(literal_arguments).unwrap_or_default(),
        cmd: cmd.map(literal_arguments).unwrap_or_default(),
    }
}

/// Returns the words after `set --`, without the `"$@"`.
fn literal_arguments(set: &Statement) -> Vec<String> {
    set.words.iter().skip(2).filter_map(Word::literal).collect()
}

/// Reads one list from a runtime's script, which holds it in a variable as quoted words for `eval`.
fn words_in_variable(statements: &[Statement], name: &str) -> Option<Vec<String>> {
    let mut assignments = statements.iter().flat_map(Statement::assignments);
    let assignment = assignments.find(|assignment| assignment.name == name)?;
    // Put a dummy command first, so that no word is taken for a reserved one.
    let command_line = format!("x {}", assignment.value.literal()?);
    let parsed = statement::statements(&command_line).ok()?;
    let mut words = parsed.first()?.literals()?;
    Some(words.split_off(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_back_both_generated_kinds() {
        let command = StartCommand {
            entrypoint: vec!["printf".into(), "it's $x \\ \"".into()],
            cmd: vec![String::new()],
        };
        let stock = "#!/bin/sh\nOCI_ENTRYPOINT='\"printf\" \"it'\"'\"'s \\$x \\\\ \\\"\"'\nOCI_CMD='\"\"'\n";
        assert_eq!(read(&write(&command)).as_ref(), Some(&command));
        assert_eq!(read(stock), Some(command));
        assert_eq!(read("#!/bin/sh\nexec python3 \"$@\"\n"), None);
    }
}

//! The script that `run` starts: Docker's ENTRYPOINT and CMD rules, with no argument ever evaluated.

use crate::formats::shell::parse::{self, Word};
use crate::formats::shell::quote::quote;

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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Command {
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
}

impl Command {
    /// `ENTRYPOINT [""]` is how a Dockerfile clears an inherited one.
    pub fn has_empty_entrypoint(&self) -> bool {
        self.entrypoint.first().is_some_and(String::is_empty)
    }

    pub fn words(&self) -> Vec<&str> {
        self.entrypoint
            .iter()
            .skip_while(|word| word.is_empty())
            .chain(&self.cmd)
            .map(String::as_str)
            .collect()
    }
}

pub fn write(command: &Command) -> String {
    let words = |words: &[String]| {
        words
            .iter()
            .map(|word| quote(word))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let mut script = HEADER.to_owned();
    if !command.cmd.is_empty() {
        script += &format!(
            "if [ \"$#\" -eq 0 ]; then\n    set -- {}\nfi\n",
            words(&command.cmd)
        );
    }
    if !command.entrypoint.is_empty() {
        script += &format!("set -- {} \"$@\"\n", words(&command.entrypoint));
    }
    script + FOOTER
}

pub fn is_ours(script: &str) -> bool {
    script.starts_with(HEADER)
}

/// The command of a runscript that sifready or a runtime generated. Nothing for one that a person wrote.
pub fn read(script: &str) -> Option<Command> {
    let statements = parse::statements(script).ok()?;
    if is_ours(script) {
        let words = |nested: bool| {
            let statement = statements
                .iter()
                .find(|statement| statement.command() == "set" && statement.is_nested == nested);
            statement
                .map(|statement| {
                    statement
                        .words
                        .iter()
                        .skip(2)
                        .filter_map(Word::literal)
                        .collect()
                })
                .unwrap_or_default()
        };
        return Some(Command {
            entrypoint: words(false),
            cmd: words(true),
        });
    }
    let words = |wanted: &str| {
        let quoted = statements
            .iter()
            .flat_map(parse::Statement::assignments)
            .find(|found| found.name == wanted)?
            .value;
        let inner = parse::statements(&format!("x {}", quoted.literal()?)).ok()?;
        Some(inner.first()?.literals()?.split_off(1))
    };
    Some(Command {
        entrypoint: words("OCI_ENTRYPOINT")?,
        cmd: words("OCI_CMD")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_back_both_generated_kinds() {
        let command = Command {
            entrypoint: vec!["printf".into(), "it's $x \\ \"".into()],
            cmd: vec![String::new()],
        };
        let stock = "#!/bin/sh\nOCI_ENTRYPOINT='\"printf\" \"it'\"'\"'s \\$x \\\\ \\\"\"'\nOCI_CMD='\"\"'\n";
        assert_eq!(read(&write(&command)).as_ref(), Some(&command));
        assert_eq!(read(stock), Some(command));
        assert_eq!(read("#!/bin/sh\nexec python3 \"$@\"\n"), None);
    }
}

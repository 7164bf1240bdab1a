use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::startup::script::script_at;
use crate::analysis::startup::trace::find_program;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "start-command-missing",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Startup,
    summary: "The command, or its interpreter, is not in the image",
    docs: "\
The first word of ENTRYPOINT or CMD is not on PATH, is not executable, or is a script whose `#!` line names a
program that is missing, as it does when saved with Windows line endings. `exec` with another command still
works.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let words = context.image.command.words();
    // A definition file may install the program.
    let Some(word) = words.first().filter(|_| {
        !context
            .image
            .definition
            .as_ref()
            .is_some_and(|recipe| recipe.has("post") || recipe.has("files"))
    }) else {
        return Vec::new();
    };
    let interpreter = |path: &Path| {
        let mut words = script_at(context, path)?
            .shebang
            .as_ref()?
            .split([' ', '\t'])
            .filter(|word| !word.is_empty() && !word.starts_with('-'));
        let first = words.next()?;
        Some(
            if first.ends_with("/env") && context.rootfs.exists(first) {
                words.next()?
            } else {
                first
            }
            .to_owned(),
        )
    };
    let problem = match find_program(context, word) {
        None => "is not in the image, or not on PATH".to_owned(),
        Some(path)
            if context
                .rootfs
                .get(&path)
                .is_some_and(|inode| inode.meta.mode & 0o111 == 0) =>
        {
            "is not executable".to_owned()
        }
        Some(path) => match interpreter(&path)
            .filter(|interpreter| find_program(context, interpreter).is_none())
        {
            Some(interpreter) if interpreter.ends_with('\r') => {
                "has Windows line endings".to_owned()
            }
            Some(interpreter) => format!("needs {interpreter}, which is not in the image"),
            None => return Vec::new(),
        },
    };
    vec![Fault::new(word, format!("the command `{word}` {problem}")).effect("`run` fails at once")]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn looks_the_command_up_as_a_shell_does() {
        let case = |text| {
            Case::new()
                .config("Cmd", json!(["tool"]))
                .files(Tar::new().program("usr/local/bin/tool", text))
        };
        Case::new()
            .config("Cmd", json!(["tool"]))
            .hits(&RULE, Warning, "not on PATH");
        case("#!/bin/bash\n").hits(&RULE, Warning, "/bin/bash");
        case("#!/bin/sh\r\n").hits(&RULE, Warning, "Windows");
        case("#!/bin/env python\n")
            .files(Tar::new().program("bin/env", ""))
            .hits(&RULE, Warning, "needs python");
        case("#!/bin/sh -e\n").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

use std::path::Path;

use crate::analysis::access::mode;
use crate::analysis::context::Context;
use crate::analysis::startup::lookup::find_program;
use crate::analysis::startup::script::script_at;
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
    // A definition file may install the program.
    if let Some(definition) = &context.image.definition
        && (definition.has_section("post") || definition.has_section("files"))
    {
        return Vec::new();
    }
    let words = context.image.command.words();
    let Some(command) = words.first() else {
        return Vec::new();
    };
    let Some(problem) = problem(context, command) else {
        return Vec::new();
    };
    let message = format!("the command `{command}` {problem}");
    vec![Fault::new(command, message).effect("`run` fails at once")]
}

/// Why the command cannot be started, or nothing if it can.
fn problem(context: &Context, command: &str) -> Option<String> {
    let Some(path) = find_program(context, command) else {
        return Some("is not in the image, or not on PATH".into());
    };
    if context.rootfs.get(&path)?.meta.mode & mode::ANY_EXECUTE == 0 {
        return Some("is not executable".into());
    }
    let interpreter = interpreter(context, &path)?;
    if find_program(context, interpreter).is_some() {
        return None;
    }
    if interpreter.ends_with('\r') {
        return Some("has Windows line endings".into());
    }
    Some(format!("needs {interpreter}, which is not in the image"))
}

/// The program that a script's `#!` line names. Where that is an `env` which the image has, it is what `env` starts.
fn interpreter<'a>(context: &Context<'a>, script: &Path) -> Option<&'a str> {
    let shebang = script_at(context, script)?.shebang.as_ref()?;
    let mut words = shebang
        .split([' ', '\t'])
        .filter(|word| !word.is_empty() && !word.starts_with('-'));
    let first = words.next()?;
    if first.ends_with("/env") && context.rootfs.exists(first) {
        return words.next();
    }
    Some(first)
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

//! The files that an image's start-up writes to.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::place::Place;
use super::table::TABLE;
use crate::analysis::context::Context;
use crate::analysis::startup::command_line::{ShellInput, base_name, is_shell, shell_input};
use crate::analysis::startup::env_scripts::own_scripts;
use crate::analysis::startup::invocation::{Invocation, UNKNOWN};
use crate::analysis::startup::script::script_at;
use crate::analysis::startup::shell::Shell;
use crate::analysis::startup::trace::Startup;
use crate::formats::entry::clean_path;
use crate::formats::shell::parse;
use crate::formats::shell::statement::Statement;
use crate::formats::shell::word::Word;

const S6_INIT: &str = "/init";

/// One write into the image.
pub struct StartupWrite {
    /// Nothing for shell text in the command itself.
    pub script: Option<PathBuf>,
    pub target: PathBuf,
    /// The job leads to it with no condition on the way, and nothing shows that it may fail.
    pub is_certain: bool,
}

impl StartupWrite {
    /// The certain ones come first.
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(Self::find).as_slice()
    }

    fn find(context: &Context) -> Vec<Self> {
        let startup = Startup::of(context);

        let mut writes = Vec::new();
        let mut certain_scripts = Vec::new();
        for start in starts_of_the_job(context) {
            let arguments: Vec<&str> = start.arguments.iter().map(String::as_str).collect();
            match shell_input(&arguments).filter(|_| is_shell(&start.program.to_string_lossy())) {
                Some(ShellInput::Text(text, _)) => {
                    writes.extend(in_text(context, None, text, start.is_certain))
                }
                Some(ShellInput::Script([name, ..])) if start.is_certain => {
                    certain_scripts.push(start.folder.join(name))
                }
                _ => {}
            }
        }
        for path in &startup.files {
            if let Some(script) = script_at(context, path) {
                let is_certain = script.is_whole && certain_scripts.contains(path);
                writes.extend(in_text(context, Some(path), &script.lines, is_certain));
            }
        }
        for script in own_scripts(context.image) {
            writes.extend(in_text(
                context,
                Some(&script.path),
                &script.text,
                script.app.is_none(),
            ));
        }
        writes.sort_by_key(|write| !write.is_certain);
        writes
    }
}

/// The start of s6-overlay's `/init`, where the job has one.
pub fn s6_init<'c>(context: &'c Context) -> Option<&'c Invocation> {
    if !TABLE
        .s6
        .names
        .iter()
        .any(|path| context.rootfs.exists(path))
    {
        return None;
    }
    starts_of_the_job(context).find(|start| start.program == Path::new(S6_INIT))
}

/// With the entrypoint's, where a `--command` goes through that.
fn starts_of_the_job<'c>(context: &'c Context) -> impl Iterator<Item = &'c Invocation> + use<'c> {
    let startup = Startup::of(context);
    startup
        .invocations
        .iter()
        .filter(|start| start.is_job || startup.job_needs_entrypoint)
}

fn in_text(
    context: &Context,
    script: Option<&Path>,
    text: &str,
    mut is_certain: bool,
) -> Vec<StartupWrite> {
    let mut shell = Shell::new(context);
    // The runtimes give it the caller's.
    shell.set("HOME", UNKNOWN.into());
    // A container starts in the caller's folder.
    shell.folder = PathBuf::from(UNKNOWN);
    let statements = parse::statements(text).unwrap_or_default();
    let mut writes = Vec::new();
    for (number, statement) in statements.iter().enumerate() {
        for assignment in statement.assignments() {
            let value = shell.expand(&assignment.value);
            shell.assign(&assignment.name, value);
        }
        let next_start = statements
            .get(number + 1)
            .map_or(text.len(), |next| next.span().start);
        let before = text[..statement.span().start].trim_end();
        let after = text[statement.span().end..next_start]
            .lines()
            .next()
            .unwrap_or_default();
        let is_guarded = statement.is_nested
            || before.ends_with("||")
            || before.ends_with("&&") && follows_a_test(before);
        let may_fail = after.contains("||") || after.contains("/dev/null");

        let words: Vec<String> = statement
            .words
            .iter()
            .map(|word| known_value(&shell, word))
            .collect();
        let mut targets = operands_written(context, &words);
        targets.extend(redirections(&shell, statement, text, after));
        for target in targets {
            let target = shell.folder.join(target);
            if target.to_string_lossy().contains(UNKNOWN) {
                continue;
            }
            let place = Place::of(context, &target);
            if place != Place::Host {
                writes.push(StartupWrite {
                    script: script.map(Path::to_owned),
                    target: clean_path(&target),
                    is_certain: is_certain && place == Place::Image && !is_guarded && !may_fail,
                });
            }
        }
        match words.first().map(String::as_str) {
            Some("cd") => shell
                .folder
                .push(words.get(1).map_or(UNKNOWN, String::as_str)),
            // As in `[ "$(id -u)" = 0 ] || exec "$@"`.
            Some("exec" | "exit" | "return") => is_certain = false,
            _ => {}
        }
    }
    writes
}

/// A value that rests on a variable which the caller may set is not known.
fn known_value(shell: &Shell, word: &Word) -> String {
    let value = shell.expand(word);
    if value.is_guess || value.text.starts_with('~') {
        UNKNOWN.into()
    } else {
        value.text
    }
}

fn follows_a_test(before: &str) -> bool {
    let line = before.lines().last().unwrap_or_default();
    line.contains(']') || line.contains("test ")
}

/// Without those that are already as the command would leave them.
fn operands_written(context: &Context, words: &[String]) -> Vec<String> {
    let Some((command, arguments)) = words.split_first() else {
        return Vec::new();
    };
    let command = base_name(command).to_owned();
    let has_flag = |letter| {
        arguments
            .iter()
            .any(|word| word.starts_with('-') && word.contains(letter))
    };
    // The number in `2>file` is read as a word.
    let mut operands: Vec<String> = arguments.to_vec();
    operands.retain(|word| !word.starts_with('-') && word.parse::<u32>().is_err());
    let commands = &TABLE.commands;
    match command.as_str() {
        "mkdir" if has_flag('p') => operands.retain(|path| !context.rootfs.is_directory(path)),
        "rm" if has_flag('f') => operands.retain(|path| context.rootfs.exists(path)),
        "ldconfig" if has_flag('p') => return Vec::new(),
        "sed" if has_flag('i') => return Vec::from_iter(operands.pop()),
        _ => {}
    }
    if let Some(file) = commands.fixed_file.get(&command) {
        vec![file.clone()]
    } else if commands.last_operand.contains(&command) {
        // With one operand, the target is the current folder.
        Vec::from_iter(operands.pop().filter(|_| !operands.is_empty()))
    } else if commands.every_operand.contains(&command) {
        operands
    } else {
        Vec::new()
    }
}

/// The targets of `>` and `>>`. They stand between the statement's words, or in the text `after` it.
fn redirections(shell: &Shell, statement: &Statement, text: &str, after: &str) -> Vec<String> {
    static TARGET: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r">\s*([^\s;&|)<>]+)").expect("valid"));
    let between = statement
        .spans
        .windows(2)
        .map(|pair| &text[pair[0].end..pair[1].start]);
    let before_any_comment = after.split(" #").next().unwrap_or_default();
    let mut targets = Vec::new();
    for gap in between.chain([before_any_comment]) {
        for found in TARGET.captures_iter(gap) {
            let parsed = parse::statements(&found[1]).unwrap_or_default();
            let word = parsed.first().and_then(|statement| statement.words.first());
            targets.extend(word.map(|word| known_value(shell, word)));
        }
    }
    targets
}

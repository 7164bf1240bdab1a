//! Follows a shell script's statements: what they set, which of them run for certain, and the commands among them.

use std::path::Path;

use super::{Origin, Tracer};
use crate::analysis::startup::command_line::{self, launcher_length};
use crate::analysis::startup::invocation::{PathAddition, UNKNOWN};
use crate::analysis::startup::script::script_at;
use crate::formats::shell::parse;
use crate::formats::shell::statement::Statement;

/// How many files are followed from one command.
const MOST_FILES: usize = 256;
/// Spellings that the shell reader does not model, each with one that it does.
const IDIOMS: [(&str, &str); 4] = [
    ("~/", "$HOME/"),
    ("${BASH_SOURCE[0]}", "${BASH_SOURCE}"),
    ("${BASH_SOURCE%/*}", "$(dirname $BASH_SOURCE)"),
    ("${0%/*}", "$(dirname $0)"),
];
/// What stands for a script where the words are those of ENTRYPOINT, CMD or `--command`.
const THE_COMMAND: &str = "the command";

impl Tracer<'_> {
    pub fn follow_files_in(&mut self, origin: Origin, folder: &Path) {
        for name in self.context.rootfs.names_in(folder) {
            self.follow_file(origin, &folder.join(&*name));
        }
    }

    /// Follows a file's statements in this shell.
    pub fn follow_file(&mut self, origin: Origin, path: &Path) {
        if self.followed.len() >= MOST_FILES || !self.context.rootfs.is_file(path) {
            return;
        }
        self.trace.files.insert(path.into());
        if !self.followed.insert(path.into()) {
            return;
        }
        let origin = Origin {
            script: Some(path),
            is_shebang: false,
            relies_on_workdir: true,
            ..origin
        };
        // A venv's script puts its own folder on PATH.
        if path.ends_with("bin/activate") {
            self.add_to_path(origin, path.parent().unwrap_or(path));
            return;
        }
        let Some(script) = script_at(self.context, path) else {
            self.shell.lose_track();
            return;
        };
        let outer_source = self.shell.variable("BASH_SOURCE").to_owned();
        self.shell
            .set("BASH_SOURCE", path.to_string_lossy().into_owned());
        if script.is_whole && parse::statements(&script.lines).is_ok() {
            self.follow_shell_text(origin, &script.lines);
        } else {
            self.shell.lose_track();
            for line in script.lines.lines() {
                self.follow_shell_text(origin.uncertain(), line);
            }
        }
        self.shell.set("BASH_SOURCE", outer_source);
    }

    pub fn follow_shell_text(&mut self, mut origin: Origin, text: &str) {
        let mut text = text.to_owned();
        for (idiom, plain) in IDIOMS {
            text = text.replace(idiom, plain);
        }
        let mut follows_a_test = false;
        let mut stops_at_a_failure = false;
        let statements = parse::statements(&text).unwrap_or_default();
        for (position, statement) in statements.iter().enumerate() {
            let before = statement.code_before(&text);
            let after = text[statement.span().end..]
                .lines()
                .next()
                .unwrap_or_default();
            let is_conditional = statement.is_nested
                || before.ends_with("||")
                || (before.ends_with("&&") && follows_a_test);
            // A function's definition, an array's elements or a subshell.
            if after.trim_start().starts_with('(')
                || before.ends_with('(')
                || statement.command() == "function"
            {
                self.shell.knows_every_command = false;
            }
            let may_fail = after.contains("||") || before.ends_with("=(");
            let command = statement.command();
            let is_last = command == "exec" || position + 1 == statements.len();

            let is_stopped_here =
                stops_at_a_failure && origin.is_in_a_runscript() && !after.contains(['&', '|']);
            let here = Origin {
                is_certain: origin.is_certain && !is_conditional && !may_fail,
                is_decisive: origin.is_decisive
                    && (is_last || is_stopped_here || origin.script.is_none()),
                ..origin
            };
            self.follow_statement(here, statement, &text, is_conditional);

            let is_test = matches!(
                &*command,
                "[" | "[[" | "test" | "command" | "which" | "type" | "hash"
            );
            follows_a_test = is_test || (is_conditional && before.ends_with("&&"));
            if let Some(is_on) = errexit_set_by(statement) {
                stops_at_a_failure = is_on;
            }
            if ends_the_script(statement) {
                origin = origin.uncertain();
            }
        }
    }

    fn follow_statement(
        &mut self,
        mut origin: Origin,
        statement: &Statement,
        text: &str,
        is_conditional: bool,
    ) {
        for assignment in statement.assignments() {
            let mut value = self.shell.expand(&assignment.value);
            value.is_guess |= is_conditional;
            if assignment.name == "PATH" {
                self.assign_path(origin, &value.text);
            } else {
                self.shell.assign(&assignment.name, value);
            }
        }
        if !statement.assignments().is_empty() {
            return;
        }
        let mut expanded: Vec<String> = Vec::new();
        for (word, span) in statement.words.iter().zip(&statement.spans) {
            let earlier: Vec<&str> = expanded.iter().map(String::as_str).take(8).collect();
            if matches!(text[span.clone()].trim_matches('"'), "$@" | "${@}" | "$*") {
                self.has_handed_over |= awaits_a_program(&earlier);
                expanded.extend(self.shell.parameters.iter().skip(1).cloned());
                continue;
            }
            let value = self.shell.expand(word);
            let is_program = matches!(earlier[..], [] | ["exec"]);
            if is_program && value.is_guess && !self.is_executable(&value.text) {
                origin = origin.uncertain();
            }
            // An empty variable without quotes is no word.
            if !value.text.is_empty() || !is_program {
                expanded.push(value.text);
            }
        }
        let words: Vec<&str> = expanded.iter().map(String::as_str).collect();
        match words[..] {
            ["cd" | "pushd", .., folder] => {
                self.shell.folder.push(folder);
                self.shell.has_changed_folder = true;
            }
            ["shift", ..] | ["set", "--", ..] => {
                self.shell.parameters.truncate(1);
                self.shell.parameters.push(UNKNOWN.into());
            }
            ["module", ..] => self.shell.lose_track(),
            ["eval", ..] => self.follow_eval(origin, statement),
            [first, ..] if command_line::is_inert(first) => {}
            _ => self.follow_command(origin, &words),
        }
    }

    /// `eval "$(pixi shell-hook)"` activates an environment.
    fn follow_eval(&mut self, origin: Origin, statement: &Statement) {
        self.shell.lose_track();
        for command in statement.words.iter().flat_map(|word| word.commands()) {
            self.follow_command(origin.uncertain(), &["sh", "-c", command]);
        }
    }

    pub(super) fn activate(&mut self, origin: Origin, prefix: &Path) {
        self.add_to_path(origin, &prefix.join("bin"));
        self.shell
            .set("CONDA_PREFIX", prefix.to_string_lossy().into_owned());
        let hooks = prefix.join("etc/conda/activate.d");
        for name in self.context.rootfs.names_in(&hooks) {
            if name.ends_with(".sh") {
                self.follow_file(origin.uncertain(), &hooks.join(&*name));
            }
        }
    }

    fn assign_path(&mut self, origin: Origin, value: &str) {
        self.shell.knows_every_command &= !value.contains(UNKNOWN);
        // From the back, since each new folder goes in front.
        for folder in value.split(':').rev() {
            self.add_to_path(origin, Path::new(folder));
        }
    }

    /// Puts a folder first on PATH, unless it is relative, empty, missing, or there already under any name.
    fn add_to_path(&mut self, origin: Origin, folder: &Path) {
        let rootfs = self.context.rootfs;
        if !folder.is_absolute() || rootfs.names_in(folder).next().is_none() {
            return;
        }
        let id = rootfs.find(folder);
        let old_path = self.shell.variable("PATH");
        if old_path.split(':').any(|known| rootfs.find(known) == id) {
            return;
        }
        let new_path = format!("{}:{old_path}", folder.display());
        self.shell.set("PATH", new_path);
        self.trace.path_additions.push(PathAddition {
            folder: folder.into(),
            script: origin.script.unwrap_or(Path::new(THE_COMMAND)).into(),
            is_from_profile: false,
        });
    }
}

/// Whether the next word after these would be started as a program.
fn awaits_a_program(words: &[&str]) -> bool {
    match words {
        [] => true,
        ["exec", rest @ ..] => awaits_a_program(rest),
        _ => launcher_length(words).is_some(),
    }
}

/// Whether `set -e` is on after a statement that changes it.
fn errexit_set_by(statement: &Statement) -> Option<bool> {
    let words = statement.literals()?;
    let [command, options, ..] = &words[..] else {
        return None;
    };
    let names_it = options.contains('e') || words.iter().any(|word| word == "errexit");
    (command == "set" && names_it).then(|| options.starts_with('-'))
}

/// `exit 1` is left out: a script that gets there has failed anyway.
fn ends_the_script(statement: &Statement) -> bool {
    let status = statement.words.get(1).and_then(|word| word.literal());
    match &*statement.command() {
        "exec" => {
            statement.words.len() > 1 && status.is_none_or(|word| word.parse::<u8>().is_err())
        }
        "exit" | "return" => status.is_none_or(|status| status == "0"),
        _ => false,
    }
}

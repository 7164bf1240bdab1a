//! Follows a command through launchers, interpreters and shell scripts to the programs that it starts.

use std::collections::HashSet;
use std::mem;
use std::path::{Path, PathBuf};

use super::activation::activated_prefix;
use super::command_line::{self, ShellInput, assignment, launcher_length};
use super::invocation::{AbsentProgram, AskedBy, Invocation, PathAddition, Trace, UNKNOWN};
use super::lookup;
use super::script::script_at;
use super::shell::Shell;
use crate::analysis::access::mode;
use crate::analysis::context::Context;
use crate::formats::shell::parse;
use crate::formats::shell::statement::Statement;

/// How many files are followed from one command.
const MOST_FILES: usize = 256;
/// How many commands are followed from one command, and how deep they may nest. A script may start itself.
const MOST_COMMANDS: usize = 20_000;
const MOST_DEPTH: usize = 48;
/// Spellings that the shell reader does not model, each with one that it does.
const IDIOMS: [(&str, &str); 4] = [
    ("~/", "$HOME/"),
    ("${BASH_SOURCE[0]}", "${BASH_SOURCE}"),
    ("${BASH_SOURCE%/*}", "$(dirname $BASH_SOURCE)"),
    ("${0%/*}", "$(dirname $0)"),
];
/// What stands for a script where the words are those of ENTRYPOINT, CMD or `--command`.
const THE_COMMAND: &str = "the command";

/// Where the words that are being followed stand.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// Nothing for the command's own words.
    pub script: Option<&'a Path>,
    pub is_shebang: bool,
    /// Whether a relative name among them means that WORKDIR is needed.
    pub relies_on_workdir: bool,
    /// Whether they run whenever the command does.
    pub is_certain: bool,
    /// Whether the command fails if their program is absent. A script goes on after all but its last statement.
    pub is_decisive: bool,
}

impl Origin<'_> {
    pub const COMMAND: Self = Self {
        script: None,
        is_shebang: false,
        relies_on_workdir: true,
        is_certain: true,
        is_decisive: true,
    };

    pub fn uncertain(self) -> Self {
        Self {
            is_certain: false,
            ..self
        }
    }
}

/// A shell that is being followed, and what has been found so far.
pub struct Tracer<'a> {
    context: &'a Context<'a>,
    pub shell: Shell<'a>,
    pub trace: Trace,
    /// Goes into each invocation.
    pub command: String,
    /// Whether a script has started its own arguments as a command, as an entrypoint does.
    pub has_handed_over: bool,
    followed: HashSet<PathBuf>,
    commands: usize,
    depth: usize,
}

impl<'a> Tracer<'a> {
    pub fn new(context: &'a Context<'a>, shell: Shell<'a>, command: &str) -> Self {
        Self {
            context,
            shell,
            trace: Trace::default(),
            command: command.into(),
            has_handed_over: false,
            followed: HashSet::new(),
            commands: 0,
            depth: 0,
        }
    }

    /// Follows one command whose words are already expanded.
    pub fn follow_command(&mut self, origin: Origin, words: &[&str]) {
        self.commands += 1;
        if self.commands > MOST_COMMANDS || self.depth >= MOST_DEPTH {
            return;
        }
        let settings: Vec<(&str, &str)> = words.iter().map_while(|word| assignment(word)).collect();
        let mut earlier_values = Vec::new();
        for &(name, value) in &settings {
            earlier_values.push((name, self.shell.variable(name).to_owned()));
            self.shell.set(name, value.into());
        }
        self.depth += 1;
        self.follow_program_and_arguments(origin, &words[settings.len()..]);
        self.depth -= 1;
        for (name, value) in earlier_values.into_iter().rev() {
            self.shell.set(name, value);
        }
    }

    fn follow_program_and_arguments(&mut self, origin: Origin, words: &[&str]) {
        let Some((&name, arguments)) = words.split_first() else {
            return;
        };
        let activated = activated_prefix(self.context, &self.shell, words);
        if let Some(prefix) = &activated {
            self.activate(origin, prefix);
        }
        if matches!(name, "source" | ".") {
            if activated.is_none() {
                self.source(origin, arguments.first().copied().unwrap_or_default());
            }
            return;
        }
        if let Some(program) = self.shell.program_named(name) {
            // A name without a slash was found on PATH.
            if name.contains('/') {
                self.note_if_relative(origin, name);
            }
            self.start(origin, &program, arguments);
        } else if activated.is_none() {
            self.note_absent(origin, name);
        }

        if command_line::is_shell(name) {
            self.follow_shell(origin, arguments);
        } else if let Some(launched) = self.launched_by(words) {
            self.follow_command(origin, &launched);
        } else {
            self.follow_arguments(origin, arguments);
        }
    }

    /// The command that a launcher starts, after the variables that it sets for it.
    fn launched_by<'w>(&self, words: &[&'w str]) -> Option<Vec<&'w str>> {
        let mut settings = Vec::new();
        let mut has_options = false;
        let rest = &words[launcher_length(words)?..];
        for (position, &word) in rest.iter().enumerate() {
            let names_an_environment =
                position > 0 && matches!(rest[position - 1], "-n" | "--name" | "-e");
            if assignment(word).is_some() {
                settings.push(word);
            } else if word.starts_with('-') || names_an_environment {
                has_options |= !matches!(word, "--" | "-S");
            } else {
                // Other launchers take words of their own, such as a user or a number of ranks.
                let must_be_the_program =
                    !has_options && matches!(command_line::base_name(words[0]), "exec" | "env");
                if must_be_the_program || self.is_executable(word) {
                    return Some([&settings, &rest[position..]].concat());
                }
            }
        }
        None
    }

    fn is_executable(&self, word: &str) -> bool {
        let program = self.shell.program_named(word);
        let inode = program.and_then(|path| self.context.rootfs.get(path));
        inode.is_some_and(|inode| inode.meta.mode & mode::ANY_EXECUTE != 0)
    }

    /// Does what the kernel does with a file that is executed.
    fn start(&mut self, origin: Origin, program: &Path, arguments: &[&str]) {
        self.trace.files.insert(program.into());
        self.trace.invocations.push(Invocation {
            program: program.into(),
            arguments: arguments.iter().map(|word| word.to_string()).collect(),
            folder: self.shell.folder.clone(),
            library_path: self.shell.variable("LD_LIBRARY_PATH").into(),
            python_path: self.shell.variable("PYTHONPATH").into(),
            command: self.command.clone(),
            is_job: false,
            is_certain: origin.is_certain,
        });
        let Some(script) = script_at(self.context, program) else {
            return;
        };
        let Some(shebang) = &script.shebang else {
            self.run_script(origin, program, arguments);
            return;
        };
        let path = program.to_string_lossy();
        let mut words: Vec<&str> = shebang
            .split([' ', '\t'])
            .filter(|word| !word.is_empty())
            .collect();
        words.push(&path);
        words.extend(arguments);
        let origin = Origin {
            script: Some(program),
            is_shebang: true,
            is_decisive: true,
            relies_on_workdir: false,
            ..origin
        };
        self.follow_command(origin, &words);
    }

    fn note_absent(&mut self, origin: Origin, name: &str) {
        let is_on_path = !name.contains('/');
        let may_be_known_to_the_shell =
            command_line::is_builtin(name) || !self.shell.knows_every_command;
        // The number in `2>/dev/null` is read as a word.
        let is_a_name = !name.bytes().all(|byte| byte.is_ascii_digit()) && !name.contains(UNKNOWN);
        if !origin.is_certain
            || !origin.is_decisive
            || !is_a_name
            || (is_on_path && may_be_known_to_the_shell)
        {
            return;
        }
        let asked_by = match origin.script {
            None => AskedBy::Command,
            Some(script) if origin.is_shebang => AskedBy::Shebang(script.into()),
            Some(script) => AskedBy::Script(script.into()),
        };
        self.trace.absent.push(AbsentProgram {
            name: name.into(),
            asked_by,
            command: self.command.clone(),
        });
    }

    fn follow_shell(&mut self, origin: Origin, arguments: &[&str]) {
        match command_line::shell_input(arguments) {
            Some(ShellInput::Text(text, parameters)) => {
                let parameters = parameters.iter().map(|word| word.to_string()).collect();
                let earlier = mem::replace(&mut self.shell.parameters, parameters);
                // A login shell, or an interactive one, reads profiles first.
                let flags = arguments.iter().take_while(|word| word.starts_with('-'));
                if flags.into_iter().any(|flag| flag.contains(['l', 'i'])) {
                    self.shell.knows_every_command = false;
                }
                self.follow_shell_text(origin, text);
                self.shell.parameters = earlier;
            }
            Some(ShellInput::Script([name, arguments @ ..])) => {
                let script = self.shell.folder.join(name);
                if self.context.rootfs.is_file(&script) {
                    self.note_if_relative(origin, name);
                    self.run_script(origin, &script, arguments);
                }
                self.follow_arguments(origin, arguments);
            }
            _ => {}
        }
    }

    /// Follows the files among a program's arguments. Whether it runs them is not known.
    fn follow_arguments(&mut self, origin: Origin, arguments: &[&str]) {
        for (position, &word) in arguments.iter().enumerate() {
            if command_line::is_shell(word) && self.is_executable(word) {
                self.follow_command(origin.uncertain(), &arguments[position..]);
                return;
            }
            if let Some(file) =
                self.file_named(word, command_line::python_module(arguments, position))
            {
                self.note_if_relative(origin, word);
                self.run_script(origin.uncertain(), &file, &[]);
            }
        }
    }

    /// `python -m pkg.mod` and `gunicorn mod:app` import from the current folder, unless the module is installed.
    fn file_named(&self, word: &str, python_module: Option<&str>) -> Option<PathBuf> {
        let folder = &self.shell.folder;
        if let Some(file) = lookup::argument_file(self.context.rootfs, word, folder) {
            return Some(file);
        }
        lookup::local_python_module(self.context, python_module?, folder)
    }

    /// Keeps the first word that finds its file only because the container starts in WORKDIR.
    fn note_if_relative(&mut self, origin: Origin, word: &str) {
        if !origin.relies_on_workdir || self.shell.has_changed_folder {
            return;
        }
        let path = word.rsplit('=').next().unwrap_or(word);
        if !path.starts_with('/') && self.trace.relative_word.is_none() {
            self.trace.relative_word = Some(word.to_owned());
        }
    }

    /// Follows a script in a shell of its own.
    ///
    /// What it sets is kept, as what `run` has and `exec` lacks, unless it is a tool's wrapper: a script in a `bin`
    /// folder that does not start its arguments.
    fn run_script(&mut self, origin: Origin, script: &Path, arguments: &[&str]) {
        if script_at(self.context, script).is_none_or(|script| script.lines.is_empty()) {
            self.trace.files.insert(script.into());
            return;
        }
        let outer = self.shell.clone();
        let additions = self.trace.path_additions.len();
        let had_handed_over = mem::take(&mut self.has_handed_over);
        self.shell.parameters = vec![script.to_string_lossy().into_owned()];
        self.shell
            .parameters
            .extend(arguments.iter().map(|word| word.to_string()));

        self.follow_file(origin, script);

        let is_in_bin = script
            .parent()
            .is_some_and(|folder| folder.ends_with("bin"));
        if is_in_bin && !self.has_handed_over {
            self.shell = outer;
            self.trace.path_additions.truncate(additions);
        } else {
            self.shell.parameters = outer.parameters;
        }
        self.has_handed_over |= had_handed_over;
    }

    fn source(&mut self, origin: Origin, name: &str) {
        let file = self.shell.folder.join(name);
        if self.context.rootfs.is_file(&file) {
            self.note_if_relative(origin, name);
            self.follow_file(origin, &file);
        } else if let Some(on_path) = self.shell.program_named(name) {
            self.follow_file(origin, &on_path);
        } else {
            self.lose_track();
        }
    }

    /// Something has run that cannot be read, and it may have set anything.
    fn lose_track(&mut self) {
        self.shell.knows_every_command = false;
        let library_path = self.shell.variable("LD_LIBRARY_PATH");
        if !library_path.contains(UNKNOWN) {
            self.shell
                .set("LD_LIBRARY_PATH", format!("{library_path}:{UNKNOWN}"));
        }
    }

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
            self.lose_track();
            return;
        };
        let outer_source = self.shell.variable("BASH_SOURCE").to_owned();
        self.shell
            .set("BASH_SOURCE", path.to_string_lossy().into_owned());
        if script.is_whole && parse::statements(&script.lines).is_ok() {
            self.follow_shell_text(origin, &script.lines);
        } else {
            self.lose_track();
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
        let statements = parse::statements(&text).unwrap_or_default();
        for (position, statement) in statements.iter().enumerate() {
            let before = text[..statement.span().start].trim_end();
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
            let here = Origin {
                is_certain: origin.is_certain && !is_conditional && !may_fail,
                is_decisive: origin.is_decisive && (is_last || origin.script.is_none()),
                ..origin
            };
            self.follow_statement(here, statement, &text, is_conditional);

            let is_test = matches!(
                &*command,
                "[" | "[[" | "test" | "command" | "which" | "type" | "hash"
            );
            follows_a_test = is_test || (is_conditional && before.ends_with("&&"));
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
            ["module", ..] => self.lose_track(),
            ["eval", ..] => self.follow_eval(origin, statement),
            [first, ..] if command_line::is_inert(first) => {}
            _ => self.follow_command(origin, &words),
        }
    }

    /// `eval "$(pixi shell-hook)"` activates an environment.
    fn follow_eval(&mut self, origin: Origin, statement: &Statement) {
        self.lose_track();
        for command in statement.words.iter().flat_map(|word| word.commands()) {
            self.follow_command(origin.uncertain(), &["sh", "-c", command]);
        }
    }

    fn activate(&mut self, origin: Origin, prefix: &Path) {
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

//! Follows a command through launchers, interpreters and shell scripts to the programs that it starts.

mod scripts;

use std::collections::HashSet;
use std::mem;
use std::path::{Path, PathBuf};

use super::activation::activated_prefix;
use super::command_line::{self, ShellInput, assignment, launcher_length};
use super::invocation::{AbsentProgram, AskedBy, Invocation, Trace, UNKNOWN};
use super::lookup;
use super::script::script_at;
use super::shell::Shell;
use crate::analysis::access::mode;
use crate::analysis::context::Context;

/// How many commands are followed from one command, and how deep they may nest. A script may start itself.
const MOST_COMMANDS: usize = 20_000;
const MOST_DEPTH: usize = 48;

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

    /// Other scripts often try a tool and go on. A runscript's author means each of its commands.
    fn is_in_a_runscript(self) -> bool {
        self.script
            .is_some_and(|script| script.ends_with("runscript"))
    }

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
        let is_a_name = !name.is_empty() && !name.contains(UNKNOWN);

        let is_from_the_host = command_line::comes_with_a_gpu(name);
        if !origin.is_certain
            || !(origin.is_decisive || origin.is_in_a_runscript())
            || is_from_the_host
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
            is_fatal: origin.is_decisive,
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
            self.shell.lose_track();
        }
    }
}

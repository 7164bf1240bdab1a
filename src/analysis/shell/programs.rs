//! Programs: what the kernel does with one, and what shells and launchers start in turn.

use std::mem;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tracing::debug;

use super::command_line::{self, JOB, ShellInput};
use super::evaluator::{Evaluator, Purpose, Role};
use super::event::{AbsentCommand, Action, Call, ProgramStart};
use super::script::{Script, shell_text};
use super::state::{Outcome, ShellState, ShellText};
use super::value::{Fields, Value};
use crate::analysis::writes::commands::paths_written_by;
use crate::image::launcher::script_name::ScriptName;
use crate::image::rootfs::tree::{Inode, Rootfs};

impl Evaluator<'_> {
    /// Follows a command that is given as words, as ENTRYPOINT is.
    pub fn start_command(&mut self, fields: &Fields) {
        self.start(fields, Role::LAST, None);
    }

    /// Follows the interpreter that a script's `#!` line names, with these words.
    pub fn start_interpreter(&mut self, script: &Path, fields: &Fields) {
        let source = Rc::new(ShellText {
            name: ScriptName::File(script.into()),
            text: String::new(),
            is_computed: false,
        });
        self.reading(source, |shell| {
            shell.start(fields, Role::LAST, Some(script))
        });
    }

    /// Follows the line of a `--command` in a shell of its own.
    pub fn start_line(&mut self, line: &str) {
        self.in_shell("sh", None, Fields::none(), Role::LAST, |shell| {
            shell.run_text(ScriptName::Command, line, Role::LAST)
        });
    }

    /// Runs a command that is no function and no builtin.
    pub(super) fn run_external(&mut self, fields: &Fields, role: Role) -> Outcome {
        let call = Call {
            words: fields.clone(),
            state: self.state.clone(),
            is_tolerated: self.tolerates(role),
        };
        self.written.extend(paths_written_by(&call, self.rootfs));
        self.report(Action::Call(call));
        if self.purpose == Purpose::Build {
            return Outcome::Success;
        }
        if let Some(outcome) = self
            .run_environment_manager(fields)
            .or_else(|| self.run_path_tool(fields))
        {
            return outcome;
        }

        self.print(&Value::unknown());
        let name = fields
            .values
            .first()
            .and_then(Value::known)
            .unwrap_or_default();
        let may_be_a_function = self.state.has_other_functions
            && !name.contains('/')
            && self.find_program(name).is_none();
        if may_be_a_function {
            self.lose_track(format_args!("`{name}` may be a function"));
        }
        match self.purpose {
            Purpose::Programs => self.start(fields, role, None),
            _ => Outcome::Unknown,
        }
    }

    /// Runs one of the programs by which scripts work out a path. `None` for any other command.
    fn run_path_tool(&mut self, fields: &Fields) -> Option<Outcome> {
        let texts = fields.texts();
        let name = (*texts.first()?)?;
        let operand = fields.values.last().filter(|_| fields.is_count_known)?;
        let options: Vec<&str> = texts
            .get(1..texts.len() - 1)?
            .iter()
            .copied()
            .collect::<Option<_>>()?;
        let real_path = |path: &str| {
            Some(
                self.rootfs
                    .canonical(self.path_in_image(path)?)?
                    .display()
                    .to_string(),
            )
        };

        let printed = match (command_line::base_name(name), &options[..]) {
            ("dirname", [] | ["--"]) => operand.map(|path| Some(split_path(path)?.0.into())),
            ("basename", [] | ["--"]) => operand.map(|path| Some(split_path(path)?.1.into())),
            ("realpath", [] | ["--"]) | ("readlink", ["-f" | "-e"] | ["-f" | "-e", "--"]) => {
                operand.map(real_path)
            }
            ("which", []) if self.find_program(name).is_some() => self
                .look_up(operand.known()?)
                .1
                .map(|line| Some(line.trim_end().into())),
            _ => return None,
        };
        self.print(&printed.followed_by(&"\n".into()));
        Some(Outcome::of(printed.known().map(|text| !text.is_empty())))
    }

    /// Starts the program that the first field names. `shebang_of` is the script whose `#!` line the fields come from.
    fn start(&mut self, fields: &Fields, role: Role, shebang_of: Option<&Path>) -> Outcome {
        self.step(|shell| {
            let Some(first) = fields.values.first() else {
                return Outcome::Unknown;
            };
            if let Some(name) = first.known() {
                return shell.start_named(name, fields, role, shebang_of);
            }
            // A name that the caller may change. Its default is followed if the image has it.
            let mut names = first.possible().filter(|name| !name.is_empty());
            if let Some(name) = names.find(|name| shell.find_program(name).is_some()) {
                shell.perhaps(|shell| shell.start_named(name, fields, role, shebang_of));
            }
            Outcome::Unknown
        })
    }

    fn start_named(
        &mut self,
        name: &str,
        fields: &Fields,
        role: Role,
        shebang_of: Option<&Path>,
    ) -> Outcome {
        if name == JOB {
            let state = self.state.of_child();
            self.at_hand_over.get_or_insert(state.clone()).join(state);
            return Outcome::Unknown;
        }

        let arguments = fields.skip(1);
        let mut outcome = Outcome::Unknown;
        match self.find_program(name) {
            Some(program) => {
                if name.contains('/') && shebang_of.is_none() {
                    self.note_if_relative(name);
                }
                // A shell's own wrapper, or a launcher's, is not what the job is about.
                let is_known = command_line::is_shell(name)
                    || command_line::launcher_length(&fields.texts()).is_some();
                if self.execute(name, &program, &arguments, role, is_known) {
                    return Outcome::Unknown;
                }
            }
            None => outcome = self.note_absent(name, role, shebang_of),
        }

        if command_line::is_shell(name) {
            self.start_shell(name, &arguments, role);
        } else if let Some(length) = command_line::launcher_length(&fields.texts()) {
            self.launch(fields, length, role, shebang_of);
        } else {
            self.follow_arguments(&arguments);
        }
        outcome
    }

    /// Does what the kernel does with a file. Returns whether it is a script, whose interpreter has been followed.
    fn execute(
        &mut self,
        name: &str,
        program: &Path,
        arguments: &Fields,
        role: Role,
        is_known: bool,
    ) -> bool {
        self.report(Action::Use(program.into()));
        self.report(Action::Start(ProgramStart {
            program: program.into(),
            arguments: arguments.clone(),
            folder: self.state.folder.likely().map(PathBuf::from),
            state: self.state.of_child(),
            is_tolerated: self.tolerates(role),
        }));
        let Some(script) = self.rootfs.get(program).and_then(Inode::fact::<Script>) else {
            return false;
        };

        // As `$0` shows it.
        let path = if name.contains('/') {
            name.into()
        } else {
            program.to_string_lossy()
        };
        let Some(shebang) = &script.shebang else {
            self.run_script("sh", &path, arguments, role);
            return true;
        };
        let mut fields = Fields::known(
            shebang
                .split([' ', '\t'])
                .filter(|word| !word.is_empty())
                .chain([&*path]),
        );
        if !is_known {
            fields.append(arguments.clone());
        }
        self.start(&fields, role, Some(program));
        !is_known
    }

    fn note_absent(&mut self, name: &str, role: Role, shebang_of: Option<&Path>) -> Outcome {
        let is_looked_up = !name.contains('/');
        let is_place_known = if is_looked_up {
            self.is_search_complete() && !command_line::is_builtin(name)
        } else {
            let path = self
                .path_of(name)
                .filter(|_| name.starts_with('/') || self.state.folder.known().is_some());
            path.is_some_and(|path| !self.written.iter().any(|written| path.starts_with(written)))
        };
        if !is_place_known || command_line::comes_with_a_gpu(name) || name.is_empty() {
            return Outcome::Unknown;
        }

        if !self.tolerates(role) {
            let absent = AbsentCommand {
                name: name.into(),
                shebang_of: shebang_of.map(Path::to_owned),
                is_fatal: self.is_fatal(role),
            };
            self.report(Action::Absent(absent));
        }
        if is_looked_up && !self.mounts.image.may_gain_files() {
            Outcome::Failure
        } else {
            Outcome::Unknown
        }
    }

    /// Follows the command that a launcher such as `env` or `conda run` starts, which is looked for from `length` on.
    fn launch(&mut self, fields: &Fields, length: usize, role: Role, shebang_of: Option<&Path>) {
        let outer = self.state.clone();
        let was_in_child = mem::replace(&mut self.is_in_child, true);
        self.activate_for_run(fields);

        let texts = fields.texts();
        let is_env = texts[0].is_some_and(|name| command_line::base_name(name) == "env");
        let mut has_options = false;
        for (position, text) in texts.iter().enumerate().skip(length) {
            let Some(word) = *text else {
                has_options = true;
                self.state.is_certain = false;
                continue;
            };
            let names_an_environment = matches!(texts[position - 1], Some("-n" | "--name" | "-e"));
            if let Some((name, value)) = command_line::assignment(word) {
                self.state.export(name, value);
            } else if word.starts_with('-') || names_an_environment {
                has_options |= !matches!(word, "--" | "-S");
            } else if (is_env && !has_options)
                || word == JOB
                || self
                    .find_program(word)
                    .is_some_and(|path| self.is_executable(&path))
            {
                // Other launchers take words of their own, such as a user or a number of ranks.
                let command = Fields {
                    values: fields.values[position..].to_vec(),
                    ..*fields
                };
                self.start(&command, role, shebang_of);
                break;
            }
        }
        self.is_in_child = was_in_child;
        self.state = outer;
    }

    fn start_shell(&mut self, name: &str, arguments: &Fields, role: Role) {
        let Some((input, flags)) = command_line::shell_input(&arguments.texts()) else {
            return;
        };
        let prepare = |shell: &mut Self| {
            shell.state.options.exits_on_failure = flags.contains('e');
            shell.state.options.refuses_unset = flags.contains('u');
            // It reads profiles from the caller's home.
            if flags.contains(['l', 'i']) {
                shell.source_perhaps(Path::new("/etc/profile"));
                shell.lose_track("a login shell reads the caller's profile");
            }
        };
        match input {
            ShellInput::Text(text, position) => {
                let script = self.source.name.clone();
                let own_name = arguments.values.get(position + 1).cloned();
                self.in_shell(name, None, arguments.skip(position + 2), role, |shell| {
                    shell.state.name = own_name.unwrap_or(name.into());
                    prepare(shell);
                    shell.run_text(script, text, Role::LAST)
                });
            }
            ShellInput::Script(script, position) => {
                self.run_script_with(name, script, &arguments.skip(position + 1), role, prepare)
            }
        }
    }

    fn run_script(&mut self, shell: &str, name: &str, arguments: &Fields, role: Role) {
        self.run_script_with(shell, name, arguments, role, |_| {});
    }

    /// Follows a script in a new shell, in which `prepare` runs first.
    fn run_script_with(
        &mut self,
        shell: &str,
        name: &str,
        arguments: &Fields,
        role: Role,
        prepare: impl FnOnce(&mut Self),
    ) {
        let Some(file) = self.path_of(name).filter(|file| self.rootfs.is_file(file)) else {
            return;
        };
        self.note_if_relative(name);
        self.report(Action::Use(file.clone()));
        let Some(text) = shell_text(self.rootfs, &file) else {
            debug!(
                "{} is not followed: it is no shell script, or is too long",
                file.display()
            );
            return;
        };
        self.in_shell(shell, Some(&file), arguments.clone(), role, |shell| {
            prepare(shell);
            shell.run_text(ScriptName::File(file.clone()), &text, Role::LAST)
        });
    }

    /// Follows a new shell of this name, which reads this file or else a text.
    fn in_shell(
        &mut self,
        name: &str,
        file: Option<&Path>,
        parameters: Fields,
        role: Role,
        run: impl FnOnce(&mut Self) -> Outcome,
    ) {
        let own_name = file.map_or(name.into(), |file| (&file.to_string_lossy()).into());
        let start = ShellState {
            name: own_name,
            parameters,
            ..self.state.of_child()
        };
        let is_the_job = self.is_fatal(role);
        // A script in a `bin` folder prepares its own tool, and the scripts that it starts are its helpers.
        let is_wrapper = file
            .and_then(Path::parent)
            .is_some_and(|folder| folder.ends_with("bin"));
        let earlier_end = self.at_end_of_script.clone();

        let end = self.in_child(start, role, |shell| {
            if command_line::base_name(name) == "bash"
                && let Some(hook) = shell.state.variable("BASH_ENV").value.likely()
            {
                shell.source_perhaps(Path::new(hook));
            }
            run(shell)
        });
        if is_wrapper {
            self.at_end_of_script = earlier_end;
        } else if is_the_job && end.is_reachable {
            self.at_end_of_script.get_or_insert(end.of_child());
        }
    }

    /// Follows the files among a program's arguments. Whether it runs them is not known.
    fn follow_arguments(&mut self, arguments: &Fields) {
        let texts: Vec<Option<&str>> = arguments.values.iter().map(Value::likely).collect();
        for (position, word) in texts
            .iter()
            .enumerate()
            .filter_map(|(position, text)| Some((position, (*text)?)))
        {
            if command_line::is_shell(word) && self.find_program(word).is_some() {
                let command = Fields {
                    values: arguments.values[position..].to_vec(),
                    ..*arguments
                };
                self.perhaps(|shell| shell.start(&command, Role::CONDITION, None));
                return;
            }
            let Some(folder) = self.state.folder.likely().map(PathBuf::from) else {
                continue;
            };
            let module = || command_line::python_module(&texts, position);
            let found = argument_file(self.rootfs, word, &folder)
                .or_else(|| self.local_python_module(module()?, &folder));
            if let Some(file) = found {
                self.note_if_relative(word);
                self.perhaps(|shell| {
                    shell.run_script(
                        "sh",
                        &file.to_string_lossy(),
                        &Fields::unknown(),
                        Role::CONDITION,
                    );
                    Outcome::Unknown
                });
            }
        }
    }

    /// The file of a module such as `pkg.mod` in this folder. `python -m` and `gunicorn mod:app` import from there.
    fn local_python_module(&self, module: &str, folder: &Path) -> Option<PathBuf> {
        let module = module.replace('.', "/");
        let mut files = [".py", "/__main__.py", "/__init__.py"]
            .map(|ending| folder.join(format!("{module}{ending}")))
            .into_iter();
        let file = files.find(|file| self.rootfs.is_file(file))?;
        let is_on_python_path = self
            .state
            .search_path("PYTHONPATH")
            .iter()
            .any(|known| Path::new(known) == folder);

        let package = module.split('/').next()?;
        let mut is_installed = false;
        self.rootfs.walk_all(|path, _| {
            is_installed |= path.ends_with(package)
                && path
                    .parent()
                    .is_some_and(|site| site.to_string_lossy().ends_with("-packages"));
        });
        (!is_on_python_path && !is_installed).then_some(file)
    }
}

/// The file that an argument names, as `FILE` or as `--flag=FILE`.
fn argument_file(rootfs: &Rootfs, word: &str, folder: &Path) -> Option<PathBuf> {
    let name = match word.split_once('=') {
        Some((flag, value)) if flag.starts_with("--") => value,
        _ => word,
    };
    Some(folder.join(name)).filter(|path| rootfs.is_file(path))
}

/// What `dirname` and `basename` print for a path. `None` for one that they would take for an option.
fn split_path(path: &str) -> Option<(&str, &str)> {
    let trimmed = path.trim_end_matches('/');
    Some(match trimmed.rsplit_once('/') {
        _ if path.is_empty() || path.starts_with('-') => return None,
        _ if trimmed.is_empty() => ("/", "/"),
        None => (".", trimmed),
        Some((folder, name)) if folder.trim_end_matches('/').is_empty() => ("/", name),
        Some((folder, name)) => (folder.trim_end_matches('/'), name),
    })
}

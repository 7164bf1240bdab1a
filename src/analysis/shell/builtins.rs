//! The commands that a shell runs itself.

use std::mem;
use std::path::Path;
use std::rc::Rc;

use super::command_line;
use super::evaluator::{Evaluator, JumpKind, Role};
use super::event::{Action, AssignmentForm};
use super::state::{Outcome, ShellVariable};
use super::value::{Fields, Value};
use crate::formats::entry::clean_path;
use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::statement::is_declaration;
use crate::image::launcher::script_name::ScriptName;

impl Evaluator<'_> {
    /// Runs a builtin. `None` where the command is not one.
    pub(super) fn run_builtin(&mut self, fields: &Fields, role: Role) -> Option<Outcome> {
        let name = fields.values.first()?.known()?;
        let arguments = fields.skip(1);
        Some(match name {
            ":" | "true" => Outcome::Success,
            "false" => Outcome::Failure,
            "test" | "[" if !arguments.is_count_known => Outcome::Unknown,
            "test" => self.test(&arguments.values),
            "[" => arguments
                .values
                .split_last()
                .map_or(Outcome::Unknown, |(_, inside)| self.test(inside)),
            "echo" | "printf" | "pwd" => self.print_builtin(name, &arguments),
            "cd" | "pushd" | "popd" => self.change_folder(name, &arguments),
            "set" => self.set(&arguments),
            "shift" => self.shift(&arguments),
            "unset" => self.unset(&arguments),
            "read" | "getopts" | "mapfile" | "readarray" | "let" => {
                self.forget_named(name, &arguments)
            }
            "." | "source" => self.source(&arguments, role),
            "eval" => self.eval(&arguments, role),
            "exec" => self.exec(&arguments),
            "command" | "builtin" | "type" | "hash" => self.command(name, &arguments, role),
            "exit" | "return" | "break" | "continue" => self.leave(name, &arguments),
            "alias" => {
                self.state.has_other_functions = true;
                Outcome::Unknown
            }
            // A declaration gets here only where its own name is computed.
            _ if is_declaration(name) || command_line::is_module_system(name) => {
                self.lose_track(format_args!("`{name}` may set any variable"));
                Outcome::Unknown
            }
            _ if command_line::is_builtin(name) => {
                self.print(&Value::unknown());
                Outcome::Unknown
            }
            _ => return None,
        })
    }

    fn print_builtin(&mut self, name: &str, arguments: &Fields) -> Outcome {
        // Shells differ on options and on backslashes.
        let plain = |value: &Value| {
            value.map(|text| {
                (!text.contains('\\') && !text.starts_with('-')).then(|| text.to_owned())
            })
        };
        let printed = match (name, &arguments.texts()[..]) {
            _ if !arguments.is_count_known => Value::unknown(),
            ("pwd", []) => self.state.working_folder().followed_by(&"\n".into()),
            ("pwd", [Some("-P")]) => self
                .state
                .working_folder()
                .map(|folder| Some(format!("{}\n", self.rootfs.canonical(folder)?.display()))),
            ("printf", [Some("-v"), Some(variable), ..]) => {
                self.assign_computed(variable, Value::unknown(), AssignmentForm::Other);
                "".into()
            }
            ("printf", [Some("%s"), _]) => arguments.values[1].clone(),
            ("printf", [Some("%s\\n"), _]) => arguments.values[1].followed_by(&"\n".into()),
            ("echo", _) => {
                let spaced = arguments
                    .values
                    .iter()
                    .map(plain)
                    .reduce(|line, next| line.followed_by(&" ".into()).followed_by(&next));
                spaced.unwrap_or("".into()).followed_by(&"\n".into())
            }
            _ => Value::unknown(),
        };
        self.print(&printed);
        if name == "printf" {
            Outcome::Unknown
        } else {
            Outcome::Success
        }
    }

    fn change_folder(&mut self, name: &str, arguments: &Fields) -> Outcome {
        let options = arguments
            .texts()
            .iter()
            .take_while(|text| matches!(text, Some("-P" | "-L" | "--")))
            .count();
        let is_physical = arguments.texts()[..options].contains(&Some("-P"));
        let has_search_path = self
            .state
            .variables
            .get("CDPATH")
            .is_some_and(|path| !path.is_unset());
        let target = match &arguments.values[options..] {
            [] if name == "cd" => self.state.variable("HOME").expansion(),
            [target] if name != "popd" && target.known() != Some("-") && !has_search_path => {
                target.clone()
            }
            _ => Value::unknown(),
        };
        if name != "cd" {
            self.print(&Value::unknown());
        }

        let outcome = Outcome::of_all(
            target
                .alternatives()
                .iter()
                .map(|name| self.test_file("-d", name.known().filter(|name| !name.is_empty())?)),
        );
        if outcome == Outcome::Failure {
            return outcome;
        }
        let folder = target.map(|name| {
            let path = self.path_of(name)?;
            let path = if is_physical {
                self.rootfs.canonical(path)?
            } else {
                clean_path(&path)
            };
            Some(path.display().to_string())
        });
        if let Some(name) = target
            .known()
            .filter(|name| !matches!(*name, "" | "." | ".."))
            && folder
                .known()
                .is_some_and(|folder| self.rootfs.is_directory(folder))
        {
            self.note_if_relative(name);
        }

        let is_relative = target.likely().is_some_and(|name| !name.starts_with('/'));
        let is_start_known = !is_relative || self.state.folder.known().is_some();
        self.state.export("OLDPWD", self.state.working_folder());
        self.state.folder = if is_start_known {
            folder
        } else {
            folder.or(&Value::unknown())
        };
        self.state.is_in_callers_folder &= is_relative;
        outcome
    }

    fn set(&mut self, arguments: &Fields) -> Outcome {
        let texts = arguments.texts();
        let mut position = 0;
        while let Some(Some(word)) = texts.get(position)
            && word.starts_with(['-', '+'])
        {
            position += 1;
            if *word == "--" {
                self.state.parameters = arguments.skip(position);
                return Outcome::Success;
            }
            let is_on = word.starts_with('-');
            for letter in word.chars().skip(1) {
                let long_name = if letter == 'o' {
                    texts.get(position).copied().flatten()
                } else {
                    None
                };
                position += usize::from(letter == 'o');
                let options = &mut self.state.options;
                match (letter, long_name) {
                    ('e', _) | (_, Some("errexit")) => options.exits_on_failure = is_on,
                    ('u', _) | (_, Some("nounset")) => options.refuses_unset = is_on,
                    ('a', _) | (_, Some("allexport")) => options.exports_all = is_on,
                    ('f', _) | (_, Some("noglob")) => options.has_no_patterns = is_on,
                    _ => {}
                }
            }
        }
        if position < texts.len() {
            self.state.parameters = arguments.skip(position);
        }
        Outcome::Success
    }

    fn shift(&mut self, arguments: &Fields) -> Outcome {
        let count = match arguments.texts()[..] {
            [] => Some(1),
            [Some(number)] => number.parse().ok(),
            _ => None,
        };
        let parameters = &self.state.parameters;
        let (rest, outcome) = match count {
            Some(count) if count <= parameters.certain_length() => {
                (parameters.skip(count), Outcome::Success)
            }
            Some(_) if parameters.is_count_known => return Outcome::Failure,
            _ => (Fields::unknown(), Outcome::Unknown),
        };
        self.state.parameters = rest;
        outcome
    }

    fn unset(&mut self, arguments: &Fields) -> Outcome {
        let Some(names) = arguments.all_known() else {
            self.lose_track("`unset` gets a name that is computed");
            return Outcome::Unknown;
        };
        for name in names.iter().filter(|name| !name.starts_with('-')) {
            if names.contains(&"-f") {
                Rc::make_mut(&mut self.state.functions).remove(*name);
            } else {
                self.state.put(name, ShellVariable::unset());
                self.report(Action::Unset(name.to_string()));
            }
        }
        let are_valid = names
            .iter()
            .all(|name| is_valid_name(name) || matches!(*name, "-f" | "-v"));
        if are_valid {
            Outcome::Success
        } else {
            Outcome::Unknown
        }
    }

    /// Makes unknown each variable that a command such as `read` names, or sets by itself.
    fn forget_named(&mut self, command: &str, arguments: &Fields) -> Outcome {
        let own = if command == "getopts" {
            "OPTARG"
        } else {
            "REPLY"
        };
        let texts = arguments.texts();
        let names = texts
            .iter()
            .flatten()
            .flat_map(|text| text.split(|next: char| !next.is_alphanumeric() && next != '_'));
        for name in names.chain([own]) {
            self.assign_computed(name, Value::unknown(), AssignmentForm::Other);
        }
        Outcome::Unknown
    }

    fn source(&mut self, arguments: &Fields, role: Role) -> Outcome {
        let name = arguments
            .values
            .first()
            .cloned()
            .unwrap_or_else(Value::unknown);
        if let Some(name) = name.known() {
            return self.source_file(name, &arguments.skip(1), role);
        }
        for possible in name.possible() {
            self.perhaps(|shell| shell.source_file(possible, &arguments.skip(1), role));
        }
        self.lose_track("it sources a file whose name is computed");
        Outcome::Unknown
    }

    /// Follows a file of the image in the current shell, which may or may not read it.
    pub fn source_perhaps(&mut self, path: &Path) {
        if self.rootfs.is_file(path) {
            let no_arguments = Fields::none();
            let source = |shell: &mut Self| {
                shell.source_file(&path.to_string_lossy(), &no_arguments, Role::CONDITION)
            };
            self.catching(&[JumpKind::Exit], |shell| shell.perhaps(source));
        }
    }

    pub(super) fn source_file(&mut self, name: &str, arguments: &Fields, role: Role) -> Outcome {
        let in_folder = self.path_of(name).filter(|path| self.rootfs.is_file(path));
        let file = self.find_program(name).or(in_folder.clone());
        if file.is_some() && file == in_folder {
            self.note_if_relative(name);
        }
        if let Some(file) = &file {
            self.report(Action::Use(file.clone()));
        }
        if self.source_activation(file.as_deref().unwrap_or(Path::new(name)), arguments) {
            return Outcome::Success;
        }

        let text = file
            .as_ref()
            .and_then(|file| super::script::shell_text(self.rootfs, file));
        let (Some(file), Some(text)) = (file, text) else {
            self.lose_track(format_args!(
                "it sources {name}, which is not a shell script of the image or is too long"
            ));
            return Outcome::Unknown;
        };
        // dash ignores the arguments.
        let outer = (!arguments.values.is_empty())
            .then(|| mem::replace(&mut self.state.parameters, Fields::unknown()));
        let outcome = self.catching(&[JumpKind::Return], |shell| {
            shell.run_text(ScriptName::File(file), &text, role)
        });
        if let Some(parameters) = outer {
            self.state.parameters = parameters;
        }
        outcome
    }

    fn eval(&mut self, arguments: &Fields, role: Role) -> Outcome {
        if let Some(words) = arguments.all_known() {
            return self.run_computed(&words.join(" "), role);
        }
        if !self.eval_activation() {
            self.lose_track("it gives `eval` a text that is computed");
        }
        Outcome::Unknown
    }

    fn exec(&mut self, arguments: &Fields) -> Outcome {
        let command = match arguments.texts()[..] {
            [] => return Outcome::Success,
            [Some("-a"), ..] => arguments.skip(2),
            [Some("--" | "-l" | "-c"), ..] => arguments.skip(1),
            _ => arguments.clone(),
        };
        let replace = |shell: &mut Self| {
            shell.run_external(&command, Role::LAST);
            shell.jump(JumpKind::Exit, Outcome::Unknown)
        };
        // `exec "$@"` with no arguments does nothing.
        if command.certain_length() == 0 {
            self.perhaps(replace)
        } else {
            replace(self)
        }
    }

    /// Runs `command`, or one of the builtins that ask whether a command exists.
    fn command(&mut self, builtin: &str, arguments: &Fields, role: Role) -> Outcome {
        match (builtin, &arguments.texts()[..]) {
            ("command", [Some("-v"), Some(name)]) | ("type" | "hash", [Some(name)])
                if !name.starts_with('-') =>
            {
                let is_own = self.state.functions.contains_key(*name)
                    || command_line::is_builtin(name)
                    || *name == command_line::JOB;
                let (outcome, path) = if is_own {
                    (Outcome::Success, Value::unknown())
                } else {
                    self.look_up(name)
                };
                self.print(&if builtin == "command" {
                    path
                } else {
                    Value::unknown()
                });
                outcome
            }
            ("command" | "builtin", [Some(name), ..]) if !name.starts_with('-') => {
                self.run_builtin_or_program(arguments, role)
            }
            _ => {
                self.print(&Value::unknown());
                Outcome::Unknown
            }
        }
    }

    /// Whether a program is on PATH, and the line that `which` prints for it.
    pub(super) fn look_up(&self, name: &str) -> (Outcome, Value) {
        let is_path_known = self.state.variable("PATH").expansion().known().is_some();
        let may_appear = command_line::comes_with_a_gpu(name)
            || self.mounts.image.may_gain_files()
            || name.contains('/');
        match self
            .find_program(name)
            .filter(|path| self.is_executable(path))
        {
            Some(path) if is_path_known && path.is_absolute() => {
                (Outcome::Success, (&format!("{}\n", path.display())).into())
            }
            Some(path) => (
                Outcome::Unknown,
                Value::from(&format!("{}\n", path.display())).or(&Value::unknown()),
            ),
            None if self.is_search_complete() && !may_appear => (Outcome::Failure, "".into()),
            None => (Outcome::Unknown, Value::unknown()),
        }
    }

    fn leave(&mut self, name: &str, arguments: &Fields) -> Outcome {
        let outcome = match arguments.texts()[..] {
            [] => self.state.last_outcome,
            [Some(status)] => Outcome::of(status.parse::<u8>().ok().map(|status| status == 0)),
            _ => Outcome::Unknown,
        };
        match name {
            "exit" if outcome == Outcome::Failure => self.fail("it calls `exit` with an error"),
            "exit" => self.jump(JumpKind::Exit, outcome),
            "return" => self.jump(JumpKind::Return, outcome),
            // It leaves several loops, which is not followed.
            _ if !matches!(arguments.texts()[..], [] | [Some("1")]) => {
                self.lose_track(format_args!("`{name}` leaves several loops"));
                self.perhaps(|shell| shell.jump(JumpKind::Exit, Outcome::Unknown))
            }
            "break" => self.jump(JumpKind::Break, Outcome::Success),
            _ => self.jump(JumpKind::Continue, Outcome::Success),
        }
    }
}

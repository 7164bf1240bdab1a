//! Does what the commands of `%post` would do. The shell's evaluator expands them, and this carries them out.

use std::mem;
use std::path::{Path, PathBuf};

use super::pip::PipCall;
use super::post_script::PostCommand;
use super::step::Step;
use crate::additions::packages::PendingPackages;
use crate::additions::transaction::Transaction;
use crate::analysis::mounts::Mounts;
use crate::analysis::shell::command_line::base_name;
use crate::analysis::shell::evaluator::{Evaluator, Purpose};
use crate::analysis::shell::event::{Action, Call};
use crate::analysis::shell::state::{Outcome, ShellState, ShellVariable};
use crate::analysis::shell::value::Value;
use crate::analysis::startup::environment::Environment;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::formats::entry::clean_path;
use crate::formats::pip::arguments::Argument;

const ROOTS_HOME: &str = "/root";
/// A build passes these on from the machine that it runs on, or sets them itself.
const BUILDERS_VARIABLES: [&str; 16] = [
    "LANG",
    "LD_LIBRARY_PATH",
    "LOGNAME",
    "OLDPWD",
    "PS1",
    "SHELL",
    "TERM",
    "USER",
    "all_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "ALL_PROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
];

/// A `%post` while it is followed.
pub struct Post<'a, 'b, 'p> {
    pub transaction: &'a mut Transaction<'b, 'p>,
    pub packages: &'a mut PendingPackages,
    /// Where the image's requirements files and wheels are copied to.
    pub copies: &'a Path,
    /// What has been written to `$APPTAINER_ENVIRONMENT`.
    pub environment_lines: Vec<String>,
    state: ShellState,
    /// The shell knows `source` and `pipefail`.
    is_like_bash: bool,
}

/// A command once the evaluator has expanded it.
struct Evaluated {
    step: Step,
    /// The shell after it.
    state: ShellState,
    /// The program that it starts, if it is no builtin.
    call: Option<Call>,
}

impl<'a, 'b, 'p> Post<'a, 'b, 'p> {
    /// Starts this shell in the image, with the image's own variables.
    pub fn start(
        transaction: &'a mut Transaction<'b, 'p>,
        packages: &'a mut PendingPackages,
        copies: &'a Path,
        shell: &str,
    ) -> Result<Self> {
        let Some(real_shell) = transaction.image.rootfs.canonical(shell) else {
            bail!("the image has no {shell} to run %post with")
        };
        let mut state = Environment::of(&transaction.context()).state.of_child();
        state.folder = "/".into();
        state.is_in_callers_folder = false;
        state.export("HOME", ROOTS_HOME);
        for name in BUILDERS_VARIABLES {
            if state.variable(name).is_unset() {
                state.put(name, ShellVariable::unknown());
            }
        }
        packages.copies_of_the_image = Some(copies.to_owned());
        let is_like_bash = real_shell.ends_with("bash") || real_shell.ends_with("busybox");
        Ok(Self {
            transaction,
            packages,
            copies,
            environment_lines: Vec::new(),
            state,
            is_like_bash,
        })
    }

    /// Carries out one command. `label` is its line, for a message.
    pub fn follow(&mut self, command: &PostCommand, label: &str) -> Result<()> {
        // Installs wait for one another, but not past a command that may be about their files.
        if self.packages.is_waiting() && may_depend_on_files(command) {
            self.packages.install(self.transaction)?;
        }
        let Evaluated { step, state, call } = self.evaluate(command).with_context(|| label)?;
        self.state = state;
        match (step, call) {
            (Step::PipInstall { program, arguments }, Some(call)) => {
                self.pip_install(&program, arguments, call.state, label)
            }
            (step, call) => self.take(step, call).with_context(|| label),
        }
    }

    fn evaluator(&self, state: ShellState) -> Evaluator<'_> {
        Evaluator::new(
            Mounts::anywhere(self.transaction.image),
            Purpose::Build,
            state,
        )
    }

    /// Expands one command and follows it in the shell. It takes the shell's variables, which the result gives back.
    fn evaluate(&mut self, command: &PostCommand) -> Result<Evaluated> {
        let fields = self
            .evaluator(self.state.clone())
            .expand_all(command.after_assignments());
        // While two states share the variables, an assignment copies them all.
        let state = ShellState {
            variables: mem::take(&mut self.state.variables),
            ..self.state.clone()
        };
        let mut shell = self.evaluator(state);
        let outcome = shell.run_words(&command.words);
        let mut call = None;
        for event in shell.events {
            match event.action {
                Action::Fail(why) => bail!("the build fails there: {why}"),
                Action::Call(own) => call = Some(own),
                Action::LoseTrack => {
                    return Err(Error::needs_running(
                        "what it does to the shell is not known",
                    ));
                }
                _ => {}
            }
        }

        let words = match fields.all_known() {
            Some(words) => Vec::from_iter(words.into_iter().map(String::from)),
            // These may pass on a value that is not known.
            None if matches!(fields.texts()[0], Some("echo" | "export"))
                && !command.appends_to_environment =>
            {
                vec!["true".into()]
            }
            None => {
                return Err(Error::needs_running(
                    "a word in it depends on the machine that builds, or on the shell",
                ));
            }
        };
        let Some(step) = Step::of(&words, command.appends_to_environment)? else {
            return Err(Error::needs_running("it has to be run"));
        };
        if outcome != Outcome::Success && words[0] != "umask" {
            let problem = if words[0] == "cd" {
                "that is not a folder in the image"
            } else {
                "it does not succeed"
            };
            bail!("{problem}");
        }
        Ok(Evaluated {
            step,
            state: shell.state,
            call,
        })
    }

    fn take(&mut self, step: Step, call: Option<Call>) -> Result<()> {
        if matches!(
            step,
            Step::InBash
                | Step::Activate {
                    needs_bash: true,
                    ..
                }
        ) && !self.is_like_bash
        {
            bail!(
                "the image's /bin/sh may not know this; write `%post -c /bin/bash`, or `.` for `source`"
            );
        }
        let folder = PathBuf::from(self.state.folder.known().unwrap_or("/"));
        match (step, call) {
            (Step::Activate { script, .. }, _) => {
                let prefix = clean_path(&folder.join(script).join("../.."));
                if !self
                    .transaction
                    .image
                    .rootfs
                    .is_file(prefix.join("pyvenv.cfg"))
                {
                    bail!("{} is not a venv in the image", prefix.display());
                }
            }
            (Step::AppendToEnvironment(line), _) => self.environment_lines.push(line),
            (Step::Files(command), Some(call)) => {
                let name = call
                    .words
                    .values
                    .first()
                    .and_then(Value::known)
                    .unwrap_or_default();
                let program = self.find_program(name, &call.state)?;
                command.apply(self.transaction.image, &program, &folder)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// The file that the shell would start for a command.
    fn find_program(&self, name: &str, state: &ShellState) -> Result<PathBuf> {
        match self.evaluator(state.clone()).find_program(name) {
            Some(program) => Ok(program),
            None => bail!("the image has no `{name}` on PATH"),
        }
    }

    fn pip_install(
        &mut self,
        program: &str,
        arguments: Vec<Argument>,
        state: ShellState,
        label: &str,
    ) -> Result<()> {
        self.packages.take_supplies(self.transaction)?;
        // A real pip leaves such a project in its folder, where a later `--add` can edit it.
        let is_editable = arguments
            .iter()
            .any(|argument| matches!(argument, Argument::Editable(_)));
        if is_editable
            && base_name(program).starts_with("pip")
            && self.find_program(program, &state).is_ok()
            && self.transaction.permission.runner().is_ok()
        {
            bail!("{label}: only the real pip installs a project as editable");
        }
        let pip = PipCall { program, state };
        let python = pip
            .python(&self.transaction.context())
            .with_context(|| label)?;
        let request = pip
            .request(self.transaction, self.copies, arguments, &python)
            .with_context(|| label)?;
        self.packages.ask(self.transaction, &python, request, label)
    }
}

/// Whether a command may look at files that a package brings. Those that pip reads itself are not such.
fn may_depend_on_files(command: &PostCommand) -> bool {
    let words: Vec<String> = command
        .after_assignments()
        .iter()
        .map(|word| word.text_with("*"))
        .collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["mkdir", "-p", ..] => false,
        [program, ..] => {
            matches!(*program, "mkdir" | "rm" | "chmod" | "ln" | "touch" | "cd")
                || program.contains('*')
        }
        [] => false,
    }
}

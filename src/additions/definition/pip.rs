//! A `pip install` in `%post`: which Python it is for, and what it asks for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::additions::python::pip_settings::{self};
use crate::additions::python::place::ImageFiles;
use crate::additions::python::reader::{Installer, RequestReader};
use crate::additions::python::request::PipRequest;
use crate::additions::transaction::Transaction;
use crate::analysis::context::Context;
use crate::analysis::index::is_interpreter_name;
use crate::analysis::mounts::Mounts;
use crate::analysis::python::in_use::behind_shim;
use crate::analysis::python::interpreters::Python;
use crate::analysis::shell::command_line::base_name;
use crate::analysis::shell::evaluator::{Evaluator, Purpose};
use crate::analysis::shell::script::Script;
use crate::analysis::shell::state::ShellState;
use crate::analysis::shell::value::Value;
use crate::common::error::{Error, Result, bail};
use crate::formats::pip::arguments::Argument;
use crate::formats::pip::configuration::settings_in_variables;
use crate::image::rootfs::tree::Rootfs;

/// One call of pip, of `python -m pip` or of `uv pip`.
pub struct PipCall<'a> {
    /// The command's first word.
    pub program: &'a str,
    /// The shell as the command sees it.
    pub state: ShellState,
}

impl PipCall<'_> {
    fn is_uv(&self) -> bool {
        base_name(self.program) == "uv"
    }

    /// The Python that gets the packages.
    pub fn python(&self, context: &Context) -> Result<Python> {
        if self.state.variable("PATH").value.known().is_none() {
            return Err(Error::needs_running(
                "PATH is computed, so it is not known which Python that is",
            ));
        }
        let shell = Evaluator::new(Mounts::of(context), Purpose::Build, self.state.clone());
        let name = base_name(self.program);
        let version = name.trim_start_matches(char::is_alphabetic);
        let python_name = format!("python{}", if version.is_empty() { "3" } else { version });
        let in_venv = self
            .state
            .variable("VIRTUAL_ENV")
            .value
            .known()
            .map(|venv| Path::new(venv).join("bin/python"));

        let command = match shell.find_program(self.program) {
            _ if self.is_uv() => in_venv.or_else(|| shell.find_program(&python_name)),
            Some(python) if name.starts_with("python") => Some(python),
            Some(pip) => interpreter_of(context.rootfs, &shell, &pip)
                .or(Some(pip.with_file_name(&python_name))),
            None if self.program.contains('/') || name.starts_with("python") => {
                bail!("the image has no {}", self.program)
            }
            // The image need not have pip.
            None => shell.find_program(&python_name),
        };
        let mut commands = command
            .into_iter()
            .flat_map(|command| behind_shim(context, command));
        match commands
            .next()
            .and_then(|command| Python::started_by(context, &command))
        {
            Some(python) => Ok(python),
            None => bail!(
                "the image has no {python_name} for `{}` to install for",
                self.program
            ),
        }
    }

    /// Reads the arguments and the settings that the image has. `copies` is where the image's files are copied to.
    pub fn request(
        &self,
        transaction: &Transaction,
        copies: &Path,
        typed: Vec<Argument>,
        python: &Python,
    ) -> Result<PipRequest> {
        let is_a_setting = |name: &str| name.starts_with("PIP_") || name.starts_with("UV_");
        if let Some((name, _)) = self.state.variables.iter().find(|(name, variable)| {
            is_a_setting(name) && !variable.is_unset() && variable.value.known().is_none()
        }) {
            return Err(Error::needs_running(format!(
                "the value of {name} is not known"
            )));
        }
        let variables: BTreeMap<String, String> = self
            .state
            .known_exports()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let current_folder = Path::new(Value::known(&self.state.folder).unwrap_or("/"));
        let files = ImageFiles {
            image: transaction.image,
            resources: transaction.resources,
            current_folder,
            copies,
        };

        let (installer, settings) = if self.is_uv() {
            (
                Installer::Uv,
                pip_settings::arguments_in_the_image(&settings_in_variables("UV_", &variables))?,
            )
        } else {
            (
                Installer::Pip,
                pip_settings::of_the_image(&files, &variables, &python.prefix)?,
            )
        };
        let mut reader = RequestReader::with_host_settings(transaction.network)?
            .in_image(files, installer, &variables);
        if !typed.contains(&Argument::Isolated) {
            reader.add_settings(settings)?;
        }
        reader.add_arguments(typed)?;
        reader.finish()
    }
}

/// The Python that a script's `#!` line names, itself or through `env`.
fn interpreter_of(rootfs: &Rootfs, shell: &Evaluator, script: &Path) -> Option<PathBuf> {
    let shebang = rootfs.get(script)?.fact::<Script>()?.shebang.as_ref()?;
    let word = shebang
        .split_whitespace()
        .find(|word| is_interpreter_name(base_name(word)))?;
    Some(shell.find_program(word).unwrap_or(word.into()))
}

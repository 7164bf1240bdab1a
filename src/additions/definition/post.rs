//! Does what the commands of `%post` would do.

use std::path::Path;

use super::file_commands;
use super::shell::{Expanded, Shell};
use super::step::{FileCommand, Step};
use crate::additions::packages::PendingPackages;
use crate::additions::python::pip_settings;
use crate::additions::python::place::ImageFiles;
use crate::additions::python::reader::{Installer, RequestReader};
use crate::additions::python::request::PipRequest;
use crate::additions::workbench::Workbench;
use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::formats::entry::clean_path;
use crate::formats::pip::arguments::Argument;
use crate::formats::pip::configuration::settings_in_variables;
use crate::formats::shell::plain::PlainCommand;

/// One command, with its place in the definition file.
pub struct PostCommand {
    pub command: PlainCommand,
    /// The line's number and text, for a message.
    pub label: String,
}

/// A `%post` while it is followed.
pub struct Post<'a, 'b> {
    pub bench: &'a mut Workbench<'b>,
    pub packages: &'a mut PendingPackages,
    pub shell: Shell,
    /// Where the image's requirements files and wheels are copied to.
    pub copies: &'a Path,
    /// What has been written to `$APPTAINER_ENVIRONMENT`.
    pub environment_lines: Vec<String>,
}

impl Post<'_, '_> {
    pub fn follow(&mut self, PostCommand { command, label }: &PostCommand) -> Result<()> {
        let (step, _) = self.read(command).with_context(|| label)?;
        // Installs wait for one another, but not past a command that may be about their files.
        if let Step::Files(file_command) = &step
            && !matches!(
                file_command,
                FileCommand::MakeFolders {
                    with_parents: true,
                    ..
                }
            )
        {
            self.packages.install(self.bench)?;
        }
        // Again, since a pattern may match what has just been installed.
        let (step, shell) = self.read(command).with_context(|| label)?;
        if let Step::PipInstall { program, arguments } = step {
            return self.pip_install(&program, arguments, &shell, label);
        }
        self.take(step, shell).with_context(|| label)
    }

    /// What the command does, and the shell as it sees it.
    fn read(&self, command: &PlainCommand) -> Result<(Step, Shell)> {
        let Expanded { words, shell } = self.shell.expand(command, &self.bench.image.rootfs)?;
        let Some(step) = Step::of(&words, command.appends_to.as_deref())? else {
            bail!("it would have to be run, which only `apptainer build` can do")
        };
        Ok((step, shell))
    }

    fn take(&mut self, step: Step, shell: Shell) -> Result<()> {
        let rootfs = &mut self.bench.image.rootfs;
        match step {
            Step::Nothing | Step::PipInstall { .. } => {}
            Step::Assignments => self.shell = shell,
            Step::Unset(names) => self.shell.variables.retain(|name, _| !names.contains(name)),
            Step::ChangeFolder(folder) => {
                let folder = clean_path(&shell.folder.join(folder));
                if !rootfs.is_directory(&folder) {
                    bail!("{} is not a folder in the image", folder.display());
                }
                self.shell.enter(folder);
            }
            Step::Activate(script) => self.activate(&clean_path(&shell.folder.join(script)))?,
            Step::AppendToEnvironment(line) => self.environment_lines.push(line),
            Step::Files(command) => file_commands::apply(&command, rootfs, &shell.folder)?,
        }
        Ok(())
    }

    fn activate(&mut self, script: &Path) -> Result<()> {
        let rootfs = &self.bench.image.rootfs;
        let bin = script.parent().unwrap_or(script);
        let prefix = bin.parent().unwrap_or(bin);
        if !rootfs.is_file(script) || !rootfs.is_file(prefix.join("pyvenv.cfg")) {
            bail!("{} is not a venv in the image", prefix.display());
        }
        let search_path = format!("{}:{}", bin.display(), self.shell.search_path());
        self.shell.variables.insert("PATH".into(), search_path);
        self.shell
            .variables
            .insert("VIRTUAL_ENV".into(), prefix.display().to_string());
        Ok(())
    }

    fn pip_install(
        &mut self,
        pip: &str,
        typed: Vec<Argument>,
        shell: &Shell,
        label: &str,
    ) -> Result<()> {
        self.packages.take_supplies(self.bench)?;
        let python = python_behind(&self.bench.context(), pip, shell).with_context(|| label)?;
        let request = self
            .read_request(pip, typed, shell, &python)
            .with_context(|| label)?;
        self.packages.ask(self.bench, &python, request, label)
    }

    fn read_request(
        &self,
        pip: &str,
        typed: Vec<Argument>,
        shell: &Shell,
        python: &Python,
    ) -> Result<PipRequest> {
        let files = ImageFiles {
            image: self.bench.image,
            resources: self.bench.resources,
            current_folder: &shell.folder,
            copies: self.copies,
        };
        let (installer, settings) = if pip.ends_with("uv") {
            (
                Installer::Uv,
                pip_settings::arguments_in_the_image(&settings_in_variables(
                    "UV_",
                    &shell.variables,
                ))?,
            )
        } else {
            (
                Installer::Pip,
                pip_settings::of_the_image(&files, &shell.variables, &python.prefix)?,
            )
        };
        let mut reader = RequestReader::with_host_settings(self.bench.network)?.in_image(
            files,
            installer,
            &shell.variables,
        );
        if !typed.contains(&Argument::Isolated) {
            reader.add_settings(settings)?;
        }
        reader.add_arguments(typed)?;
        reader.finish()
    }
}

fn python_behind(context: &Context, _: &str, _: &Shell) -> Result<Python> {
    Python::of_the_job(context)
        .cloned()
        .ok_or(Error::new("the image has no Python"))
}

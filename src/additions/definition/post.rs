//! Does what the commands of `%post` would do.

use std::path::{Path, PathBuf};

use super::file_commands;
use super::shell::{Expanded, Shell};
use super::step::{FileCommand, Step};
use crate::additions::packages::PendingPackages;
use crate::additions::python::place::{ImageFiles, Place};
use crate::additions::python::request::RequestReader;
use crate::additions::python::target::TargetPython;
use crate::additions::workbench::Workbench;
use crate::analysis::startup::lookup::program;
use crate::common::error::{Result, ResultExt, bail};
use crate::formats::entry::clean_path;
use crate::formats::pip::arguments::{self, Argument};
use crate::formats::shell::plain::PlainCommand;
use crate::image::rootfs::tree::Rootfs;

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
        let image = &*self.bench.image;
        let place = Place::Image(ImageFiles {
            image,
            resources: self.bench.resources,
            current_folder: &shell.folder,
            copies: self.copies,
        });
        let mut reader = RequestReader::new(place, &shell.variables);
        arguments_in_variables(shell)
            .and_then(|settings| reader.add_arguments([settings, typed].concat()))
            .with_context(|| label)?;
        let request = reader.finish();
        let python = python_behind(pip, shell, &image.rootfs)
            .and_then(|path| TargetPython::started_by(&self.bench.context(), &path))
            .with_context(|| label)?;
        self.packages.ask(self.bench, python, request, label)
    }
}

/// Only what `%post` itself sets counts. The image's own `PIP_INDEX_URL` is often one that only the vendor reaches.
fn arguments_in_variables(shell: &Shell) -> Result<Vec<Argument>> {
    let mut all = Vec::new();
    for (name, value) in &shell.variables {
        if shell.exported.contains(name) {
            all.extend(arguments::of_variable(name, value).with_context(|| name)?);
        }
    }
    Ok(all)
}

/// The Python that a `pip`, `python` or `uv` command installs for. The image need not have pip itself.
fn python_behind(command: &str, shell: &Shell, rootfs: &Rootfs) -> Result<PathBuf> {
    let find = |name: &str| program(rootfs, name, shell.search_path(), &shell.folder);
    let name = command.rsplit('/').next().unwrap_or(command);
    let version = name.trim_start_matches(char::is_alphabetic);
    let python_name = format!("python{}", if version.is_empty() { "3" } else { version });
    let found = find(command);
    if found.is_none() && (command.contains('/') || name.starts_with("python")) {
        bail!("the image has no {command}");
    }
    let own_python = match found {
        Some(python) if name.starts_with("python") => Some(python),
        Some(pip) if name.starts_with("pip") => Some(pip.with_file_name(&python_name)),
        _ => None,
    };
    let python = own_python.filter(|python| rootfs.is_file(python));
    match python.or_else(|| find(&python_name)) {
        Some(python) => Ok(python),
        None => bail!("the image has no {python_name} on PATH to install for"),
    }
}

//! The environments that venvs, conda, mamba, micromamba, pixi and uv activate.
//!
//! Their own scripts ask the tool what to set, so they cannot be followed. What they do is known instead.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::command_line::{self, base_name, option_value};
use super::evaluator::{Evaluator, Role};
use super::event::{Action, AssignmentForm};
use super::state::{Outcome, ShellVariable};
use super::value::{Fields, Value};
use crate::formats::entry::clean_path;

/// How deep below the root a conda installation is looked for, as in `/home/user/.local/share/mamba/envs`.
const MOST_PREFIX_DEPTH: usize = 7;

impl Evaluator<'_> {
    /// Runs `conda activate` and its like. `None` for any other command.
    pub(super) fn run_environment_manager(&mut self, fields: &Fields) -> Option<Outcome> {
        let texts = fields.texts();
        let [Some(manager), Some(verb), ..] = texts[..] else {
            return None;
        };
        if !command_line::is_environment_manager(manager)
            || !matches!(verb, "activate" | "deactivate")
        {
            return None;
        }
        let mut names = fields.values[2..]
            .iter()
            .filter(|value| !value.likely().is_some_and(|word| word.starts_with('-')));
        let name = names.next_back().cloned().unwrap_or("base".into());
        match name.likely().and_then(|name| self.conda_prefix(name)) {
            Some(prefix) if verb == "activate" && name.known().is_some() => self.activate(&prefix),
            Some(prefix) if verb == "activate" => {
                self.perhaps(|shell| {
                    shell.activate(&prefix);
                    Outcome::Unknown
                });
                self.lose_track(format_args!(
                    "`{manager} activate` gets a name that is computed"
                ));
            }
            _ => self.lose_track(format_args!(
                "`{manager} {verb}` is about an environment that is not known"
            )),
        }
        Some(Outcome::Success)
    }

    /// Does what sourcing this file does, if it activates an environment or defines `conda`. Returns whether it does.
    pub(super) fn source_activation(&mut self, file: &Path, arguments: &Fields) -> bool {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        if command_line::is_environment_manager(&name)
            && file
                .parent()
                .is_some_and(|folder| folder.ends_with("profile.d"))
        {
            return self.rootfs.is_file(file);
        }
        if !file.ends_with("activate") {
            return false;
        }
        let prefix = match arguments.texts()[..] {
            [Some(name), ..] if !self.is_venv_script(file) => self.conda_prefix(name),
            // Without a name, the script activates the folder that it lies in.
            _ if file.ends_with("bin/activate") && self.rootfs.is_file(file) => {
                file.ancestors().nth(2).map(clean_path)
            }
            _ => None,
        };
        prefix.inspect(|prefix| self.activate(prefix)).is_some()
    }

    fn is_venv_script(&self, file: &Path) -> bool {
        file.ancestors()
            .nth(2)
            .is_some_and(|prefix| self.rootfs.is_file(prefix.join("pyvenv.cfg")))
    }

    /// Does what `eval` does with the output of the last command, if that is a tool's hook. Returns whether it is.
    pub(super) fn eval_activation(&mut self) -> bool {
        let last_call = self
            .events
            .iter()
            .rev()
            .find_map(|event| match &event.action {
                Action::Call(call)
                    if event.is_in_child
                        && Rc::ptr_eq(&call.state.variables, &self.state.variables) =>
                {
                    Some(call.words.clone())
                }
                _ => None,
            });
        let words = last_call.unwrap_or_else(Fields::unknown);
        let texts = words.texts();
        let [Some(manager), Some(verb), ref rest @ ..] = texts[..] else {
            return false;
        };
        let prefix = match (base_name(manager), verb, rest) {
            ("pixi", "shell-hook", _) => self.pixi_prefix(rest),
            // conda's hook also activates its base, unless it is told not to.
            ("conda", _, [Some("hook"), ..]) if verb.starts_with("shell.") => {
                let program = self
                    .find_program(manager)
                    .and_then(|program| self.rootfs.canonical(program));
                program.and_then(|program| Some(program.ancestors().nth(2)?.to_owned()))
            }
            ("mamba" | "micromamba", "shell", [Some("hook"), ..]) => return true,
            _ => None,
        };
        prefix.inspect(|prefix| self.activate(prefix)).is_some()
    }

    /// Activates the environment in which `conda run`, `pixi run` or `uv run` starts its program.
    pub(super) fn activate_for_run(&mut self, fields: &Fields) {
        let texts = fields.texts();
        let Some(manager) = texts[0].filter(|name| command_line::is_environment_manager(name))
        else {
            return;
        };
        let prefix = match base_name(manager) {
            "pixi" => self.pixi_prefix(&texts[1..]),
            "uv" => {
                let named = self.state.variable("UV_PROJECT_ENVIRONMENT").value;
                self.nearest(".", Path::new(named.likely().unwrap_or(".venv")))
            }
            _ => option_value(&texts, &["-n", "--name", "-p", "--prefix"])
                .and_then(|name| self.conda_prefix(name)),
        };
        if let Some(prefix) = prefix {
            let is_named =
                option_value(&texts, &["--project", "--directory", "--manifest-path"]).is_some();
            match base_name(manager) {
                "uv" if !is_named && self.is_below_a("pyproject.toml") => {
                    self.note_if_relative("pyproject.toml")
                }
                "pixi" if !is_named => self.note_if_relative(".pixi"),
                _ => {}
            }
            self.activate(&prefix);
        }
    }

    /// Whether the current folder, or one above it, has a file of this name.
    fn is_below_a(&self, name: &str) -> bool {
        self.path_of(".").is_some_and(|start| {
            start
                .ancestors()
                .any(|folder| self.rootfs.is_file(folder.join(name)))
        })
    }

    fn activate(&mut self, prefix: &Path) {
        let folder = prefix.to_string_lossy();
        let bin = Value::from(&format!("{folder}/bin:"));
        let path = bin.followed_by(&self.state.variable("PATH").expansion());
        self.assign_computed("PATH", path, AssignmentForm::Activation);
        if self.rootfs.is_file(prefix.join("pyvenv.cfg")) {
            self.assign_computed("VIRTUAL_ENV", (&folder).into(), AssignmentForm::Activation);
            self.state.put("PYTHONHOME", ShellVariable::unset());
            self.report(Action::Unset("PYTHONHOME".into()));
            return;
        }

        let is_named = prefix
            .parent()
            .is_some_and(|parent| parent.ends_with("envs"));
        let name = if is_named {
            prefix.file_name().unwrap_or_default().to_string_lossy()
        } else {
            "base".into()
        };
        self.assign_computed("CONDA_PREFIX", (&folder).into(), AssignmentForm::Activation);
        self.assign_computed(
            "CONDA_DEFAULT_ENV",
            (&name).into(),
            AssignmentForm::Activation,
        );
        let hooks = prefix.join("etc/conda/activate.d");
        for name in self
            .rootfs
            .names_in(&hooks)
            .filter(|name| name.ends_with(".sh"))
        {
            self.source_file(
                &hooks.join(&*name).to_string_lossy(),
                &Fields::none(),
                Role::CONDITION,
            );
        }
    }

    /// The prefix of the conda environment that a name or a path stands for.
    fn conda_prefix(&self, name: &str) -> Option<PathBuf> {
        if name.contains('/') {
            return self
                .path_of(name)
                .map(|path| clean_path(&path))
                .filter(|path| self.rootfs.is_directory(path));
        }
        let mamba_root = self.state.variable("MAMBA_ROOT_PREFIX").value;
        if let Some(root) = mamba_root
            .likely()
            .filter(|root| !root.is_empty() && name == "base")
        {
            return Some(root.into());
        }

        let ending = if name == "base" {
            PathBuf::from("condabin")
        } else {
            Path::new("envs").join(name)
        };
        let mut found = None;
        self.rootfs.walk(
            Path::new("/"),
            crate::image::rootfs::tree::ROOT,
            &mut |path, id| {
                let is_searched = found.is_none()
                    && self.rootfs[id].is_directory()
                    && !path.ends_with("pkgs")
                    && !path.ends_with("lib");
                if is_searched && path.ends_with(&ending) {
                    found = Some(path.to_owned());
                }
                is_searched && path.iter().count() <= MOST_PREFIX_DEPTH
            },
        );
        if name == "base" {
            found?.parent().map(Path::to_owned)
        } else {
            found
        }
    }

    fn pixi_prefix(&self, arguments: &[Option<&str>]) -> Option<PathBuf> {
        let name = option_value(arguments, &["-e", "--environment"]).unwrap_or("default");
        let manifest = option_value(arguments, &["--manifest-path"]).unwrap_or(".");
        self.nearest(manifest, &Path::new(".pixi/envs").join(name))
    }

    /// pixi and uv look for their project in a folder and then above it.
    fn nearest(&self, start: &str, environment: &Path) -> Option<PathBuf> {
        let start = clean_path(&self.path_of(start)?);
        start
            .ancestors()
            .map(|folder| folder.join(environment))
            .find(|prefix| self.rootfs.is_directory(prefix))
    }
}

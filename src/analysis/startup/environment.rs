//! The variables that a process gets once Env is repaired and the image's other scripts have been sourced.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::Path;

use super::apps::{App, MOST_APPS};
use super::env_scripts::{EnvScript, own_scripts};
use super::export::{Export, ExportLog};
use super::home::home_under_docker;
use crate::analysis::context::Context;
use crate::analysis::mounts::Mounts;
use crate::analysis::shell::evaluator::{Evaluator, Purpose};
use crate::analysis::shell::event::Action;
use crate::analysis::shell::state::{ShellState, ShellVariable};
use crate::analysis::shell::value::Value;
use crate::analysis::writes::commands::StartupWrite;
use crate::image::Image;
use crate::image::launcher::paths::{CONDA_HOOKS, DEFAULT_PATH, HOST_LIBRARIES};
use crate::image::launcher::script_name::ScriptName;

/// The variables as a process sees them. Rules that ask what a program will find read these, and not Env.
pub struct Environment {
    /// The runtime's shell after the last script. It has cleared the caller's variables before the first.
    pub state: ShellState,
    /// The likely value of each variable that is certainly exported.
    values: BTreeMap<String, String>,
    /// What scripts set after Env, by name. For an app, only what its own script sets.
    pub exports: BTreeMap<String, Vec<Export>>,
    /// For each variable that a script may leave unset, that script.
    pub unset_in: BTreeMap<String, ScriptName>,
    /// The scripts that may set more than could be followed.
    pub unfollowed: BTreeSet<ScriptName>,
    pub writes: Vec<StartupWrite>,
    /// What a process gets under `--app`.
    pub apps: Vec<(App, Environment)>,
}

impl Environment {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(|context| Self::with_mounts(Mounts::of(context)))
    }

    /// Works it out for a repair, which changes the image and so has no context.
    pub fn evaluate(image: &Image) -> Self {
        Self::with_mounts(Mounts::anywhere(image))
    }

    fn with_mounts(mounts: Mounts) -> Self {
        let scripts = own_scripts(mounts.image);
        let of = |app: Option<&String>| {
            Vec::from_iter(scripts.iter().filter(|script| script.app.as_ref() == app))
        };
        let mut environment = Self::after_scripts(
            mounts,
            with_conda_hooks(mounts, state_with_env(mounts.image)),
            &of(None),
        );
        for app in App::all(mounts.image).into_iter().take(MOST_APPS) {
            let start = state_of_app(&environment.state, &app);
            let of_app = Self::after_scripts(mounts, start, &of(Some(&app.name)));
            environment.apps.push((app, of_app));
        }
        environment
    }

    /// Sources the scripts in a shell that begins in this state.
    fn after_scripts(mounts: Mounts, start: ShellState, scripts: &[&EnvScript]) -> Self {
        let image = mounts.image;
        let mut shell = Evaluator::new(mounts, Purpose::Variables, start);
        let mut log = ExportLog::default();
        let mut unfollowed = BTreeSet::new();
        let mut writes = Vec::new();
        for script in scripts {
            let text = match (&script.name, &image.definition) {
                (ScriptName::Section(_), Some(definition)) => {
                    &definition.with_arguments_in(&script.text)
                }
                _ => &script.text,
            };
            shell.source_text(script.name.clone(), text);

            let events = mem::take(&mut shell.events);
            log.add(script, &events);
            writes.extend(
                events
                    .iter()
                    .flat_map(|event| StartupWrite::made_by(event, &image.rootfs)),
            );
            if events
                .iter()
                .any(|event| matches!(event.action, Action::LoseTrack) && !event.is_in_child)
            {
                unfollowed.insert(script.name.clone());
            }
        }

        let state = shell.state;
        let exports = log.exports(&state);
        let mut values = likely_values(&state);
        if !exports.contains_key("HOME") && !image.env.has("HOME") {
            values.remove("HOME");
        }
        Self {
            values,
            exports,
            unset_in: log.unset_in,
            unfollowed,
            writes,
            apps: Vec::new(),
            state,
        }
    }

    /// The shell in which the runtime starts a program. It also has the caller's variables, which may be any.
    pub fn state_at_start(&self) -> ShellState {
        let mut state = ShellState {
            has_other_variables: true,
            has_other_functions: false,
            ..self.state.of_child()
        };
        let libraries = state.variable("LD_LIBRARY_PATH").expansion();
        state.export(
            "LD_LIBRARY_PATH",
            libraries.followed_by(&(&format!(":{HOST_LIBRARIES}")).into()),
        );
        // The job is judged without any folders that the caller has on it.
        if self.state.variable("PYTHONPATH").is_unset() {
            state.put(
                "PYTHONPATH",
                ShellVariable {
                    may_be_unset: true,
                    ..ShellVariable::exported("".into())
                },
            );
        }
        state
    }

    /// The container's own environment, and then each app's.
    pub fn with_apps(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.apps.iter().map(|(_, environment)| environment))
    }

    /// A variable's value. `None` where a condition or a command decides it.
    pub fn certain_value(&self, name: &str) -> Option<&str> {
        let variable = self.state.variables.get(name)?;
        variable
            .value
            .known()
            .filter(|_| variable.is_exported && !variable.may_be_unset)
    }

    /// Whether a process gets the variable, even if its value is not known.
    pub fn certainly_has(&self, name: &str) -> bool {
        let is_the_images = self.values.contains_key(name) || self.exports.contains_key(name);
        is_the_images && !self.state.variable(name).may_be_unset
    }

    /// A variable's value, or the likely one where a script leaves it in doubt.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The absolute elements of a search path.
    pub fn folders(&self, name: &str) -> impl Iterator<Item = &Path> {
        self.get(name)
            .unwrap_or_default()
            .split(':')
            .filter(|element| element.starts_with('/'))
            .map(Path::new)
    }

    /// The libraries that variables name for loading, each as the variable's name and an absolute path.
    pub fn named_libraries(&self) -> Vec<(&str, &str)> {
        let mut named = Vec::new();
        for (name, value) in self.iter() {
            for path in libraries_in(name, value) {
                if path.starts_with('/') && !path.contains('$') {
                    named.push((name, path));
                }
            }
        }
        named
    }
}

/// The runtime's shell with Env as it is once repaired, and no script sourced yet.
fn state_with_env(image: &Image) -> ShellState {
    let mut state = ShellState::new(&image.working_directory());
    // The runtime's own scripts export it, whoever sets it.
    state.put(
        "LD_LIBRARY_PATH",
        ShellVariable {
            is_exported: true,
            ..ShellVariable::unset()
        },
    );
    state.export(
        "HOME",
        Value::from(&home_under_docker(image)).or(&Value::unknown()),
    );
    for (name, value) in image.env.variables() {
        state.export(name, value);
    }

    // The runtimes append the default folders that PATH lacks.
    let own = image.env.get("PATH").unwrap_or_default();
    let lacking = DEFAULT_PATH
        .split(':')
        .filter(|folder| !own.split(':').any(|known| known == *folder));
    let folders: Vec<&str> = Some(own)
        .filter(|own| !own.is_empty())
        .into_iter()
        .chain(lacking)
        .collect();
    state.export("PATH", &folders.join(":"));
    state
}

/// The state after the activation scripts of an added conda environment. They are its packages', so no rule edits them.
fn with_conda_hooks(mounts: Mounts, state: ShellState) -> ShellState {
    let mut shell = Evaluator::new(mounts, Purpose::Variables, state);
    if let Some(text) = mounts.image.rootfs.text(CONDA_HOOKS) {
        shell.source_text(ScriptName::File(CONDA_HOOKS.into()), &text);
    }
    shell.state
}

/// The state in which the runtime sources an app's own script.
fn state_of_app(container: &ShellState, app: &App) -> ShellState {
    let mut state = container.clone();
    let folder = app.folder();
    for (name, front) in [
        ("PATH", format!("{folder}/bin:{folder}:")),
        ("LD_LIBRARY_PATH", format!("{folder}/lib:")),
    ] {
        state.export(
            name,
            Value::from(&front).followed_by(&state.variable(name).expansion()),
        );
    }
    for (name, below) in [
        ("SCIF_APPROOT", ""),
        ("SCIF_APPBIN", "/bin"),
        ("SCIF_APPLIB", "/lib"),
    ] {
        state.export(name, &format!("{folder}{below}"));
    }
    state
}

/// The likely value of each variable that is certainly exported. A search path has every folder that it may have.
fn likely_values(state: &ShellState) -> BTreeMap<String, String> {
    let mut values = BTreeMap::new();
    for (name, variable) in state
        .variables
        .iter()
        .filter(|(name, variable)| variable.is_exported && &***name != "OLDPWD")
    {
        let value = match variable.value.known() {
            Some(value) if !variable.may_be_unset => Some(value.to_owned()),
            _ if name.ends_with("PATH") => {
                Some(variable.value.as_search_path().folders).filter(|folders| !folders.is_empty())
            }
            _ if variable.may_be_unset => None,
            _ => variable.value.likely().map(String::from),
        };
        values.extend(value.map(|value| (name.to_string(), value)));
    }
    values
}

/// The paths of libraries in a variable's value.
fn libraries_in<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    match name {
        // Its form is `name:path,name:path`.
        "PJRT_NAMES_AND_LIBRARY_PATHS" => value
            .split(',')
            .filter_map(|pair| pair.split_once(':'))
            .map(|(_, path)| path)
            .collect(),
        "LD_PRELOAD" | "LD_AUDIT" => value.split([':', ' ']).collect(),
        _ if is_one_library(value) => vec![value],
        _ => Vec::new(),
    }
}

fn is_one_library(value: &str) -> bool {
    let is_list = value.contains([':', ' ']);
    !is_list && (value.ends_with(".so") || value.contains(".so."))
}

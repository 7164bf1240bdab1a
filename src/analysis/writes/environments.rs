//! What uv, pixi and conda write as they start a program in an environment.

use std::path::{Path, PathBuf};

use super::tool_write::ToolWrite;
use crate::analysis::context::Context;
use crate::analysis::demand::Demand;
use crate::analysis::python::source::source_of;
use crate::analysis::shell::command_line::option_value;
use crate::analysis::startup::invocation::Invocation;
use crate::analysis::workload::Workflow;
use crate::common::version::Version;
use crate::image::rootfs::tree::Rootfs;

const READ_ONLY: &str = "Read-only file system";
/// The first conda whose `run` keeps its script in the temporary folder.
const CONDA_WITH_READ_ONLY_RUN: [u32; 2] = [4, 13];

/// The words and variables of one start of such a tool.
struct ToolStart<'a> {
    start: &'a Invocation,
    words: Vec<Option<&'a str>>,
}

impl<'a> ToolStart<'a> {
    /// `None` unless the tool is given one of these subcommands.
    fn of(start: &'a Invocation, verbs: &[&str]) -> Option<(Self, &'a str)> {
        let words = start.arguments.texts();
        let verb = words
            .iter()
            .flatten()
            .copied()
            .find(|word| verbs.contains(word))?;
        Some((Self { start, words }, verb))
    }

    fn has_flag(&self, flags: &[&str]) -> bool {
        self.words.iter().flatten().any(|word| flags.contains(word))
    }

    fn is_on(&self, variable: &str) -> bool {
        self.start
            .variable(variable)
            .likely()
            .is_some_and(|value| !["", "0", "false"].contains(&value))
    }

    /// The nearest folder with one of these files, from the one that an option or a variable names, or the current one.
    fn project(
        &self,
        rootfs: &Rootfs,
        options: &[&str],
        variable: &str,
        files: &[&str],
    ) -> Option<PathBuf> {
        let of_variable = self.start.variable(variable);
        let named = option_value(&self.words, options)
            .or(of_variable.likely())
            .unwrap_or(".");
        let start = rootfs.canonical(self.start.path_of(named)?)?;
        start
            .ancestors()
            .find(|folder| files.iter().any(|file| rootfs.is_file(folder.join(file))))
            .map(Path::to_owned)
    }
}

/// uv opens its cache at every start, and `run` first brings the project's environment up to date.
pub fn uv_run(context: &Context, start: &Invocation) -> Vec<ToolWrite> {
    let Some((uv, verb)) = ToolStart::of(start, &["run", "sync"]) else {
        return Vec::new();
    };
    uv_sync(context.rootfs, &uv, verb)
        .into_iter()
        .chain(uv_cache(context, &uv))
        .collect()
}

fn uv_cache(context: &Context, uv: &ToolStart) -> Option<ToolWrite> {
    if uv.is_on("UV_NO_CACHE") || uv.has_flag(&["--no-cache", "-n", "--cache-dir"]) {
        return None;
    }
    let has_no_home =
        context.workload.workflow == Some(Workflow::Nextflow) && !uv.is_on("XDG_CACHE_HOME");
    let named = uv.start.variable("UV_CACHE_DIR");
    let (action, folder) = match named.known() {
        Some(folder) => ("uv opens its cache at every start, in", folder),
        None if has_no_home => (
            "Nextflow mounts no home, and uv opens its cache at every start, below",
            "/home",
        ),
        None => return None,
    };
    Some(
        ToolWrite::new(action, folder, "Failed to initialize cache").unless_set("UV_NO_CACHE", "1"),
    )
}

fn uv_sync(rootfs: &Rootfs, uv: &ToolStart, verb: &str) -> Option<ToolWrite> {
    let skips = uv.is_on("UV_NO_SYNC")
        || uv.has_flag(&["--no-sync", "--no-project", "--isolated", "--script"]);
    if verb == "run" && skips {
        return None;
    }
    let project = uv.project(
        rootfs,
        &["--project", "--directory"],
        "UV_PROJECT",
        &["pyproject.toml"],
    )?;
    let named = uv.start.variable("UV_PROJECT_ENVIRONMENT");
    let name = named.likely().unwrap_or(".venv");
    // A member of a workspace shares the environment and the lock of the folder above.
    let Some(root) = project
        .ancestors()
        .find(|folder| rootfs.is_directory(folder.join(name)))
    else {
        let write = ToolWrite::new(
            format!("`uv {verb}` creates the project's environment in"),
            project.join(name),
            READ_ONLY,
        );
        return Some(write.avoided_by("run `uv sync` as the image is built"));
    };
    let environment = root.join(name);
    let has_lock = project
        .ancestors()
        .any(|folder| rootfs.is_file(folder.join("uv.lock")));
    let write = if has_a_local_build(rootfs, &environment) {
        ToolWrite::new(
            format!(
                "`uv {verb}` sees new file times after a conversion, and so installs the project again in"
            ),
            environment,
            READ_ONLY,
        )
    } else if !has_lock {
        ToolWrite::new(
            format!("`uv {verb}` writes its lock to"),
            project.join("uv.lock"),
            READ_ONLY,
        )
    } else {
        let action = format!(
            "`uv {verb}` installs whatever the lock has and the build left out, such as development tools, in"
        );
        ToolWrite::new(action, environment, READ_ONLY).at_most(Demand::Optional)
    };
    Some(if verb == "run" {
        write.unless_set("UV_NO_SYNC", "1")
    } else {
        write.avoided_by("take `uv sync` out of the start-up")
    })
}

/// Whether uv built a package of an environment from a folder. It then compares that folder's change times at each start.
fn has_a_local_build(rootfs: &Rootfs, environment: &Path) -> bool {
    let lib = environment.join("lib");
    rootfs
        .names_in(&lib)
        .map(|python| lib.join(&*python).join("site-packages"))
        .any(|site| {
            let mut records = rootfs
                .names_in(&site)
                .filter(|name| name.ends_with(".dist-info"));
            records.any(|name| {
                rootfs
                    .text(site.join(&*name).join("direct_url.json"))
                    .is_some_and(|text| text.contains("dir_info"))
            })
        })
}

/// pixi updates the lock and the environment first, unless a mark in the environment says that both are current.
pub fn pixi_run(context: &Context, start: &Invocation) -> Option<ToolWrite> {
    let rootfs = context.rootfs;
    let (pixi, verb) = ToolStart::of(start, &["run", "shell-hook", "shell"])?;
    if pixi.is_on("PIXI_NO_INSTALL") || pixi.has_flag(&["--no-install", "--as-is"]) {
        return None;
    }
    let project = pixi.project(
        rootfs,
        &["--manifest-path"],
        "PIXI_PROJECT_MANIFEST",
        &["pixi.toml", "pyproject.toml"],
    )?;
    let name = option_value(&pixi.words, &["-e", "--environment"])
        .filter(|name| rootfs.exists(project.join(".pixi/envs").join(name)));
    let environment = project.join(".pixi/envs").join(name.unwrap_or("default"));
    if !rootfs.is_directory(project.join(".pixi/envs")) {
        // Its settings may keep the environments in another folder.
        let write = ToolWrite::new(
            format!("`pixi {verb}` may create the project's environment in"),
            environment,
            READ_ONLY,
        );
        return Some(write.avoided_by("run `pixi install` as the image is built"));
    }
    let is_marked = rootfs.is_file(environment.join("conda-meta/pixi"))
        && rootfs.is_file(project.join("pixi.lock"));
    let mut write = ToolWrite::new(
        format!("`pixi {verb}` first updates the environment in"),
        environment,
        READ_ONLY,
    )
    .unless_set("PIXI_NO_INSTALL", "true");
    if !pixi.is_on("PIXI_LOCKED") && !pixi.has_flag(&["--locked"]) {
        write = write.unless_set("PIXI_FROZEN", "true");
    }
    Some(if is_marked {
        write.at_most(Demand::Optional)
    } else {
        write
    })
}

/// An old `conda run` writes the script that it runs into the environment.
pub fn conda_run(context: &Context, start: &Invocation) -> Option<ToolWrite> {
    let rootfs = context.rootfs;
    let (conda, _) = ToolStart::of(start, &["run"])?;
    let program = rootfs.canonical(&start.program)?;
    let base = program.ancestors().nth(2)?;
    let mut records = rootfs.names_in(base.join("conda-meta"));
    let version =
        records.find_map(|name| Version::parse(name.strip_prefix("conda-")?.split('-').next()?))?;
    if version >= Version::from_parts(&CONDA_WITH_READ_ONLY_RUN)
        || uses_the_temporary_folder(rootfs, base)
    {
        return None;
    }
    let active = start.variable("CONDA_PREFIX");
    let environment =
        match option_value(&conda.words, &["-n", "--name", "-p", "--prefix"]).or(active.likely()) {
            None | Some("base") => base.to_owned(),
            Some(name) => base.join("envs").join(name),
        };
    let write = ToolWrite::new(
        format!("`conda run` of conda {version} writes a script into"),
        environment,
        READ_ONLY,
    );
    Some(write.avoided_by("update conda to 4.13 or later, or put the environment's `bin` on PATH and leave `conda run` out"))
}

/// Whether this conda has the later behaviour, whatever its version says.
fn uses_the_temporary_folder(rootfs: &Rootfs, base: &Path) -> bool {
    let lib = base.join("lib");
    let mut files = rootfs.names_in(&lib).map(|python| {
        lib.join(&*python)
            .join("site-packages/conda/cli/main_run.py")
    });
    files.any(|file| {
        rootfs
            .get(file)
            .and_then(source_of)
            .is_some_and(|source| source.contains("use_system_tmp_path"))
    })
}

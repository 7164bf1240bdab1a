//! Tells apart the files in which projects list their packages, so that each goes to the flag that reads it.

use std::path::Path;

/// A kind of file that lists packages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PackageFile {
    Requirements,
    Pylock,
    Pyproject,
    UvLock,
    /// `environment.yml`
    CondaEnvironment,
    /// The output of `conda list --explicit`, or of `conda list --export`.
    CondaList,
    /// One that must be exported first, with what to do.
    Other(&'static str),
}

/// The files that only their own tool reads, each with the way to one that sifready does.
const OTHERS: [(&str, &str); 8] = [
    (
        "poetry.lock",
        "run `poetry export -o requirements.txt`, and pass that to --requirement",
    ),
    (
        "pdm.lock",
        "run `pdm export -f pylock -o pylock.toml`, and pass that to --requirement",
    ),
    (
        "Pipfile",
        "run `pipenv requirements >requirements.txt`, and pass that to --requirement",
    ),
    (
        "Pipfile.lock",
        "run `pipenv requirements >requirements.txt`, and pass that to --requirement",
    ),
    (
        "pixi.toml",
        "run `pixi workspace export conda-environment environment.yml`, and pass that to --conda",
    ),
    (
        "pixi.lock",
        "run `pixi workspace export conda-explicit-spec .`, and pass the file for Linux to --conda",
    ),
    ("setup.py", "pass its folder to --pip"),
    ("setup.cfg", "pass its folder to --pip"),
];
const CONDA_LOCK: &str =
    "run `conda-lock render --kind explicit`, and pass the file for Linux to --conda";
const SCRIPT: &str = "it is a script; pass it to --add. If it lists its own requirements, \
    run `uv export --script` on it, and pass the result to --requirement";

impl PackageFile {
    /// Goes by the file's name, and where that does not say, by its text.
    pub fn of(path: &Path, text: &str) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
        if let Some((_, advice)) = OTHERS.iter().find(|(own, _)| *own == name) {
            return Self::Other(advice);
        }
        if name.ends_with(".py") {
            Self::Other(SCRIPT)
        } else if has_line("lock-version") {
            Self::Pylock
        } else if name == "uv.lock" || (has_line("[[package]]") && has_line("requires-python")) {
            Self::UvLock
        } else if name == "pyproject.toml" || has_line("[project]") {
            Self::Pyproject
        } else if name.ends_with(".toml") {
            Self::Pylock
        } else if has_line("metadata:") && has_line("package:") {
            Self::Other(CONDA_LOCK)
        } else if has_line("dependencies:") || name.ends_with(".yml") || name.ends_with(".yaml") {
            Self::CondaEnvironment
        } else if has_line("@EXPLICIT") || text.contains("conda create --name <env> --file") {
            Self::CondaList
        } else {
            Self::Requirements
        }
    }

    /// What to do with a file of this kind that was given to another flag.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Requirements | Self::Pylock | Self::Pyproject | Self::UvLock => {
                "it lists packages for pip; pass it to --requirement"
            }
            Self::CondaEnvironment | Self::CondaList => {
                "it lists packages for conda; pass it to --conda"
            }
            Self::Other(advice) => advice,
        }
    }
}

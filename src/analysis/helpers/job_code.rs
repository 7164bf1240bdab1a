//! The job's own Python and R code, which shows what the job uses of the image's packages.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use super::table::TABLE;
use crate::analysis::context::Context;
use crate::analysis::demand::Demand;
use crate::analysis::python::command::PythonRun;
use crate::analysis::python::finder::{Code, Finder};
use crate::analysis::python::imports::python_starts;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::source::source_of;
use crate::analysis::python::walk::MainCode;
use crate::analysis::startup::invocation::Invocation;
use crate::analysis::startup::trace::Startup;
use crate::formats::python::Syntax;
use crate::formats::python::outline::{Import, Outline};
use crate::image::rootfs::tree::Rootfs;

/// How many files are read for all commands together.
const MOST_FILES: usize = 300;

/// The script or module that each command runs, and the files of the same project that it imports.
#[derive(Default)]
pub struct JobCode {
    pub files: Vec<CodeFile>,
    /// The scripts and `-e` texts that R is given.
    pub r_texts: Vec<String>,
}

/// One Python file, or the text after `-c`.
pub struct CodeFile {
    pub path: Option<PathBuf>,
    pub outline: Outline,
    /// Indexes the context's Pythons.
    pub python: usize,
    /// The start of Python that leads to it.
    pub start: Invocation,
    /// How sure it is that the file is imported.
    pub demand: Demand,
    /// It changes PATH, or asks whether a program exists.
    pub looks_for_programs: bool,
}

impl JobCode {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(|context| {
            let mut code = Self {
                r_texts: r_texts(context),
                ..Self::default()
            };
            let mut starts: Vec<_> = python_starts(context).collect();
            starts.sort_by_key(|(_, start)| std::cmp::Reverse(start.demand()));
            let mut seen = HashSet::new();
            for (python, start) in starts.into_iter().filter(|(_, start)| start.is_job) {
                code.add_start(context, python, start, &mut seen);
            }
            code
        })
    }

    /// Reads what one start of Python runs, and then the project's files that those import.
    fn add_start(
        &mut self,
        context: &Context,
        index: usize,
        start: &Invocation,
        seen: &mut HashSet<PathBuf>,
    ) {
        let (rootfs, python) = (context.rootfs, &Python::all(context)[index]);
        let (Some(run), Some(version)) = (PythonRun::of(rootfs, python, start), python.version)
        else {
            return;
        };
        let mut project = Project {
            finder: Finder::new(rootfs, python, version),
            entry_packages: BTreeSet::new(),
        };
        project
            .finder
            .path
            .splice(..0, run.first_folders.iter().flatten().cloned());
        let mut waiting = project.main_code(rootfs, &run.code, start);
        while let Some((path, demand)) = waiting
            .pop_front()
            .filter(|_| self.files.len() < MOST_FILES)
        {
            let source = match (&path, &run.code) {
                (Some(path), _) if seen.insert(path.clone()) => {
                    rootfs.get(path).and_then(source_of)
                }
                (None, MainCode::Text(text)) => Some((*text).to_owned()),
                _ => None,
            };
            let Some((source, syntax)) = source
                .as_ref()
                .and_then(|text| Some((text, Syntax::parse(text, version).ok()?)))
            else {
                continue;
            };
            let mut outline = syntax.outline(source);
            // A library imports within a function what only some of its users need.
            if path.as_deref().is_some_and(is_installed) {
                outline.imports.retain(|import| !import.is_in_a_function);
            }
            if path
                .as_deref()
                .is_some_and(|path| is_entry_script(path, source))
            {
                outline
                    .imports
                    .iter()
                    .for_each(|import| project.add_entry_package(&import.module));
            }
            for import in &outline.imports {
                let demand = if import.is_in_a_function {
                    Demand::Likely
                } else {
                    demand
                };
                waiting.extend(
                    project
                        .own_files(import, path.as_deref())
                        .into_iter()
                        .map(|file| (Some(file), demand)),
                );
            }
            let looks_for_programs = ["\"PATH\"", "'PATH'", "which(", "find_executable("]
                .iter()
                .any(|word| source.contains(word));
            self.files.push(CodeFile {
                path,
                outline,
                python: index,
                start: start.clone(),
                demand,
                looks_for_programs,
            });
        }
    }

    /// How sure it is that the job imports this module with this Python. `None` where its code does not.
    pub fn imports(&self, python: usize, module: &str) -> Option<Demand> {
        let is_it = |import: &&Import| {
            import.level == 0
                && import
                    .module
                    .strip_prefix(module)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let files = self.files.iter().filter(|file| file.python == python);
        let demands = files.flat_map(|file| {
            let imports = file.outline.imports.iter().filter(is_it);
            imports.map(|import| {
                if import.is_in_a_function {
                    Demand::Likely
                } else {
                    file.demand
                }
            })
        });
        demands.max()
    }

    /// Whether any Python file has this name, in the form that `Outline::names` has.
    pub fn names(&self, name: &str) -> bool {
        self.files
            .iter()
            .any(|file| file.outline.names.contains(name))
    }
}

/// Tells the job's own modules from the libraries that it uses.
struct Project<'a> {
    finder: Finder<'a>,
    /// The installed packages that the command itself belongs to.
    entry_packages: BTreeSet<String>,
}

impl Project<'_> {
    /// The files that a start runs first. `None` stands for the text after `-c`.
    fn main_code(
        &mut self,
        rootfs: &Rootfs,
        code: &MainCode,
        start: &Invocation,
    ) -> VecDeque<(Option<PathBuf>, Demand)> {
        let mut files = match code {
            MainCode::Text(_) => vec![None],
            MainCode::Script(file) => vec![Some(file.clone())],
            MainCode::Module(module) => {
                self.add_entry_package(module);
                let import = Import {
                    module: format!("{module}.__main__"),
                    level: 0,
                    is_in_a_function: false,
                };
                self.own_files(&import, None)
                    .into_iter()
                    .map(Some)
                    .collect()
            }
        }
        .into_iter()
        .map(|file| (file, start.demand()))
        .collect::<VecDeque<_>>();
        // A launcher such as `torchrun` runs the script among its arguments.
        let scripts = start
            .arguments
            .values
            .iter()
            .filter_map(|word| word.likely())
            .filter(|word| word.ends_with(".py"));
        for script in scripts.filter_map(|word| rootfs.canonical(start.path_of(word)?)) {
            self.finder.path.extend(script.parent().map(Path::to_owned));
            files.push_back((Some(script), Demand::Likely));
        }
        files
    }

    fn add_entry_package(&mut self, module: &str) {
        let top = module.split('.').next().unwrap_or(module);
        if !TABLE.launchers.contains(top) {
            self.entry_packages.insert(top.into());
        }
    }

    /// The project's source files that an import runs: each package on the way, and the module.
    fn own_files(&self, import: &Import, importer: Option<&Path>) -> Vec<PathBuf> {
        let mut names = import
            .module
            .split('.')
            .filter(|name| !name.is_empty())
            .peekable();
        let is_entry = import.level > 0
            || names
                .peek()
                .is_some_and(|top| self.entry_packages.contains(*top));
        let mut next = match (names.next(), import.level) {
            (Some(top), 0) => self.finder.top_level(top),
            (Some(top), level) => {
                let package = importer.and_then(|file| file.ancestors().nth(level as usize));
                package.and_then(|folder| self.finder.in_folders(&[folder.into()], top))
            }
            (None, _) => None,
        };
        let mut files = Vec::new();
        while let Some(found) = next {
            if let Code::Source(file) = &found.code {
                let is_own = if is_installed(file) {
                    is_entry
                } else {
                    !self.finder.is_standard(file)
                };
                files.extend(is_own.then(|| file.clone()));
            }
            next = names
                .next()
                .and_then(|name| self.finder.in_folders(&found.folders, name));
        }
        files
    }
}

fn is_installed(file: &Path) -> bool {
    file.iter()
        .any(|name| name == "site-packages" || name == "dist-packages")
}

/// Whether a script is one that an installer writes for a package's command, which only calls into that package.
fn is_entry_script(path: &Path, source: &str) -> bool {
    const MOST_LINES: usize = 15;
    path.parent().is_some_and(|folder| folder.ends_with("bin"))
        && source.contains("sys.exit(")
        && source.lines().count() <= MOST_LINES
}

/// Returns the code that the job gives to R, without its lines of comment.
fn r_texts(context: &Context) -> Vec<String> {
    let starts = Startup::of(context)
        .invocations
        .iter()
        .filter(|start| start.is_job);
    let mut texts = Vec::new();
    for start in
        starts.filter(|start| start.program.ends_with("Rscript") || start.program.ends_with("R"))
    {
        for word in start
            .arguments
            .values
            .iter()
            .filter_map(|word| word.likely())
        {
            let script = start
                .path_of(word.trim_start_matches("--file="))
                .and_then(|path| source_of(context.rootfs.get(path)?));
            let code = script
                .as_deref()
                .unwrap_or(word)
                .lines()
                .filter(|line| !line.trim_start().starts_with('#'));
            texts.push(Vec::from_iter(code).join("\n"));
        }
    }
    texts
}

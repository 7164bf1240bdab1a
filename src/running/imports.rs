//! Imports each package, and what the command's code imports, in the image's own Python.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use crate::analysis::context::Context;
use crate::analysis::linker::library_path_of;
use crate::analysis::python::command::PythonRun;
use crate::analysis::python::imports::{Imports, python_starts};
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Package;
use crate::analysis::python::walk::MainCode;
use crate::analysis::tried::{Attempt, Subject};
use crate::image::launcher::paths::FOLDER;

pub const DRIVER: &str = "/.singularity.d/sifready_imports.py";
pub const DRIVER_SOURCE: &str = include_str!("import_driver.py");
const SECONDS_EACH: u32 = 180;
pub const SECONDS_IN_ALL: u32 = 1200;
/// An import of a large framework takes a gigabyte of memory.
const MOST_PROCESSES: usize = 8;
const OLDEST_PYTHON: (u32, u32) = (3, 6);

/// The imports to try in one Python.
pub struct ImportPlan {
    /// Indexes the context's Pythons.
    pub python: usize,
    pub command: PathBuf,
    subjects: Vec<Subject>,
    tasks: Vec<serde_json::Value>,
}

/// One line of the driver's output.
#[derive(Deserialize)]
struct Line {
    task: usize,
    #[serde(flatten)]
    attempt: Attempt,
}

impl ImportPlan {
    /// One for each Python that has packages or is started. The others are named in `left_out`.
    pub fn all(context: &Context, left_out: &mut Vec<String>) -> Vec<Self> {
        let mut plans = Vec::new();
        for (index, python) in Python::all(context)
            .iter()
            .enumerate()
            .filter(|(_, python)| python.interpreter.is_some())
        {
            let mut plan = Self {
                python: index,
                command: python.command.clone(),
                subjects: Vec::new(),
                tasks: Vec::new(),
            };
            plan.add_commands(context);
            plan.add_packages(context, python);
            if python
                .version
                .is_some_and(|version| version < OLDEST_PYTHON)
                && !plan.tasks.is_empty()
            {
                left_out.push(format!(
                    "the imports of {}, which is older than 3.6",
                    python.command.display()
                ));
            } else if !plan.tasks.is_empty() {
                plans.push(plan);
            }
        }
        plans
    }

    /// Adds the import of each package. Those that no other requires come first, so that many of the others need no process.
    fn add_packages(&mut self, context: &Context, python: &Python) {
        let as_read = Imports::as_read(context);
        let library_path = library_path_of(context, python.interpreter.as_ref());
        for main in &as_read.pythons[self.python].main_modules {
            let is_doubted = as_read
                .failed
                .iter()
                .any(|failed| failed.package == Some(main.package));
            let has_binaries = !Package::all(context)[main.package].binaries.is_empty();
            self.subjects.push(Subject::Package(main.package));
            self.tasks.push(json!({
                "kind": "import",
                "code": main.name,
                "first_folders": [],
                "variables": {"LD_LIBRARY_PATH": library_path.folders},
                // Compiled code may load only because another package has loaded a library before.
                "may_be_skipped": !is_doubted && !has_binaries,
            }));
        }
    }

    /// Adds the imports of the code that the job gives to this Python.
    fn add_commands(&mut self, context: &Context) {
        for (position, (_, start)) in python_starts(context)
            .enumerate()
            .filter(|(_, (python, _))| *python == self.python)
        {
            let Some(PythonRun {
                code,
                first_folders,
                reads_variables,
            }) = PythonRun::of(context.rootfs, &Python::all(context)[self.python], start)
            else {
                continue;
            };
            // A module may lie in a folder that is not known.
            let Some(folders) = first_folders
                .iter()
                .map(|folder| Some(folder.as_ref()?.to_string_lossy()))
                .collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let (kind, code) = match &code {
                MainCode::Script(file) => ("script", file.to_string_lossy()),
                MainCode::Module(name) => ("module", (*name).into()),
                MainCode::Text(text) => ("text", (*text).into()),
            };
            let mut variables = json!({"LD_LIBRARY_PATH": start.library_path.folders});
            if !reads_variables {
                variables["PYTHONPATH"] = "".into();
            }
            self.subjects.push(Subject::Command(position));
            self.tasks.push(json!({
                "kind": kind,
                "code": code,
                "first_folders": folders,
                "variables": variables,
                "may_be_skipped": false,
            }));
        }
    }

    /// Where the driver finds this plan in the container.
    pub fn file(&self) -> String {
        format!("{FOLDER}/sifready_imports_{}.json", self.python)
    }

    /// The plan as the JSON that the driver reads.
    pub fn text(&self, jobs: usize) -> String {
        let processes = jobs.min(MOST_PROCESSES);
        json!({"tasks": self.tasks, "processes": processes, "seconds_each": SECONDS_EACH, "seconds_in_all": SECONDS_IN_ALL}).to_string()
    }

    /// Reads what the driver has printed. A task without a line did not get its turn in time.
    pub fn attempts(&self, printed: &str) -> Vec<(Subject, Attempt)> {
        let lines = printed
            .lines()
            .filter_map(|line| serde_json::from_str::<Line>(line).ok());
        let mut by_task: HashMap<usize, Attempt> =
            lines.map(|line| (line.task, line.attempt)).collect();
        let attempt_of = |(task, subject): (usize, &Subject)| {
            (
                subject.clone(),
                by_task.remove(&task).unwrap_or(Attempt::Timeout),
            )
        };
        self.subjects.iter().enumerate().map(attempt_of).collect()
    }
}

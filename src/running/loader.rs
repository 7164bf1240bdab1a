//! Asks the image's own loader whether the job's programs load. It does not start them.

use std::path::PathBuf;
use std::process::Output;

use crate::analysis::context::Context;
use crate::analysis::r;
use crate::analysis::startup::trace::Startup;
use crate::analysis::tried::{Attempt, Subject};
use crate::image::launcher::paths::HOST_LIBRARIES;

/// Each costs one start of the container.
const MOST_PROGRAMS: usize = 24;

/// One program to ask about.
pub struct LoadPlan {
    program: PathBuf,
    /// What follows the image in the runtime's command.
    pub words: Vec<String>,
}

impl LoadPlan {
    /// One for each dynamically linked program that the job certainly starts, with a search path that is known.
    pub fn all(context: &Context) -> Vec<Self> {
        let mut plans: Vec<Self> = Vec::new();
        for start in Startup::of(context)
            .invocations
            .iter()
            .filter(|start| start.is_job && start.is_certain && start.library_path.is_complete)
        {
            let program = context.rootfs.canonical(&start.program).unwrap_or_default();
            let loader = context
                .rootfs
                .get(&program)
                .and_then(|file| file.elf()?.interpreter.clone());
            // R's launcher sets a search path of its own.
            let is_wanted =
                !r::is_interpreter(&program) && plans.iter().all(|plan| plan.program != program);
            if let Some(loader) =
                loader.filter(|loader| is_wanted && context.rootfs.is_file(loader))
            {
                let library_path = format!("{}:{HOST_LIBRARIES}", start.library_path.folders)
                    .trim_start_matches(':')
                    .to_owned();
                let words = vec![
                    loader,
                    "--library-path".into(),
                    library_path,
                    "--list".into(),
                    program.to_string_lossy().into(),
                ];
                plans.push(Self { program, words });
            }
        }
        plans.truncate(MOST_PROGRAMS);
        plans
    }

    /// Reads the loader's answer. glibc lists a library that it does not find, and still succeeds.
    pub fn attempt(&self, output: &Output) -> (Subject, Attempt) {
        let printed =
            String::from_utf8_lossy(&[&output.stderr[..], &output.stdout].concat()).into_owned();
        let complaints: Vec<&str> = printed
            .lines()
            .map(str::trim)
            .filter(|line| line.contains("not found") || line.contains("rror"))
            .collect();
        let attempt = if complaints.is_empty() && output.status.success() {
            Attempt::Works
        } else {
            Attempt::Ended {
                status: output.status.code().unwrap_or(1),
                printed: complaints.join("\n"),
            }
        };
        (Subject::Program(self.program.clone()), attempt)
    }
}

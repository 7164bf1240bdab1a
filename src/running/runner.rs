//! Runs programs in an image that so far exists only in memory.

use std::collections::BTreeMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use super::imports::{self, ImportPlan};
use super::loader::LoadPlan;
use super::runtime::{HostRuntime, Network, ensure_same_processor};
use super::sandbox::Sandbox;
use crate::analysis::context::Context;
use crate::analysis::tried::{Attempt, Subject, Tried};
use crate::common::child;
use crate::common::error::{Error, Result, bail};
use crate::common::resources::Resources;
use crate::image::Image;
use crate::repair::runtime_files;

/// How long a container may take to start, or the loader to answer.
const START_TIME: Duration = Duration::from_secs(120);

/// A runtime, and the folder in which it finds one image after another.
pub struct Runner<'a> {
    pub runtime: HostRuntime,
    sandbox: Sandbox,
    resources: &'a Resources,
    /// The runtime has refused to take the network away.
    needs_network: bool,
}

/// The runner of one input. It is made when it is first needed, and only if the user has allowed running code.
pub struct Permission<'a> {
    pub may_run: bool,
    environment: &'a BTreeMap<String, String>,
    resources: &'a Resources,
    runner: Option<Runner<'a>>,
}

impl<'a> Permission<'a> {
    pub fn new(
        may_run: bool,
        environment: &'a BTreeMap<String, String>,
        resources: &'a Resources,
    ) -> Self {
        Self {
            may_run,
            environment,
            resources,
            runner: None,
        }
    }

    /// Returns the runner. Fails without `--run`, or without a runtime.
    pub fn runner(&mut self) -> Result<&mut Runner<'a>> {
        if !self.may_run {
            return Err(Error::needs_running("that runs code from the image"));
        }
        let runner = match self.runner.take() {
            Some(runner) => runner,
            None => Runner::new(self.environment, self.resources)?,
        };
        Ok(self.runner.insert(runner))
    }

    /// Gives a context the results of really trying its image, or the reason why there are none.
    pub fn try_out(&mut self, context: &Context) {
        let image = context.image;
        if !self.may_run || image.is_wheels() || image.source.is_config_only() {
            return;
        }
        let tried = self.runner().and_then(|runner| runner.try_out(context));
        context.provide(tried.unwrap_or_else(|error| Tried {
            left_out: vec![format!("the real imports, since {error}")],
            ..Tried::default()
        }));
    }
}

impl<'a> Runner<'a> {
    fn new(environment: &BTreeMap<String, String>, resources: &'a Resources) -> Result<Self> {
        Ok(Self {
            runtime: HostRuntime::find(environment)?,
            sandbox: Sandbox::new(resources)?,
            resources,
            needs_network: false,
        })
    }

    /// Unpacks the image with these further files, as a SIF of it would start. Returns its root on this machine.
    pub fn unpack(&mut self, image: &Image, files: &[(String, String)]) -> Result<PathBuf> {
        ensure_same_processor(image)?;
        self.resources.progress.begin_stage("unpacking", 0);
        let mut image = image.clone();
        runtime_files::install_everything(&mut image)?;
        for (path, text) in files {
            image.rootfs.put_file(path, 0o644, text.as_str())?;
        }
        self.sandbox.update(&image, self.resources)?;
        Ok(self.sandbox.root())
    }

    /// The start of a command that runs a program in the image that was unpacked last.
    /// `binds` are folders of this machine that it may write to, each with its path there.
    pub fn command(
        &self,
        network: Network,
        binds: &[(&Path, &str)],
        variables: &[(&str, &str)],
    ) -> Command {
        let mut command = self.runtime.contained(if self.needs_network {
            Network::Host
        } else {
            network
        });
        for (source, destination) in binds {
            command
                .arg("--bind")
                .arg(format!("{}:{destination}", source.display()));
        }
        // A command line would show their values to other users.
        let prefix = self.runtime.release.command().to_uppercase();
        command.envs(
            variables
                .iter()
                .map(|(name, value)| (format!("{prefix}ENV_{name}"), value)),
        );
        command.arg(self.sandbox.root());
        command
    }

    /// Really imports the image's packages, and asks its loader about the job's programs.
    fn try_out(&mut self, context: &Context) -> Result<Tried> {
        let mut tried = Tried {
            runtime: self.runtime.release.to_string(),
            ..Tried::default()
        };
        let (imports, loads) = (
            ImportPlan::all(context, &mut tried.left_out),
            LoadPlan::all(context),
        );
        if imports.is_empty() && loads.is_empty() {
            return Ok(tried);
        }
        let mut files = vec![(
            imports::DRIVER.to_owned(),
            imports::DRIVER_SOURCE.to_owned(),
        )];
        files.extend(
            imports
                .iter()
                .map(|plan| (plan.file(), plan.text(self.resources.jobs))),
        );
        self.unpack(context.image, &files)?;

        self.resources.progress.begin_stage("trying the imports", 0);
        for plan in &loads {
            let output = self.run(&plan.words, START_TIME)?;
            tried.attempts.push(plan.attempt(&output));
        }
        for plan in &imports {
            let words = [
                plan.command.to_string_lossy().into_owned(),
                "-B".into(),
                imports::DRIVER.into(),
                plan.file(),
            ];
            let output = self.run(
                &words,
                START_TIME * 3 + Duration::from_secs(imports::SECONDS_IN_ALL.into()),
            )?;
            if output.stdout.is_empty() {
                let printed = String::from_utf8_lossy(&output.stderr).into_owned();
                tried.attempts.push((
                    Subject::Python(plan.python),
                    Attempt::Ended {
                        status: output.status.code().unwrap_or(1),
                        printed,
                    },
                ));
            } else {
                tried
                    .attempts
                    .extend(plan.attempts(&String::from_utf8_lossy(&output.stdout)));
            }
        }
        tried.had_network = self.needs_network;
        Ok(tried)
    }

    /// Runs a program without a network, if the runtime can do that. Fails where no container starts at all.
    fn run(&mut self, words: &[String], limit: Duration) -> Result<Output> {
        let output =
            child::output_within(self.command(Network::None, &[], &[]).args(words), limit)?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        // The runtimes end with this status when they fail themselves.
        let complaint = stderr
            .lines()
            .find(|line| line.contains("FATAL") || line.contains("ERROR"))
            .filter(|_| matches!(output.status.code(), Some(255 | 1)));
        match complaint.filter(|_| output.stdout.is_empty() && !stderr.contains(&words[0])) {
            None => Ok(output),
            Some(_) if !mem::replace(&mut self.needs_network, true) => self.run(words, limit),
            Some(line) => bail!(
                "{} cannot start a container here: {}",
                self.runtime.release.command(),
                line.trim()
            ),
        }
    }
}

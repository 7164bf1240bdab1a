//! The command that runs this image at this site, with a reason for each flag.

use std::path::{Path, PathBuf};

use super::context::Context;
use super::fakeroot::glibc_that_fakeroot_lacks;
use super::gpu::software;
use super::mounts::TEMPORARY_FOLDERS;
use super::mpi::launch::MpiLaunch;
use super::mpi::launcher::Launched;
use super::mpi::settings::settings_for_ranks;
use super::mpi::usage::MpiUse;
use super::needs::Need;
use super::python::interpreters::Python;
use super::startup::environment::Environment;
use super::startup::trace::Startup;
use super::workload::{JobCommand, Workflow};
use super::writes::commands::StartupWrite;
use super::writes::startup::s6_init;
use super::writes::tools::tool_writes;
use crate::cluster::site::{BuildMethod, Site};
use crate::formats::shell::quote::quote_if_needed;
use crate::formats::shell::statement::statements;
use crate::model::report::RunCommand;

/// They would drop the variables by which a rank learns which one it is.
const CLEANING_FLAGS: [&str; 5] = ["--cleanenv", "-e", "--containall", "-C", "--compat"];

/// The command that builds `sif` from an archive or a definition file.
pub fn build_command(context: &Context, sif: &str, from: &str, is_definition: bool) -> String {
    let uses_proot = context.site.build == Some(BuildMethod::Proot);
    let is_built_elsewhere = is_definition && context.site.lacks_fakeroot() && !uses_proot;
    let runtime = if is_built_elsewhere {
        "apptainer"
    } else {
        runtime_command(context.site)
    };
    // SingularityCE builds a definition file only as root or with --fakeroot.
    let flag = if is_definition && runtime != "apptainer" && !uses_proot {
        " --fakeroot"
    } else if is_definition
        && context.site.glibc.is_some()
        && glibc_that_fakeroot_lacks(context).is_some()
    {
        " --ignore-fakeroot-command"
    } else {
        ""
    };
    let sif = quote_if_needed(sif);
    let from = quote_if_needed(from);
    let given = context
        .image
        .definition
        .iter()
        .flat_map(|definition| &definition.given_arguments);
    let arguments: String = given
        .map(|(name, value)| {
            format!(
                " --build-arg {}",
                quote_if_needed(&format!("{name}={value}"))
            )
        })
        .collect();
    format!("{runtime} build{flag}{arguments} {sif} {from}")
}

/// The site's own preparations, and then the command that starts `sif`.
pub fn run_command(context: &Context, sif: &str) -> RunCommand {
    let site = context.site;
    let mut commands = Vec::new();
    for template in &site.advice.before {
        commands.push(fill_in_image(template, sif));
    }
    if MpiLaunch::of(context) == Some(MpiLaunch::HostMpi) {
        commands.extend_from_slice(&site.advice.multi_node.host_mpi);
        commands.extend(keeping_library_path(context));
    }

    let flags = choose_flags(context);
    let location = location_at_site(site, sif);
    let preparations = commands.len();
    for step in steps(context) {
        let mut words = srun_words(context, step.ranks);
        if context.workload.workflow == Some(Workflow::Nextflow) {
            words.push("env - PATH=\"$PATH\"".into());
        }
        words.push(runtime_command(site).to_owned());
        words.push(step.action.to_owned());
        words.extend(engine_flags(context).iter().map(|flag| flag.to_string()));
        words.extend_from_slice(&flags.words);
        words.push(location.clone());
        words.extend(step.line);
        commands.push(words.join(" "));
    }

    let arguments = flags.words.iter().flat_map(|text| unquoted(text)).collect();
    let mut notes = srun_notes(context);
    notes.extend(engine_note(context, &flags));
    notes.extend(flags.reasons);
    notes.extend_from_slice(&site.advice.notes);
    RunCommand {
        job_commands: commands.len() - preparations,
        commands,
        flags: arguments,
        notes,
        test: None,
    }
}

/// A site's MPI module sets LD_LIBRARY_PATH for containers, which replaces the image's. This adds the image's again.
fn keeping_library_path(context: &Context) -> Option<String> {
    let own: Vec<_> = Environment::of(context)
        .folders("LD_LIBRARY_PATH")
        .map(Path::to_string_lossy)
        .collect();
    if own.is_empty() {
        return None;
    }
    // Apptainer reads both prefixes, and prefers its own.
    let prefixes: &[&str] = if runtime_command(context.site) == "apptainer" {
        &["APPTAINER", "SINGULARITY"]
    } else {
        &["SINGULARITY"]
    };
    let names: Vec<String> = prefixes
        .iter()
        .map(|prefix| format!("{prefix}ENV_LD_LIBRARY_PATH"))
        .collect();
    let of_the_site: String = names
        .iter()
        .map(|name| format!("${{{name}:+${name}:}}"))
        .collect();
    Some(format!(
        "export {}=\"{of_the_site}\"{}",
        names[0],
        quote_if_needed(&own.join(":"))
    ))
}

/// The arguments in a piece of shell text. One that holds an expansion, as a site's own flags may, stays as it is typed.
fn unquoted(text: &str) -> Vec<String> {
    let mut arguments = Vec::new();
    for statement in statements(text).unwrap_or_default() {
        for word in statement.words {
            arguments.push(word.literal().unwrap_or_else(|| text[word.span].to_owned()));
        }
    }
    arguments
}

/// The command that runs the SIF's own test.
pub fn test_command(context: &Context, sif: &str) -> String {
    let mut words = vec![runtime_command(context.site).to_owned(), "test".to_owned()];
    words.extend(choose_flags(context).words);
    words.push(location_at_site(context.site, sif));
    words.join(" ")
}

/// One start of the container.
struct ContainerStart {
    action: &'static str,
    /// What follows the image's name, quoted for a shell.
    line: Option<String>,
    /// What the `mpirun` asked for that `srun` replaces.
    ranks: Option<u32>,
}

impl ContainerStart {
    fn new(action: &'static str, line: Option<String>) -> Self {
        Self {
            action,
            line,
            ranks: None,
        }
    }

    /// On several nodes, `srun` takes the place of a launcher at the start of the line.
    fn without_launcher(context: &Context, action: &'static str, line: &str) -> Option<Self> {
        if !context.workload.spans_nodes() {
            return None;
        }
        let Launched { line, ranks } = Launched::by(context, line)?;
        let line = JobCommand::parse(&line)
            .ok()?
            .for_the_runtime(context.rootfs);
        Some(Self {
            action,
            line: Some(line),
            ranks,
        })
    }
}

/// One for each `--command`, or else one for the image's own command.
fn steps(context: &Context) -> Vec<ContainerStart> {
    let job = &context.workload.commands;
    if let Some(engine) = context.workload.workflow {
        let task = |line| {
            ContainerStart::new(
                "exec",
                Some(format!("{} -c {}", engine.shell(), quote_if_needed(line))),
            )
        };
        if job.is_empty() {
            return vec![task("true")];
        }
        return job.iter().map(|command| task(&command.line)).collect();
    }
    if job.is_empty() {
        return vec![own_step(context)];
    }
    let action = if Startup::of(context).job_needs_entrypoint {
        "run"
    } else {
        "exec"
    };
    let mut steps = Vec::new();
    for command in job {
        let as_typed =
            || ContainerStart::new(action, Some(command.for_the_runtime(context.rootfs)));
        steps.push(
            ContainerStart::without_launcher(context, action, &command.line)
                .unwrap_or_else(as_typed),
        );
    }
    steps
}

fn own_step(context: &Context) -> ContainerStart {
    let image = context.image;
    if image.has_own_runscript {
        return ContainerStart::new("run", None);
    }
    let words: Vec<String> = image
        .command
        .words()
        .into_iter()
        .map(quote_if_needed)
        .collect();
    if words.is_empty() {
        return ContainerStart::new("shell", None);
    }
    ContainerStart::without_launcher(context, "exec", &words.join(" "))
        .unwrap_or(ContainerStart::new("run", None))
}

/// None for a job on one node.
fn srun_words(context: &Context, ranks: Option<u32>) -> Vec<String> {
    if !context.workload.spans_nodes() {
        return Vec::new();
    }
    let mut words = vec![
        "srun".to_owned(),
        format!("--nodes={}", context.workload.nodes),
    ];
    words.extend(ranks.map(|ranks| format!("--ntasks={ranks}")));
    let own_flags = &context.site.advice.multi_node.srun_flags;
    if let Some(MpiLaunch::OwnMpi(pmi)) = MpiLaunch::of(context) {
        words.push(format!("--mpi={}", pmi.plugin()));
        words.extend(
            own_flags
                .iter()
                .filter(|flag| !flag.starts_with("--mpi="))
                .cloned(),
        );
    } else {
        words.extend_from_slice(own_flags);
    }
    words
}

fn srun_notes(context: &Context) -> Vec<String> {
    if !context.workload.spans_nodes() {
        return Vec::new();
    }
    let title = MpiUse::of(context)
        .map(|used| used.title(context))
        .unwrap_or_default();
    let mut notes = vec![match MpiLaunch::of(context) {
        Some(MpiLaunch::HostMpi) => {
            format!("srun: the site's recipe puts the host's MPI in place of the image's {title}")
        }
        Some(MpiLaunch::OwnMpi(pmi)) => {
            format!(
                "--mpi={}: without it, or with --cleanenv, each task of {title} runs alone as rank 0",
                pmi.plugin()
            )
        }
        None => "srun: starts one container on each node; no MPI library was found in the image"
            .to_owned(),
    }];
    // Where there is a recipe, the site's notes are about that.
    let recipe = &context.site.advice.multi_node;
    if recipe.host_mpi.is_empty() || MpiLaunch::of(context) == Some(MpiLaunch::HostMpi) {
        notes.extend_from_slice(&recipe.notes);
    }
    notes
}

/// What a workflow engine passes to the runtime by itself.
fn engine_flags(context: &Context) -> &'static [&'static str] {
    match context.workload.workflow {
        Some(Workflow::Nextflow) => &["--no-home", "--pid"],
        Some(Workflow::Snakemake) => &["--home", "\"$PWD\""],
        None => &[],
    }
}

fn engine_note(context: &Context, flags: &RuntimeFlags) -> Option<String> {
    let engine = context.workload.workflow?;
    let runtime = if runtime_command(context.site) == "apptainer" {
        "apptainer"
    } else {
        "singularity"
    };
    let (switch, setting) = match engine {
        Workflow::Nextflow => (format!("-with-{runtime}"), format!("{runtime}.runOptions")),
        Workflow::Snakemake => (
            "--use-singularity".to_owned(),
            "--singularity-args".to_owned(),
        ),
    };
    let mut note = format!(
        "this tries the image as {} starts it under {switch}",
        engine.title()
    );
    if !flags.words.is_empty() {
        note += &format!("; put `{}` in {setting}", flags.words.join(" "));
    }
    Some(note)
}

/// The flags of the command: the site's own, and then those that the image calls for.
struct RuntimeFlags {
    /// Quoted for a shell.
    words: Vec<String>,
    reasons: Vec<String>,
}

impl RuntimeFlags {
    /// A flag that the site gives already is left as the site has it.
    fn add(&mut self, flag: &str, value: Option<&str>, reason: &str) {
        if self.words.iter().any(|word| word == flag) {
            return;
        }
        self.words.push(quote_if_needed(flag));
        self.words.extend(value.map(quote_if_needed));
        self.reasons.push(format!("{flag}: {reason}"));
    }
}

fn choose_flags(context: &Context) -> RuntimeFlags {
    let image = context.image;
    let mut flags = RuntimeFlags {
        words: context.site.advice.flags.clone(),
        reasons: Vec::new(),
    };
    if MpiLaunch::of(context).is_some() {
        flags
            .words
            .retain(|word| !CLEANING_FLAGS.contains(&word.as_str()));
    }
    if let Some(vendor) = software::flag_in_use(context) {
        let reason = format!("the image has {} software", vendor.toolkit());
        flags.add(vendor.flag(), None, &reason);
    }
    if let Some(word) = &Startup::of(context).relative_word {
        let workdir = image.working_directory();
        let reason = format!("the command finds `{word}` only there");
        flags.add("--pwd", Some(&workdir.to_string_lossy()), &reason);
    }
    // --cleanenv would also drop the variables by which Slurm assigns GPUs and MPI ranks.
    if let Some(variables) =
        variables_that_mislead(context).filter(|_| !needs_the_hosts_variables(context))
    {
        flags.add(
            "--cleanenv",
            None,
            &format!("keeps the host's {variables} out"),
        );
    }
    if let Some((volume, _)) = image.config.map("Volumes").first() {
        let reason = format!(
            "the image expects to write to {volume}; bind a folder there to keep the files"
        );
        flags.add("--writable-tmpfs", None, &reason);
    }
    if let Some(target) = written_at_start(context) {
        let reason = format!("the start-up writes to {}", target.display());
        flags.add("--writable-tmpfs", None, &reason);
    }
    if let Some(write) = tool_writes(context)
        .iter()
        .find(|write| write.needs_an_overlay())
    {
        flags.add(
            "--writable-tmpfs",
            None,
            &format!("{} {}", write.action, write.target.display()),
        );
    }
    let settings = settings_for_ranks(context);
    for setting in &settings {
        flags
            .words
            .extend(["--env".to_owned(), quote_if_needed(setting)]);
    }
    if !settings.is_empty() {
        flags.reasons.push("--env: tasks on one node are in separate containers, and cannot read each other's memory".into());
    }
    if let Some(hidden) = software_under_tmp(context) {
        let reason = format!("the host's /tmp would hide {}", hidden.display());
        flags.add("--no-mount", Some("tmp"), &reason);
    }
    flags
}

/// Names the host's variables that would mislead an interpreter which the job starts.
/// A compiled program has none, and would lose the job's OMP_NUM_THREADS to `--cleanenv`.
fn variables_that_mislead(context: &Context) -> Option<&'static str> {
    if Python::all(context).iter().any(|python| python.is_used) {
        return Some("PYTHONPATH and PYTHONHOME");
    }
    let mut starts = Startup::of(context)
        .invocations
        .iter()
        .filter(|start| start.is_job);
    starts.find_map(|start| match start.program.file_name()?.to_str()? {
        "R" | "Rscript" => Some("R_LIBS and R_PROFILE"),
        "perl" => Some("PERL5LIB and PERL5OPT"),
        "java" => Some("CLASSPATH and JAVA_TOOL_OPTIONS"),
        "julia" => Some("JULIA_DEPOT_PATH and JULIA_PROJECT"),
        "ruby" => Some("GEM_HOME and RUBYLIB"),
        "node" => Some("NODE_PATH and NODE_OPTIONS"),
        _ => None,
    })
}

/// A workflow engine passes variables of its own to each task.
fn needs_the_hosts_variables(context: &Context) -> bool {
    software::vendor_in_use(context).is_some()
        || MpiUse::of(context).is_some()
        || context.workload.spans_nodes()
        || context.workload.workflow.is_some()
}

fn written_at_start<'c>(context: &'c Context) -> Option<&'c Path> {
    if s6_init(context).is_some() {
        return Some(Path::new("/run"));
    }
    let write = StartupWrite::all(context)
        .iter()
        .find(|write| write.is_certain)?;
    Some(&write.target)
}

/// The first needed path that lies in a folder which every runtime mounts over.
fn software_under_tmp(context: &Context) -> Option<PathBuf> {
    Need::all(context)
        .iter()
        .filter(|need| !need.is_mention)
        .filter_map(|need| context.rootfs.canonical(&need.path))
        .find(|path| {
            TEMPORARY_FOLDERS
                .iter()
                .any(|folder| path.starts_with(folder))
        })
}

/// `apptainer`, `singularity`, or whatever the site has its users type.
fn runtime_command(site: &Site) -> &str {
    if let Some(command) = &site.advice.command {
        return command;
    }
    match &site.runtime {
        Some(runtime) => runtime.command(),
        None => "apptainer",
    }
}

/// Where the SIF is when it runs, quoted for a shell. Some sites run images only from a folder of their own.
fn location_at_site(site: &Site, sif: &str) -> String {
    let Some(template) = &site.advice.image_path else {
        return quote_if_needed(sif);
    };
    let file_name = Path::new(sif).file_name().unwrap_or_default();
    fill_in_image(template, &file_name.to_string_lossy())
}

fn fill_in_image(template: &str, sif: &str) -> String {
    template.replace("{image}", &quote_if_needed(sif))
}

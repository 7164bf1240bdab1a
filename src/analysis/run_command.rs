//! The command that runs this image at this site, with a reason for each flag.

use std::path::{Path, PathBuf};

use super::context::Context;
use super::gpu::software;
use super::index::Index;
use super::needs::Need;
use super::python::interpreters::Python;
use super::startup::trace::Startup;
use crate::formats::shell::quote::quote_if_needed;
use crate::model::report::RunCommand;
use crate::target::site::Site;

/// Host folders that every runtime mounts over the image's.
pub const ALWAYS_BOUND: [&str; 2] = ["/tmp", "/var/tmp"];

/// The command that builds `sif` from an archive or a definition file.
pub fn build_command(site: &Site, sif: &str, from: &str, is_definition: bool) -> String {
    let runtime = runtime_command(site);
    // SingularityCE builds a definition file only as root or with --fakeroot.
    let flag = if is_definition && runtime != "apptainer" {
        " --fakeroot"
    } else {
        ""
    };
    let sif = quote_if_needed(sif);
    let from = quote_if_needed(from);
    format!("{runtime} build{flag} {sif} {from}")
}

/// The site's own preparations, and then the command that starts `sif`.
pub fn run_command(context: &Context, sif: &str) -> RunCommand {
    let image = context.image;
    let site = context.site;
    let flags = choose_flags(context);
    let has_command = image.has_own_runscript || !image.command.words().is_empty();
    let job = &context.workload.commands;
    let action = if job.is_empty() {
        if has_command { "run" } else { "shell" }
    } else if Startup::of(context).job_needs_entrypoint {
        "run"
    } else {
        "exec"
    };

    let mut words = vec![runtime_command(site).to_owned(), action.to_owned()];
    words.extend(flags.words);
    words.push(location_at_site(site, sif));

    let mut commands = Vec::new();
    for template in &site.advice.before {
        commands.push(fill_in_image(template, sif));
    }
    let start = words.join(" ");
    for command in job {
        commands.push(format!(
            "{start} {}",
            command.for_the_runtime(context.rootfs)
        ));
    }
    if job.is_empty() {
        commands.push(start);
    }

    let mut notes = flags.reasons;
    notes.extend_from_slice(&site.advice.notes);
    RunCommand { commands, notes }
}

/// The flags of the command: the site's own, and then those that the image calls for.
struct Flags {
    /// Quoted for a shell.
    words: Vec<String>,
    reasons: Vec<String>,
}

impl Flags {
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

fn choose_flags(context: &Context) -> Flags {
    let image = context.image;
    let mut flags = Flags {
        words: context.site.advice.flags.clone(),
        reasons: Vec::new(),
    };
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
    let uses_python = Python::all(context).iter().any(|python| python.is_used);
    if uses_python && !uses_gpus_or_mpi(context) {
        let reason = "keeps the host's PYTHONPATH and PYTHONHOME out";
        flags.add("--cleanenv", None, reason);
    }
    if let Some((volume, _)) = image.config.map("Volumes").first() {
        let reason = format!(
            "the image expects to write to {volume}; bind a folder there to keep the files"
        );
        flags.add("--writable-tmpfs", None, &reason);
    }
    if let Some(hidden) = software_under_tmp(context) {
        let reason = format!("the host's /tmp would hide {}", hidden.display());
        flags.add("--no-mount", Some("tmp"), &reason);
    }
    flags
}

fn uses_gpus_or_mpi(context: &Context) -> bool {
    let mut libraries = Index::of(context).libraries.keys();
    software::vendor_in_use(context).is_some() || libraries.any(|name| name.starts_with("libmpi"))
}

/// The first needed path that lies in a folder which every runtime mounts over.
fn software_under_tmp(context: &Context) -> Option<PathBuf> {
    Need::all(context)
        .iter()
        .filter(|need| !need.is_mention)
        .filter_map(|need| context.rootfs.canonical(&need.path))
        .find(|path| ALWAYS_BOUND.iter().any(|folder| path.starts_with(folder)))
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

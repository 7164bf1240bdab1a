//! The command that runs this image at this site, with a reason for each flag.

use std::path::Path;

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

fn command_name(site: &Site) -> &str {
    site.advice
        .command
        .as_deref()
        .or(site.runtime.as_ref().map(|runtime| runtime.command()))
        .unwrap_or("apptainer")
}

pub fn build_command(site: &Site, sif: &str, from: &str, is_definition: bool) -> String {
    // SingularityCE builds a definition file only as root or with --fakeroot.
    let flag = if is_definition && command_name(site) != "apptainer" {
        " --fakeroot"
    } else {
        ""
    };
    format!(
        "{} build{flag} {} {}",
        command_name(site),
        quote_if_needed(sif),
        quote_if_needed(from)
    )
}

pub fn run_command(context: &Context, sif: &str) -> RunCommand {
    let (image, advice) = (context.image, &context.site.advice);
    let (mut flags, mut notes) = (advice.flags.clone(), Vec::new());
    let mut add = |flag: &[&str], reason: String| {
        if !flags.iter().any(|known| known == flag[0]) {
            flags.extend(flag.iter().map(|word| quote_if_needed(word)));
            notes.push(format!("{}: {reason}", flag[0]));
        }
    };
    if let Some(vendor) = software::flag_in_use(context) {
        add(
            &[vendor.flag()],
            format!("the image has {} software", vendor.toolkit()),
        );
    }
    if let Some(word) = &Startup::of(context).relative_word {
        add(
            &["--pwd", &image.working_directory().to_string_lossy()],
            format!("the command finds `{word}` only there"),
        );
    }
    // It would also drop the variables by which Slurm assigns GPUs and MPI ranks.
    let needs_scheduler = software::vendor_in_use(context).is_some()
        || Index::of(context)
            .libraries
            .keys()
            .any(|name| name.starts_with("libmpi"));
    if Python::all(context).iter().any(|python| python.is_used) && !needs_scheduler {
        add(
            &["--cleanenv"],
            "keeps the host's PYTHONPATH and PYTHONHOME out".into(),
        );
    }
    if let Some((volume, _)) = image.config.map("Volumes").first() {
        add(
            &["--writable-tmpfs"],
            format!(
                "the image expects to write to {volume}; bind a folder there to keep the files"
            ),
        );
    }
    let mut software = Need::all(context)
        .iter()
        .filter(|need| !need.is_mention)
        .filter_map(|need| context.rootfs.canonical(&need.path));
    if let Some(hidden) =
        software.find(|path| ALWAYS_BOUND.iter().any(|folder| path.starts_with(folder)))
    {
        add(
            &["--no-mount", "tmp"],
            format!("the host's /tmp would hide {}", hidden.display()),
        );
    }
    let fill = |template: &str, sif: &str| template.replace("{image}", &quote_if_needed(sif));
    let file_name = Path::new(sif)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let location = advice
        .image_path
        .as_ref()
        .map_or(quote_if_needed(sif), |template| fill(template, &file_name));
    let has_command = image.has_own_runscript || !image.command.words().is_empty();
    let words = [
        command_name(context.site),
        if has_command { "run" } else { "shell" },
    ]
    .into_iter()
    .chain(flags.iter().map(String::as_str))
    .chain([location.as_str()]);
    let commands = advice
        .before
        .iter()
        .map(|step| fill(step, sif))
        .chain([words.collect::<Vec<_>>().join(" ")])
        .collect();
    RunCommand {
        commands,
        notes: notes.into_iter().chain(advice.notes.clone()).collect(),
    }
}

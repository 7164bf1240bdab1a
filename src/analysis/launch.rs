//! The command that runs this image at this site, with a reason for each flag.

use std::path::Path;

use super::{Context, gpu};
use crate::report::RunCommand;
use crate::shell::quote_if_needed;
use crate::site::Site;

/// Host folders that every runtime mounts over the image's.
pub const ALWAYS_BOUND: [&str; 2] = ["/tmp", "/var/tmp"];

fn command_name(site: &Site) -> &str {
    site.advice.command.as_deref().or(site.runtime.as_ref().map(|runtime| runtime.command())).unwrap_or("apptainer")
}

pub fn build_command(site: &Site, sif: &str, from: &str, is_definition: bool) -> String {
    // SingularityCE builds a definition file only as root or with --fakeroot.
    let flag = if is_definition && command_name(site) != "apptainer" { " --fakeroot" } else { "" };
    format!("{} build{flag} {} {}", command_name(site), quote_if_needed(sif), quote_if_needed(from))
}

pub fn run_command(context: &Context, image: &str) -> RunCommand {
    let (subject, advice) = (context.subject, &context.site.advice);
    let (mut flags, mut notes) = (advice.flags.clone(), Vec::new());
    let mut add = |flag: &[&str], reason: String| {
        if !flags.iter().any(|known| known == flag[0]) {
            flags.extend(flag.iter().map(|word| quote_if_needed(word)));
            notes.push(format!("{}: {reason}", flag[0]));
        }
    };
    if let Some(vendor) = gpu::flag_in_use(context) {
        add(&[vendor.flag()], format!("the image has {} software", vendor.toolkit()));
    }
    if let Some(word) = &context.startup().relative_word {
        add(
            &["--pwd", &subject.working_directory().to_string_lossy()],
            format!("the command finds `{word}` only there"),
        );
    }
    // It would also drop the variables by which Slurm assigns GPUs and MPI ranks.
    let needs_scheduler = gpu::vendor_in_use(context).is_some()
        || context.index().libraries.keys().any(|name| name.starts_with("libmpi"));
    if context.pythons().iter().any(|python| python.is_used) && !needs_scheduler {
        add(&["--cleanenv"], "keeps the host's PYTHONPATH and PYTHONHOME out".into());
    }
    if let Some((volume, _)) = subject.source.config.map("Volumes").first() {
        add(
            &["--writable-tmpfs"],
            format!("the image expects to write to {volume}; bind a folder there to keep the files"),
        );
    }
    let mut software =
        context.needs().iter().filter(|need| !need.is_mention).filter_map(|need| context.rootfs.canonical(&need.path));
    if let Some(hidden) = software.find(|path| ALWAYS_BOUND.iter().any(|folder| path.starts_with(folder))) {
        add(&["--no-mount", "tmp"], format!("the host's /tmp would hide {}", hidden.display()));
    }
    let fill = |template: &str, image: &str| template.replace("{image}", &quote_if_needed(image));
    let file_name = Path::new(image).file_name().unwrap_or_default().to_string_lossy();
    let location = advice.image_path.as_ref().map_or(quote_if_needed(image), |template| fill(template, &file_name));
    let has_command = subject.has_own_runscript || !subject.command.words().is_empty();
    let words = [command_name(context.site), if has_command { "run" } else { "shell" }]
        .into_iter()
        .chain(flags.iter().map(String::as_str))
        .chain([location.as_str()]);
    let commands =
        advice.before.iter().map(|step| fill(step, image)).chain([words.collect::<Vec<_>>().join(" ")]).collect();
    RunCommand { commands, notes: notes.into_iter().chain(advice.notes.clone()).collect() }
}

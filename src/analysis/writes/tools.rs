//! Tools that write into the image although the job only asks them to run something.

use std::path::{Path, PathBuf};

use super::environments::{conda_run, pixi_run, uv_run};
use super::table::TABLE;
use super::tool_write::ToolWrite;
use crate::analysis::context::Context;
use crate::analysis::demand::Demand;
use crate::analysis::index::Index;
use crate::analysis::mounts::{Location, Mounts};
use crate::analysis::programs::Program;
use crate::analysis::startup::changes::ChangeKind;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::home::home_under_docker;
use crate::analysis::startup::invocation::Invocation;
use crate::analysis::startup::trace::Startup;
use crate::image::rootfs::tree::Rootfs;
use crate::model::finding::Severity;

/// Returns the writes into the image, each once, with the likeliest first.
pub fn tool_writes<'c>(context: &'c Context) -> &'c [ToolWrite] {
    context.remember(find).as_slice()
}

fn find(context: &Context) -> Vec<ToolWrite> {
    let startup = Startup::of(context);
    let mut writes = Vec::new();
    for start in &startup.invocations {
        let is_on_the_way = start.is_job || startup.job_needs_entrypoint;
        let most = if is_on_the_way {
            Demand::Likely
        } else {
            Demand::Optional
        };
        writes.extend(
            of_start(context, start)
                .into_iter()
                .map(|write| write.at_most(most)),
        );
    }
    for start in Program::all(context)
        .iter()
        .flat_map(|program| &program.trace.invocations)
    {
        writes.extend(
            of_start(context, start)
                .into_iter()
                .map(|write| write.at_most(Demand::Optional)),
        );
    }
    writes.extend(matlab_archives(context));
    writes.extend(in_caches(context));
    writes.retain(|write| Mounts::of(context).location(&write.target) == Location::Image);
    writes.sort_by_key(|write| std::cmp::Reverse(write.demand));
    let mut seen = std::collections::HashSet::new();
    writes.retain(|write| seen.insert(write.target.clone()));
    writes
}

fn of_start(context: &Context, start: &Invocation) -> Vec<ToolWrite> {
    let name = start
        .program
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    match &*name {
        "uv" => uv_run(context, start),
        "pixi" => Vec::from_iter(pixi_run(context, start)),
        "conda" | "mamba" => Vec::from_iter(conda_run(context, start)),
        _ => {
            let rows = TABLE.server.iter().filter(|row| row.program == name);
            rows.map(|row| {
                ToolWrite::new(
                    format!("`{name}` keeps its state in"),
                    &row.folder,
                    &row.error,
                )
            })
            .collect()
        }
    }
}

/// A program that MATLAB compiled with `-C` unpacks the archive beside it at its first start, and locks it at each.
fn matlab_archives(context: &Context) -> Vec<ToolWrite> {
    const NO_LOCK: &str = "MCR_INHIBIT_CTF_LOCK";
    let rootfs = context.rootfs;
    let mut writes = Vec::new();
    for archive in &Index::of(context).matlab_archives {
        let program = archive.with_extension("");
        if !rootfs.is_file(&program) {
            continue;
        }
        let unpacked = PathBuf::from(format!("{}_mcr", program.display()));
        let action = |verb| format!("the MATLAB program {} {verb}", program.display());
        if !rootfs.is_directory(&unpacked) {
            let write = ToolWrite::new(
                action("unpacks its code into"),
                unpacked,
                "Failed to create a directory required to extract the CTF file",
            );
            writes.push(write.avoided_by("start it once as the image is built"));
        } else if Environment::of(context).get(NO_LOCK).is_none() {
            let write = ToolWrite::new(
                action("takes a lock in"),
                unpacked,
                "Unable to obtain exclusive lock on CTF directory",
            );
            writes.push(write.unless_set(NO_LOCK, "1").at_most(Demand::Optional));
        }
    }
    writes
}

/// Finds the caches that `write-cache` cannot move: a filled one that is locked even for reading, and one that a
/// start-up script names anew at each start.
fn in_caches(context: &Context) -> Vec<ToolWrite> {
    let mut writes = Vec::new();
    for cache in TABLE
        .cache
        .iter()
        .filter(|cache| cache.without != Severity::Note)
    {
        for name in &cache.names {
            let of_image = Environment::of(context)
                .get(name)
                .and_then(|value| value.split(':').next());
            if let Some(folder) = of_image
                .filter(|folder| cache.is_locked && holds_a_file(context.rootfs, Path::new(folder)))
            {
                writes.push(ToolWrite::new(
                    format!("{name} names a store that is locked even for reading, in"),
                    folder,
                    "Read-only file system",
                ));
            }
            let Some(folder) =
                set_by_a_script(context, name).filter(|folder| Some(folder.as_str()) != of_image)
            else {
                continue;
            };
            if cache.is_locked
                || cache.is_a_list
                || !holds_a_file(context.rootfs, Path::new(&folder))
            {
                let write = ToolWrite::new(
                    format!("a start-up script sets {name}, so that programs write to"),
                    folder,
                    "Read-only file system",
                );
                let is_used = cache.programs.is_empty()
                    || Startup::of(context).invocations.iter().any(|start| {
                        start.is_job
                            && cache
                                .programs
                                .iter()
                                .any(|name| start.program.ends_with(name))
                    });
                writes.push(write.at_most(if is_used {
                    Demand::Likely
                } else {
                    Demand::Optional
                }));
            }
        }
    }
    writes
}

/// The first folder in a variable as the job's last program gets it, or else as the entrypoint leaves it.
fn set_by_a_script(context: &Context, name: &str) -> Option<String> {
    let startup = Startup::of(context);
    let of_entrypoint = || {
        startup
            .set_by_entrypoint
            .iter()
            .find_map(|change| match &change.kind {
                ChangeKind::Text(text) if change.name == name && startup.job_needs_entrypoint => {
                    text.split(':').next().map(String::from)
                }
                _ => None,
            })
    };
    let value = startup
        .invocations
        .iter()
        .rfind(|start| start.is_job)
        .map(|start| start.variable(name));
    let of_job = value.and_then(|value| match value.likely() {
        Some(text) => text.split(':').next().map(String::from),
        None => value.as_search_path().iter().next().map(String::from),
    });
    // A script that spells the folder with `$HOME` gets the caller's home, and not the one that it had under Docker.
    let home = home_under_docker(context.image);
    of_job
        .or_else(of_entrypoint)
        .filter(|folder| !Path::new(folder).starts_with(&home))
}

/// Whether any file below a folder has content.
pub fn holds_a_file(rootfs: &Rootfs, folder: &Path) -> bool {
    let mut is_found = false;
    if let Some(id) = rootfs.find(folder) {
        rootfs.walk(folder, id, &mut |_, id| {
            is_found |= rootfs[id].file_size() > Some(0);
            !is_found
        });
    }
    is_found
}

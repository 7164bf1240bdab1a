//! The files that only GPUs other than the target's would read.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::kept_gpus::KeptGpus;
use super::links::Link;
use super::table::TABLE;
use crate::analysis::context::Context;
use crate::analysis::gpu::side_files::{SideFiles, gpus_as_seen, overriding_gpu, target_of_path};
use crate::analysis::index::Index;
use crate::cluster::gpu::{Gpu, known_amd_processors};
use crate::cluster::vendor::Vendor;
use crate::common::text::list;
use crate::image::rootfs::tree::{Id, Rootfs};
use crate::model::finding::Severity;

/// What `--slim` does about GPUs' files.
pub enum OtherGpus {
    /// The image has no files for single GPUs, or none that can go.
    Nothing,
    /// It has some, and the target's GPUs are unknown.
    TargetUnknown,
    /// The target's GPUs would be left with no files. The text says why.
    Refused(String),
    Found(OtherGpuFiles),
}

/// The files that can go, and the GPUs whose files stay.
pub struct OtherGpuFiles {
    /// Files, links, and folders that hold nothing else.
    pub paths: Vec<PathBuf>,
    /// The GPUs and families that they are for.
    pub targets: BTreeSet<String>,
    pub kept: Vec<Gpu>,
}

/// Each file that can go, with the targets that it is for.
type Candidates = BTreeMap<PathBuf, Vec<String>>;

/// Finds the files that are only for GPUs which the target does not have.
pub fn find(context: &Context) -> OtherGpus {
    let mut sets: Vec<&SideFiles> = SideFiles::all(context).iter().collect();
    sets.retain(|set| !set.files.is_empty());
    let single_files = single_files(context);
    if sets.is_empty() && single_files.is_empty() {
        return OtherGpus::Nothing;
    }
    if context.site.gpus().is_empty() {
        return OtherGpus::TargetUnknown;
    }
    let mut seen = gpus_as_seen(context);
    seen.retain(|gpu| gpu.vendor() == Vendor::Amd);
    if let Some(cause) = why_none_would_be_left(context, &sets, &seen) {
        return OtherGpus::Refused(cause);
    }

    // A job may unset the override, so the GPUs' own files stay too.
    let mut kept = context.site.gpus().to_vec();
    kept.extend(overriding_gpu(context));
    kept.retain(|gpu| gpu.vendor() == Vendor::Amd && !KeptGpus::of(context).leaves_out(gpu));

    let mut candidates = single_files;
    // A library that lacks the target's GPUs keeps its files, so that a later check can still say what it lacks.
    sets.retain(|set| !is_missed(set, &seen, Severity::Warning));
    for file in sets.iter().flat_map(|set| &set.files) {
        candidates.insert(file.path.clone(), file.targets.clone());
    }
    candidates.retain(|_, targets| targets.iter().all(|target| is_for_others(target, &kept)));
    let folders: BTreeSet<&Path> = sets.iter().map(|set| set.folder.as_path()).collect();
    spare_what_links_lead_to(context, &folders, &mut candidates);
    if candidates.is_empty() {
        return OtherGpus::Nothing;
    }
    OtherGpus::Found(OtherGpuFiles {
        targets: candidates.values().flatten().cloned().collect(),
        paths: with_emptied_folders(context.rootfs, &folders, candidates.into_keys().collect()),
        kept,
    })
}

/// Guesses from the path alone whether a file is only for other GPUs. It serves while the layers are still being read.
pub fn seems_for_others(path: &Path, gpus: &[Gpu]) -> bool {
    target_of_path(path).is_some_and(|target| is_for_others(&target, gpus))
}

/// Whether a target is known and is none of the kept GPUs.
/// An unknown target could be a family of the kept GPUs, so its files stay.
fn is_for_others(target: &str, kept: &[Gpu]) -> bool {
    static KNOWN: LazyLock<Vec<Gpu>> = LazyLock::new(|| {
        let old = TABLE.old_processors.iter().map(String::as_str);
        let names = known_amd_processors().chain(old);
        names.filter_map(|name| Gpu::parse(name).ok()).collect()
    });
    let is_among = |gpus: &[Gpu]| gpus.iter().any(|gpu| gpu.is_one_of(target));
    is_among(&KNOWN) && !is_among(kept)
}

/// Whether the library should have files for the GPUs and has none, with an effect that is at least this severe.
fn is_missed(set: &SideFiles, gpus: &[Gpu], severity: Severity) -> bool {
    set.library.without >= severity
        && gpus.iter().any(|gpu| set.library.is_made_for(gpu))
        && gpus.iter().all(|gpu| set.supports(gpu) == Some(false))
}

/// Returns why slimming would leave the target with no kernel files, or `None` if it would not.
/// `gpus` are the target's AMD GPUs.
fn why_none_would_be_left(context: &Context, sets: &[&SideFiles], gpus: &[Gpu]) -> Option<String> {
    let named = list(context.site.gpus(), 4);
    if gpus.is_empty() {
        return Some(format!(
            "the image's kernel files are for AMD GPUs, and the target has {named}"
        ));
    }
    let earlier = KeptGpus::of(context);
    if gpus.iter().all(|gpu| earlier.leaves_out(gpu)) {
        return Some(format!(
            "the image was slimmed for {} before, and has no files for {named}",
            list(earlier.names(), 4)
        ));
    }
    let is_served = |set: &SideFiles| gpus.iter().any(|gpu| set.supports(gpu) != Some(false));
    // Of several copies of a library, one is enough.
    let served: HashSet<&str> = sets
        .iter()
        .filter(|set| is_served(set))
        .map(|set| set.title.as_str())
        .collect();
    let is_decisive = |set: &SideFiles| served.is_empty() || is_missed(set, gpus, Severity::Error);
    let lacking = sets
        .iter()
        .find(|set| !served.contains(set.title.as_str()) && is_decisive(set))?;
    Some(format!(
        "{} has no files for {named}, only for {}",
        lacking.title,
        list(lacking.targets(), 16)
    ))
}

/// Finds the files that name their GPU and lie outside any folder of side files.
/// A file that a binary links against is left out.
fn single_files(context: &Context) -> Candidates {
    let mut files = Candidates::new();
    context.rootfs.walk_all(|path, id| {
        if !context.rootfs[id].is_directory()
            && let Some(target) = target_of_single_file(path)
        {
            files.insert(path.into(), vec![target.to_owned()]);
        }
    });
    if !files.is_empty() {
        let binaries = Index::of(context).binaries.iter();
        let needed: HashSet<&Path> = binaries
            .flat_map(|binary| &binary.elf.needed)
            .map(Path::new)
            .collect();
        files.retain(|path, _| {
            !path
                .file_name()
                .is_some_and(|name| needed.contains(Path::new(name)))
        });
    }
    files
}

fn target_of_single_file(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    let row = TABLE
        .gpu_file
        .iter()
        .find(|row| name.starts_with(&row.start))?;
    name.strip_suffix(&row.end)?.rsplit('_').next()
}

/// Removes from the candidates whatever a remaining link leads to.
/// People make a GPU borrow another's files by linking to them, or to their folder.
fn spare_what_links_lead_to(
    context: &Context,
    folders: &BTreeSet<&Path>,
    candidates: &mut Candidates,
) {
    let links: HashMap<&Path, &Link> = Link::all(context)
        .iter()
        .map(|link| (link.path.as_path(), link))
        .collect();
    let mut staying: Vec<&Link> = links.values().copied().collect();
    staying.retain(|link| !candidates.contains_key(&link.path));
    while let Some(link) = staying.pop() {
        for place in &link.leads_through {
            // A link to the library's whole folder, or to one above it, says nothing about a GPU.
            if !is_inside(place, folders) && !candidates.contains_key(place) {
                continue;
            }
            let from_place = candidates.range(place.clone()..).map(|(path, _)| path);
            let spared: Vec<PathBuf> = from_place
                .take_while(|path| path.starts_with(place))
                .cloned()
                .collect();
            for path in spared {
                candidates.remove(&path);
                staying.extend(links.get(path.as_path()));
            }
        }
    }
}

/// Whether a path lies strictly below one of these folders.
fn is_inside(path: &Path, folders: &BTreeSet<&Path>) -> bool {
    path.ancestors()
        .skip(1)
        .any(|above| folders.contains(above))
}

/// Returns the paths to remove, with a folder in place of its content where all of that content goes.
fn with_emptied_folders(
    rootfs: &Rootfs,
    folders: &BTreeSet<&Path>,
    mut paths: BTreeSet<PathBuf>,
) -> Vec<PathBuf> {
    let mut inner_folders: Vec<(PathBuf, Id)> = Vec::new();
    for &folder in folders {
        let Some(id) = rootfs.find(folder) else {
            continue;
        };
        rootfs.walk(folder, id, &mut |path, id| {
            if rootfs[id].is_directory() {
                inner_folders.push((path.into(), id));
            }
            true
        });
    }
    // Children before their parents.
    for (folder, id) in inner_folders.into_iter().rev() {
        let children: Vec<PathBuf> = rootfs
            .children(id)
            .map(|(name, _)| folder.join(name))
            .collect();
        if !children.is_empty() && children.iter().all(|child| paths.contains(child)) {
            for child in &children {
                paths.remove(child);
            }
            paths.insert(folder);
        }
    }
    paths.into_iter().collect()
}

//! Everything that `--slim` would leave out, and how much that saves.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::caches::{self, CacheFolder};
use super::other_gpus::{self, OtherGpus};
use crate::analysis::context::Context;
use crate::cluster::gpu::Gpu;
use crate::common::text::{list, size};
use crate::image::rootfs::tree::Rootfs;

/// What `--slim` would do to an image for one target.
pub struct SlimPlan {
    pub cuts: Vec<Cut>,
    /// The GPUs whose files stay. Empty where no GPU's files go.
    pub kept_gpus: Vec<Gpu>,
    /// The image has files for single GPUs, and all stay because the target's are unknown.
    pub needs_gpus: bool,
    /// Why it must not be done.
    pub refusal: Option<String>,
    /// Notes on the caches that stay.
    pub notes: Vec<String>,
}

/// One kind of file that goes.
pub struct Cut {
    /// Such as "pip's download cache in /root/.cache/pip".
    pub title: String,
    pub paths: Vec<PathBuf>,
    /// The bytes that it saves, before compression. A file that keeps another name saves nothing.
    pub bytes: u64,
}

impl Cut {
    pub fn description(&self) -> String {
        format!("{} ({})", self.title, size(self.bytes))
    }
}

impl SlimPlan {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(Self::make)
    }

    pub fn saved_bytes(&self) -> u64 {
        self.cuts.iter().map(|cut| cut.bytes).sum()
    }

    pub fn make(context: &Context) -> Self {
        let mut plan = Self {
            cuts: Vec::new(),
            kept_gpus: Vec::new(),
            needs_gpus: false,
            refusal: None,
            notes: Vec::new(),
        };
        match other_gpus::find(context) {
            OtherGpus::Nothing => {}
            OtherGpus::TargetUnknown => plan.needs_gpus = true,
            OtherGpus::Refused(cause) => {
                plan.refusal = Some(cause);
                return plan;
            }
            OtherGpus::Found(files) => {
                plan.add_cut(
                    format!("the kernel files for {}", list(&files.targets, 6)),
                    files.paths,
                );
                plan.kept_gpus = files.kept;
            }
        }
        for CacheFolder {
            tool,
            folder,
            contents,
            user,
        } in caches::find(context)
        {
            let title = format!("{tool}'s download cache in {}", folder.display());
            match user {
                Some(user) => plan
                    .notes
                    .push(format!("{title} stays, because {user} leads into it")),
                None => plan.add_cut(title, contents),
            }
        }
        count_savings(context.rootfs, &mut plan.cuts);
        plan
    }

    fn add_cut(&mut self, title: String, paths: Vec<PathBuf>) {
        self.cuts.push(Cut {
            title,
            paths,
            bytes: 0,
        });
    }
}

/// Sets how many bytes each cut saves. A file counts for the cut that removes its last name.
fn count_savings(rootfs: &Rootfs, cuts: &mut [Cut]) {
    if cuts.is_empty() {
        return;
    }
    let mut name_counts = vec![0_u32; rootfs.all_inodes().len()];
    rootfs.walk_all(|_, id| name_counts[id as usize] += 1);
    // One cut can lie within another, as a ROCm package does in conda's cache.
    let mut counted = HashSet::new();
    for cut in cuts {
        for path in &cut.paths {
            let Some(id) = rootfs.resolve_link(path).and_then(|found| found.id) else {
                continue;
            };
            let mut take_name = |path: &Path, id| {
                if !counted.insert(path.to_owned()) {
                    return false;
                }
                name_counts[id as usize] -= 1;
                if name_counts[id as usize] == 0 {
                    cut.bytes += rootfs[id].file_size().unwrap_or(0);
                }
                true
            };
            if take_name(path, id) {
                rootfs.walk(path, id, &mut take_name);
            }
        }
    }
}

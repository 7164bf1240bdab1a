//! Where the image's symbolic links lead, since what one leads to must stay.

use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::image::rootfs::tree::Kind;

/// One symbolic link.
pub struct Link {
    pub path: PathBuf,
    /// The link's target, and each link that is passed on the way there. The folders in these paths hold no links.
    pub leads_through: Vec<PathBuf>,
}

impl Link {
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(Self::find).as_slice()
    }

    fn find(context: &Context) -> Vec<Self> {
        let rootfs = context.rootfs;
        let mut links = Vec::new();
        rootfs.walk_all(|path, id| {
            let Kind::Symlink(target) = &rootfs[id].kind else {
                return;
            };
            let mut reached = path.parent().unwrap_or(Path::new("/")).to_owned();
            let mut leads_through = Vec::new();
            let mut steps = target.components().peekable();
            while let Some(step) = steps.next() {
                reached.push(step);
                let Some(found) = rootfs.resolve_link(&reached) else {
                    break;
                };
                let is_link = found
                    .id
                    .is_some_and(|id| matches!(rootfs[id].kind, Kind::Symlink(_)));
                if is_link || steps.peek().is_none() {
                    leads_through.push(found.path.clone());
                }
                reached = found.path;
            }
            links.push(Self {
                path: path.into(),
                leads_through,
            });
        });
        links
    }
}

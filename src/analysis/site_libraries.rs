//! The libraries that a site's own binds may bring into a container.

use std::path::Path;

use super::context::Context;
use super::gpu::host_libraries::is_of_the_host_mpi;
use super::mounts::is_the_users;
use super::startup::trace::Startup;
use crate::formats::elf::file::Elf;

/// How a library that the image lacks can come from the host.
pub enum SiteSupply<'a> {
    /// The site binds a file of that name.
    File,
    /// The site's recipe for several nodes brings it.
    Recipe,
    /// The site binds this folder, and the loader searches it. What it holds is not known.
    Folder(&'a str),
}

impl<'a> SiteSupply<'a> {
    /// Returns how the site could supply a library that `requester` needs, or `None` if it cannot.
    pub fn of(context: &'a Context, library: &str, requester: &'a Elf) -> Option<Self> {
        let site = context.site;
        let recipe = &site.advice.multi_node;
        let mut binds: Vec<&String> = site.binds.iter().collect();
        if binds.iter().any(|bind| Path::new(bind).ends_with(library)) {
            return Some(Self::File);
        }
        if context.workload.spans_nodes() && !recipe.host_mpi.is_empty() {
            if site
                .mpi
                .is_some_and(|host| is_of_the_host_mpi(host, library))
            {
                return Some(Self::Recipe);
            }
            binds.extend(&recipe.host_mpi_binds);
        }
        // The user's own folders hold no library that a site would vouch for.
        binds.retain(|bind| !is_the_users(Path::new(bind)));

        let library_path = Some(&Startup::of(context).library_path.folders);
        let search_paths = [
            library_path,
            requester.rpath.as_ref(),
            requester.runpath.as_ref(),
        ];
        let mut folders = search_paths
            .into_iter()
            .flatten()
            .flat_map(|path| path.split(':'));
        let bound =
            folders.find(|folder| binds.iter().any(|bind| Path::new(folder).starts_with(bind)))?;
        Some(Self::Folder(bound))
    }
}

//! Whether the host's `fakeroot` runs in an image.

use super::context::Context;
use super::image_libc::image_libc;
use crate::common::version::Version;

/// Every program that is linked against one of these releases of glibc needs that release.
const BREAKING_RELEASES: [[u32; 2]; 2] = [[2, 34], [2, 33]];

/// Returns the glibc release that the host's `faked` needs, if the image has a `%post` and an older glibc.
///
/// Apptainer runs `%post` under that program for a user who has no subordinate ids. SingularityCE never does.
pub fn glibc_that_fakeroot_lacks(context: &Context) -> Option<Version> {
    let site = context.site;
    let has_post = context.image.definition.as_ref()?.runs_commands();
    // No runtime builds a SIF that sifready writes itself.
    let is_built_here = context.output.writes_runscript;
    if !has_post
        || is_built_here
        || site.lacks_fakeroot()
        || site
            .runtime
            .as_ref()
            .is_some_and(|runtime| !runtime.is_apptainer)
    {
        return None;
    }
    let image = image_libc(context)?.glibc_version()?;
    glibc_that_fakeroot_needs(site.glibc.as_ref()).filter(|needed| image < needed)
}

/// The oldest glibc in which the `fakeroot` of a host with this glibc starts. `None` where any will do.
pub fn glibc_that_fakeroot_needs(host: Option<&Version>) -> Option<Version> {
    let mut releases = BREAKING_RELEASES
        .iter()
        .map(|parts| Version::from_parts(parts));
    releases.find(|release| host.is_none_or(|host| host >= release))
}

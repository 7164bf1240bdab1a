//! What the lock inside an image says about the packages that earlier jobs added.

use std::collections::BTreeSet;

use crate::formats::pip::pylock::{Lock, LockedPackage};
use crate::image::Image;

/// Where the image records the wheels that were added to it.
pub const LOCK_IN_IMAGE: &str = "/.singularity.d/pylock.toml";

/// The names of the packages that sifready has fetched from an index, in this job or an earlier one.
pub fn added_from_an_index(image: &Image) -> BTreeSet<String> {
    let lock = image
        .rootfs
        .text(LOCK_IN_IMAGE)
        .and_then(|text| Lock::parse(&text).ok());
    let was_fetched = |package: &LockedPackage| {
        package
            .wheels
            .iter()
            .chain(&package.sdist)
            .any(|file| file.url.is_some())
    };
    let earlier = lock
        .into_iter()
        .flat_map(|lock| lock.packages)
        .filter(was_fetched);
    let mut names: BTreeSet<String> = earlier.map(|package| package.name).collect();
    for addition in &image.added {
        let Some(name) = &addition.name else { continue };
        if addition
            .index
            .as_ref()
            .is_some_and(|index| !index.starts_with('/'))
        {
            names.insert(name.clone());
        } else {
            names.remove(name);
        }
    }
    names
}

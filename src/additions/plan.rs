//! All that is to be added to one input. What can be found wrong is found here, before any layer is read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::copy::FileCopy;
use super::listing::{Links, Listing};
use super::request::AdditionRequest;
use super::workbench::Workbench;
use crate::common::error::Result;
use crate::common::resources::Resources;
use crate::formats::oci::digest::{Digest, Hasher};
use crate::image::Image;

/// The additions, with the files on this machine listed.
pub struct AdditionPlan {
    copies: Vec<FileCopy>,
}

impl AdditionPlan {
    /// `output` is left out of any folder that is added.
    pub fn new(request: &AdditionRequest, output: Option<&Path>) -> Result<Self> {
        let mut copies = Vec::new();
        for (source, destination) in &request.files {
            copies.push(FileCopy {
                listing: Listing::read(source, Links::Keep, output)?,
                destination: destination.clone(),
            });
        }
        Ok(Self { copies })
    }

    /// The files that are named themselves. An output must not replace one.
    pub fn named_files(&self) -> Vec<PathBuf> {
        let listings = self.copies.iter().map(|copy| &copy.listing);
        let files = listings.filter(|listing| !listing.is_folder());
        files.map(|listing| listing.root.clone()).collect()
    }

    /// The paths at which the image's own files will probably be replaced.
    pub fn replaced_paths(&self) -> HashSet<PathBuf> {
        self.copies
            .iter()
            .flat_map(FileCopy::possible_paths)
            .collect()
    }

    /// Changes when any file that is added does. Nothing where none is.
    pub fn stamp(&self) -> Result<Option<Digest>> {
        if self.copies.is_empty() {
            return Ok(None);
        }
        let mut hasher = Hasher::new(None);
        for copy in &self.copies {
            copy.listing.stamp(&mut hasher);
        }
        hasher.finish().map(Some)
    }

    pub fn apply(&self, image: &mut Image, resources: &Resources) -> Result<()> {
        let mut bench = Workbench::new(image, resources);
        for copy in &self.copies {
            copy.apply(&mut bench)?;
        }
        Ok(())
    }
}

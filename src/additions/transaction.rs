//! An image while additions are made to it.

use std::fs::File;
use std::sync::Arc;

use super::layer::NewLayer;
use crate::analysis::context::{Context, Target};
use crate::common::blob::Blob;
use crate::common::error::Result;
use crate::common::resources::Resources;
use crate::http::settings::Settings;
use crate::image::Image;
use crate::input::layer::{Dialect, Layer, Storage};
use crate::running::runner::Permission;

/// Makes one layer after another, each against the tree that the earlier ones left.
pub struct Transaction<'a, 'p> {
    /// Whether code may run, and the runtime that runs it.
    pub permission: &'a mut Permission<'p>,
    pub image: &'a mut Image,
    pub resources: &'a Resources,
    /// Proxies, certificates, the cache, and the variables that uv gets.
    pub network: &'a Settings,
    target: Target<'a>,
    /// One file for all layers, since a process may have few descriptors. It is made for the first.
    scratch: Option<Arc<File>>,
}

impl<'a, 'p> Transaction<'a, 'p> {
    pub fn new(
        image: &'a mut Image,
        permission: &'a mut Permission<'p>,
        target: Target<'a>,
        network: &'a Settings,
        resources: &'a Resources,
    ) -> Self {
        Self {
            permission,
            image,
            resources,
            network,
            target,
            scratch: None,
        }
    }

    /// For asking about the image as it is now.
    pub fn context(&self) -> Context<'_> {
        Context::new(self.image, self.target, None)
    }

    /// Puts what `fill` writes on top of the image. `step` is what the build history says of it.
    pub fn add_layer<T>(
        &mut self,
        step: &str,
        fill: impl FnOnce(&mut NewLayer) -> Result<T>,
    ) -> Result<T> {
        let scratch = match &self.scratch {
            Some(file) => file.clone(),
            None => Arc::new(self.resources.scratch_file()?),
        };
        self.scratch = Some(scratch.clone());
        let start = scratch.metadata()?.len();
        let mut new_layer = NewLayer::new(&self.image.rootfs, &scratch, self.resources);
        let result = fill(&mut new_layer)?;
        new_layer.finish()?;

        let layer = Layer {
            dialect: Dialect::Oci,
            ..Layer::literal(Storage::Tar(Blob::of_end(scratch, start)?))
        };
        self.image.push_layer(layer, step, self.resources)?;
        Ok(result)
    }
}

//! The label by which a slimmed image says which GPUs it kept files for.

use crate::analysis::context::Context;
use crate::cluster::gpu::Gpu;
use crate::cluster::vendor::Vendor;

pub const LABEL: &str = "org.sifready.slimmed-for";

/// The AMD processors whose files an earlier `--slim` kept.
pub struct KeptGpus(Option<Vec<String>>);

impl KeptGpus {
    pub fn of<'c>(context: &'c Context) -> &'c Self {
        context.remember(|context| {
            let labels = context.image.labels();
            let list = labels.get(LABEL).and_then(|value| value.as_str());
            Self(list.map(|list| list.split(',').map(|name| name.trim().to_owned()).collect()))
        })
    }

    /// Returns the processors that were kept. The list is empty for an image that has every GPU's files.
    pub fn names(&self) -> &[String] {
        self.0.as_deref().unwrap_or_default()
    }

    /// Whether this GPU's files were left out.
    pub fn leaves_out(&self, gpu: &Gpu) -> bool {
        let Some(kept) = &self.0 else { return false };
        gpu.vendor() == Vendor::Amd && !kept.iter().any(|name| gpu.is_one_of(name))
    }
}

/// Writes the label's value for these GPUs. Variants for `xnack` are kept together, so features are left off.
pub fn label_value(gpus: &[Gpu]) -> String {
    let mut names = Vec::new();
    for gpu in gpus {
        let name = gpu.to_string();
        names.push(name.split(':').next().unwrap_or_default().to_owned());
    }
    names.sort();
    names.dedup();
    names.join(",")
}

//! GPUs, and which compiled code they run.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use serde::Deserialize;

use super::vendor::Vendor;
use crate::common::error::{Result, bail};

/// The numbers that are taken for an NVIDIA compute capability: 3.0 to 19.9.
const COMPUTE_CAPABILITIES: RangeInclusive<u32> = 30..=199;
/// Code for this target is compiled at run time, for whichever AMD GPU is there.
const AMD_SPIRV_TARGET: &str = "amdgcnspirv";

/// The architecture of a cluster's GPU, as compilers name it: `gfx90a`, with features such as `:xnack-` where they
/// are known, or `sm_80`.
#[derive(Clone, Debug, PartialEq)]
pub struct Gpu(String);

impl Gpu {
    /// Accepts an architecture, a model such as `MI250X`, or a compute capability such as `8.0`.
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        if let Some(model) = MODELS.iter().find(|model| model.names.contains(&lower)) {
            return Ok(Self(model.architecture.clone()));
        }
        if AmdTarget::parse(&lower).names_a_processor() {
            return Ok(Self(lower));
        }
        if let Some(capability) = parse_compute_capability(&lower) {
            return Ok(Self(format!("sm_{capability}")));
        }
        bail!("`{text}` is not a GPU architecture such as gfx90a or sm_80")
    }

    pub fn vendor(&self) -> Vendor {
        Vendor::of_target(&self.0)
    }

    /// Whether it runs code that was compiled for `target`.
    pub fn runs(&self, target: &str) -> bool {
        match number_after("sm_", &self.0) {
            Some(capability) => nvidia_runs(capability, target),
            None => AmdTarget::parse(&self.0).runs(&AmdTarget::parse(target)),
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// 90 for each of `sm_90`, `sm90`, `sm_90a` and `9.0`.
fn parse_compute_capability(text: &str) -> Option<u32> {
    let number = text.trim_start_matches("sm").trim_start_matches('_');
    let digits = number.trim_end_matches('a').replace('.', "");
    let capability = digits.parse().ok()?;
    COMPUTE_CAPABILITIES
        .contains(&capability)
        .then_some(capability)
}

fn number_after(prefix: &str, target: &str) -> Option<u32> {
    target.strip_prefix(prefix)?.parse().ok()
}

/// Machine code stays within its major version; PTX compiles for any later GPU.
fn nvidia_runs(capability: u32, target: &str) -> bool {
    if let Some(machine_code) = number_after("sm_", target) {
        let has_same_major = machine_code / 10 == capability / 10;
        return has_same_major && machine_code <= capability;
    }
    number_after("compute_", target).is_some_and(|ptx| ptx <= capability)
}

/// The parts of an AMD target id, such as `gfx90a:sramecc+:xnack-`. It describes a GPU and compiled code alike.
struct AmdTarget<'a> {
    processor: &'a str,
    /// Each with its `+` or `-`.
    features: Vec<&'a str>,
}

impl<'a> AmdTarget<'a> {
    fn parse(target_id: &'a str) -> Self {
        let mut parts = target_id.split(':');
        Self {
            processor: parts.next().unwrap_or_default(),
            features: parts.collect(),
        }
    }

    /// A processor is `gfx` and three or four hexadecimal digits.
    fn names_a_processor(&self) -> bool {
        let Some(digits) = self.processor.strip_prefix("gfx") else {
            return false;
        };
        (3..=4).contains(&digits.len()) && u32::from_str_radix(digits, 16).is_ok()
    }

    fn runs(&self, code: &AmdTarget) -> bool {
        let processor_fits = code.processor == self.processor
            || code.processor == AMD_SPIRV_TARGET
            || self.belongs_to_generic(code.processor);
        processor_fits && !code.features.iter().any(|needed| self.contradicts(needed))
    }

    fn belongs_to_generic(&self, name: &str) -> bool {
        let Some(generic) = GENERIC_TARGETS.iter().find(|row| row.name == name) else {
            return false;
        };
        generic.processors.iter().any(|name| name == self.processor)
    }

    /// A feature that either side leaves out matches both settings.
    fn contradicts(&self, feature: &str) -> bool {
        self.features
            .iter()
            .any(|&own| own != feature && feature_name(own) == feature_name(feature))
    }
}

fn feature_name(feature: &str) -> &str {
    feature.trim_end_matches(['+', '-'])
}

/// The products that share one architecture.
#[derive(Deserialize)]
struct Model {
    architecture: String,
    names: Vec<String>,
}

#[derive(Deserialize)]
struct VendorModels {
    models: Vec<Model>,
}

static MODELS: LazyLock<Vec<Model>> = LazyLock::new(|| {
    let vendors: BTreeMap<String, VendorModels> =
        toml::from_str(include_str!("../data/gpu_models.toml"))
            .expect("the built-in models are valid");
    vendors
        .into_values()
        .flat_map(|vendor| vendor.models)
        .collect()
});

/// An AMD target whose code runs on a whole family of processors.
#[derive(Deserialize)]
struct GenericTarget {
    name: String,
    processors: Vec<String>,
}

#[derive(Deserialize)]
struct GenericTargets {
    target: Vec<GenericTarget>,
}

static GENERIC_TARGETS: LazyLock<Vec<GenericTarget>> = LazyLock::new(|| {
    let table: GenericTargets = toml::from_str(include_str!("../data/amd_generic_targets.toml"))
        .expect("the built-in targets are valid");
    table.target
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn which_code_a_gpu_runs() {
        let cases = [
            ("MI300A", "gfx9-4-generic", true),
            ("gfx90a", "gfx9-generic", false),
            ("gfx90a", "gfx90a:xnack+", true),
            ("gfx90a:xnack-", "gfx90a:xnack+", false),
            ("gfx90a:xnack-", "gfx90a:sramecc+", true),
            ("8.6", "sm_80", true),
            ("sm_80", "sm_86", false),
            ("sm_90", "sm_80", false),
            ("sm_120", "compute_90", true),
            ("sm_80", "compute_90", false),
            ("gfx90a", "compute_50", false),
        ];
        for (gpu, target, runs) in cases {
            assert_eq!(
                Gpu::parse(gpu).unwrap().runs(target),
                runs,
                "{target} on {gpu}"
            );
        }
        assert!(Gpu::parse("gfx").is_err());
    }
}

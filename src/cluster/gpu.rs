//! GPUs, and which compiled code they run.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use serde::Deserialize;

use super::vendor::Vendor;
use crate::common::error::{Result, bail};
use crate::common::table::table;
use crate::common::version::Version;

/// The numbers that are taken for an NVIDIA compute capability: 3.0 to 19.9.
const COMPUTE_CAPABILITIES: RangeInclusive<u32> = 30..=199;
/// Code for this target is compiled at run time, for whichever AMD GPU is there.
const AMD_SPIRV_TARGET: &str = "amdgcnspirv";

/// The architecture of a cluster's GPU, as compilers name it: `gfx90a`, with features such as `:xnack-` where they
/// are known, or `sm_80`.
#[derive(Clone, Debug, PartialEq)]
pub struct Gpu(String);

impl Gpu {
    /// Parses an architecture, a compute capability such as `8.0`, or a model.
    /// The model may stand alone or within the name that a tool prints: `MI250X`, `NVIDIA A100-SXM4-80GB`.
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();

        if AmdTarget::parse(&lower).names_a_processor() {
            return Ok(Self(lower));
        }
        if let Some(capability) = parse_compute_capability(&lower) {
            return Ok(Self(format!("sm_{capability}")));
        }
        if let Some(model) = model_named_in(&lower) {
            return Ok(Self(model.architecture.clone()));
        }
        bail!(
            "`{text}` is not a GPU architecture such as gfx90a or sm_80, nor a model that is known"
        )
    }

    /// Parses a dotted gfx version, such as `9.0.10`, which is how ROCm spells `gfx90a`.
    pub fn of_gfx_version(text: &str) -> Option<Self> {
        let version = Version::parse(text.trim())?;
        let processor = format!(
            "gfx{}{:x}{:x}",
            version.part(0),
            version.part(1),
            version.part(2)
        );
        let is_valid = version.parts() == 3 && AmdTarget::parse(&processor).names_a_processor();
        is_valid.then_some(Self(processor))
    }

    /// Whether it is this AMD processor, whatever its features, or belongs to this family: `gfx11xx`, `gfx11` or a
    /// generic target.
    pub fn is_one_of(&self, target: &str) -> bool {
        let own = AmdTarget::parse(&self.0);
        let name = AmdTarget::parse(target).processor;
        // The last two digits are the minor version and the stepping.
        let generation = &own.processor[..own.processor.len().saturating_sub(2)];
        let mut letters = name.bytes().zip(own.processor.bytes());
        let fits_pattern = name.len() == own.processor.len()
            && letters.all(|(wanted, found)| wanted == found || wanted == b'x');
        fits_pattern || name == generation || own.belongs_to_generic(name)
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

/// Parses a compute capability: `sm_90`, `sm90`, `sm_90a` and `9.0` each give 90.
fn parse_compute_capability(text: &str) -> Option<u32> {
    let number = text.trim_start_matches("sm").trim_start_matches('_');
    let digits = number.trim_end_matches('a').replace('.', "");
    let capability = Version::parse(&digits)?.part(0);
    COMPUTE_CAPABILITIES
        .contains(&capability)
        .then_some(capability)
}

fn number_after(prefix: &str, target: &str) -> Option<u32> {
    target.strip_prefix(prefix)?.parse().ok()
}

/// Whether an NVIDIA GPU of this capability runs code for `target`.
/// Machine code runs on the same or a later GPU within its major version. PTX compiles for any later GPU.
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
    /// The features, each with its `+` or `-`.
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

    /// Whether the id is `gfx` and three or four hexadecimal digits, followed only by features that exist.
    fn names_a_processor(&self) -> bool {
        let Some(digits) = self.processor.strip_prefix("gfx") else {
            return false;
        };
        let is_feature = |feature: &&str| {
            feature.ends_with(['+', '-']) && matches!(feature_name(feature), "xnack" | "sramecc")
        };
        (3..=4).contains(&digits.len())
            && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
            && self.features.iter().all(is_feature)
    }

    /// Whether this GPU runs code for the target `code`: the processor must fit, and no feature may conflict.
    fn runs(&self, code: &AmdTarget) -> bool {
        let processor_fits = code.processor == self.processor
            || code.processor == AMD_SPIRV_TARGET
            || self.belongs_to_generic(code.processor);
        processor_fits && !code.features.iter().any(|needed| self.contradicts(needed))
    }

    /// Whether `name` is a generic target whose family includes this processor.
    fn belongs_to_generic(&self, name: &str) -> bool {
        let Some(generic) = GENERIC_TARGETS.iter().find(|row| row.name == name) else {
            return false;
        };
        generic.processors.iter().any(|name| name == self.processor)
    }

    /// Whether this target has the opposite setting of a feature.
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

static MODELS: LazyLock<Vec<Model>> = table!("gpu_models.toml", |vendors: BTreeMap<
    String,
    VendorModels,
>| {
    vendors
        .into_values()
        .flat_map(|vendor| vendor.models)
        .collect()
});

/// Finds the model whose name appears in the text as whole words. The longest name wins.
fn model_named_in(text: &str) -> Option<&'static Model> {
    let words: Vec<&str> = text
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let spaced = format!(" {} ", words.join(" "));
    let mut found = Vec::new();
    for model in MODELS.iter() {
        for name in &model.names {
            if spaced.contains(&format!(" {name} ")) || words.concat() == name.replace(' ', "") {
                found.push((name.len(), model));
            }
        }
    }
    let (_, model) = found.into_iter().max_by_key(|(length, _)| *length)?;
    Some(model)
}

/// Lists every AMD processor in the tables. Some appear twice.
pub fn known_amd_processors() -> impl Iterator<Item = &'static str> {
    let of_models = MODELS.iter().map(|model| &model.architecture);
    let of_families = GENERIC_TARGETS.iter().flat_map(|row| &row.processors);
    of_models
        .chain(of_families)
        .map(String::as_str)
        .filter(|name| name.starts_with("gfx"))
}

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

static GENERIC_TARGETS: LazyLock<Vec<GenericTarget>> =
    table!("amd_generic_targets.toml", |table: GenericTargets| table
        .target);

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
            ("gfx1250", "gfx12-5-generic", true),
            ("gfx1170", "gfx11-7-generic", true),
            ("gfx1170", "gfx11-generic", false),
        ];
        for (gpu, target, runs) in cases {
            assert_eq!(
                Gpu::parse(gpu).unwrap().runs(target),
                runs,
                "{target} on {gpu}"
            );
        }
    }

    #[test]
    fn reads_names_as_the_tools_print_them() {
        let cases = [
            ("NVIDIA A100-SXM4-80GB", "sm_80"),
            ("Tesla V100-SXM2-32GB", "sm_70"),
            ("NVIDIA H100 80GB HBM3", "sm_90"),
            ("NVIDIA GH200 120GB", "sm_90"),
            ("NVIDIA RTX A4000", "sm_86"),
            ("NVIDIA RTX 6000 Ada Generation", "sm_89"),
            ("Quadro RTX 6000", "sm_75"),
            ("AMD Instinct MI250X/MI250", "gfx90a"),
            ("rtx4090", "sm_89"),
            ("b200", "sm_100"),
            ("a40", "sm_86"),
            ("a30", "sm_80"),
            ("Tesla T4", "sm_75"),
            ("l4", "sm_89"),
        ];
        for (name, architecture) in cases {
            assert_eq!(Gpu::parse(name).unwrap().0, architecture, "{name}");
        }
        for wrong in [
            "gfx",
            "gfx+90",
            "+90",
            "sm_+90",
            "gfx90a:fast",
            "NVIDIA A1000x",
            "",
        ] {
            assert!(Gpu::parse(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn families_of_side_files() {
        let gpu = Gpu::of_gfx_version("11.0.0").unwrap();
        for family in ["gfx1100", "gfx110x", "gfx11xx", "gfx11", "gfx11-generic"] {
            assert!(gpu.is_one_of(family), "{family}");
        }
        for other in ["gfx1101", "gfx115x", "gfx110", "gfx1", "gfx12"] {
            assert!(!gpu.is_one_of(other), "{other}");
        }
        assert!(
            Gpu::parse("gfx90a:xnack-")
                .unwrap()
                .is_one_of("gfx90a:xnack+")
        );
    }
}

//! GPUs and drivers, and which code and which user-space releases they take.

use std::fmt;

use crate::common::error::{Error, Result, bail};
use crate::common::version::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vendor {
    Amd,
    Nvidia,
}

impl Vendor {
    pub fn of_target(target: &str) -> Self {
        if target.starts_with("sm_") || target.starts_with("compute_") {
            Self::Nvidia
        } else {
            Self::Amd
        }
    }

    /// The runtime's flag for this vendor.
    pub fn flag(self) -> &'static str {
        if self == Self::Amd { "--rocm" } else { "--nv" }
    }

    pub fn toolkit(self) -> &'static str {
        if self == Self::Amd { "ROCm" } else { "CUDA" }
    }
}

/// `gfx90a`, with features such as `:xnack-` where they are known, or `sm_80`.
#[derive(Clone, Debug, PartialEq)]
pub struct Gpu(String);

const MODELS: [(&str, &str); 8] = [
    ("gfx908", "mi100"),
    ("gfx90a", "mi210 mi250 mi250x"),
    ("gfx942", "mi300 mi300a mi300x mi325x"),
    ("gfx950", "mi350x mi355x"),
    ("sm_70", "v100"),
    ("sm_80", "a100"),
    ("sm_89", "l40 l40s"),
    ("sm_90", "h100 h200 gh200"),
];

const GENERIC_TARGETS: [(&str, &str); 6] = [
    ("gfx9-generic", "900 902 904 906 909 90c"),
    ("gfx9-4-generic", "940 941 942 950"),
    ("gfx10-1-generic", "1010 1011 1012 1013"),
    ("gfx10-3-generic", "1030 1031 1032 1033 1034 1035 1036"),
    ("gfx11-generic", "1100 1101 1102 1103 1150 1151 1152 1153"),
    ("gfx12-generic", "1200 1201"),
];

impl Gpu {
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let model = MODELS
            .iter()
            .find(|(_, models)| models.split(' ').any(|model| model == lower));
        let processor = lower
            .split(':')
            .next()
            .and_then(|name| name.strip_prefix("gfx"));
        let capability = lower
            .trim_start_matches("sm")
            .trim_start_matches('_')
            .trim_end_matches('a')
            .replace('.', "");
        match (model, processor, capability.parse::<u32>()) {
            (Some((target, _)), ..) => Ok(Self((*target).into())),
            (_, Some(digits), _)
                if (3..=4).contains(&digits.len()) && u32::from_str_radix(digits, 16).is_ok() =>
            {
                Ok(Self(lower))
            }
            (.., Ok(number @ 30..=199)) => Ok(Self(format!("sm_{number}"))),
            _ => bail!("`{text}` is not a GPU architecture such as gfx90a or sm_80"),
        }
    }

    pub fn vendor(&self) -> Vendor {
        Vendor::of_target(&self.0)
    }

    pub fn runs(&self, target: &str) -> bool {
        let number = |name: &str, prefix| name.strip_prefix(prefix)?.parse::<u32>().ok();
        if let Some(own) = number(&self.0, "sm_") {
            // Machine code stays within its major version; PTX compiles for any later GPU.
            return number(target, "sm_").is_some_and(|code| code / 10 == own / 10 && code <= own)
                || number(target, "compute_").is_some_and(|code| code <= own);
        }
        let (mut own, mut code) = (self.0.split(':'), target.split(':'));
        let (processor, built_for) = (
            own.next().unwrap_or_default(),
            code.next().unwrap_or_default(),
        );
        let is_covered = |(generic, members): &(&str, &str)| {
            *generic == built_for && members.split(' ').any(|member| processor[3..] == *member)
        };
        // A feature that either side leaves out matches both settings.
        let conflicts = |feature: &str| {
            own.clone().any(|set| {
                set != feature
                    && set.trim_end_matches(['+', '-']) == feature.trim_end_matches(['+', '-'])
            })
        };
        (processor == built_for
            || built_for == "amdgcnspirv"
            || GENERIC_TARGETS.iter().any(is_covered))
            && !code.any(conflicts)
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Driver {
    pub vendor: Vendor,
    /// For AMD, the driver release, which is not the kernel module's own number.
    pub version: Version,
}

type Release = (u32, u32);

/// The amdgpu release, the ROCm releases that AMD supports on it, and whether 7.14 and 10.0 are among them.
const ROCM_WINDOWS: [(Release, Release, Release, bool); 11] = [
    ((5, 7), (5, 5), (6, 1), false),
    ((6, 0), (5, 6), (6, 2), false),
    ((6, 1), (5, 7), (6, 4), false),
    ((6, 2), (6, 0), (7, 0), false),
    ((6, 3), (6, 1), (7, 0), false),
    ((6, 4), (6, 1), (7, 2), false),
    ((30, 10), (6, 2), (7, 2), true),
    ((30, 20), (6, 3), (7, 2), true),
    ((30, 30), (6, 3), (7, 2), true),
    ((31, 40), (7, 0), (7, 2), true),
    ((31, 50), (7, 0), (7, 2), true),
];

/// The CUDA major version and the oldest driver that runs it.
const CUDA_DRIVERS: [(u32, u32); 3] = [(11, 450), (12, 525), (13, 580)];

pub enum Support {
    Inside,
    /// With what the driver does support, or what the toolkit needs.
    Outside(String),
    Unknown,
}

impl Driver {
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let parts = [("amdgpu", Vendor::Amd), ("nvidia", Vendor::Nvidia)]
            .into_iter()
            .find_map(|(name, vendor)| {
                Some(Self {
                    vendor,
                    version: Version::parse(
                        lower.strip_prefix(name)?.trim_start_matches(['-', ' ']),
                    )?,
                })
            });
        parts.ok_or_else(|| {
            Error::new(format!(
                "`{text}` is not a driver such as amdgpu-6.3 or nvidia-535.274"
            ))
        })
    }

    /// A toolkit known only by its major version is outside only if every minor one is.
    pub fn support(&self, toolkit: &Version) -> Support {
        if self.vendor == Vendor::Nvidia {
            return match CUDA_DRIVERS
                .iter()
                .find(|(major, _)| *major == toolkit.part(0))
            {
                Some((_, oldest)) if self.version.part(0) < *oldest => {
                    Support::Outside(format!("it needs driver {oldest} or later"))
                }
                None if toolkit.part(0) > 13 || self.version.part(0) < 450 => Support::Unknown,
                _ => Support::Inside,
            };
        }
        let Some(&(_, first, last, has_newest)) = ROCM_WINDOWS
            .iter()
            .find(|row| row.0 == self.version.major_minor())
        else {
            return Support::Unknown;
        };
        let release = toolkit.major_minor();
        let is_inside = match toolkit.parts() {
            1 => (first.0..=last.0).contains(&release.0) || (has_newest && release.0 == 10),
            _ => {
                (first..=last).contains(&release)
                    || (has_newest && matches!(release, (7, 14) | (10, 0)))
            }
        };
        let newest = if has_newest { ", 7.14 and 10.0" } else { "" };
        match is_inside {
            true => Support::Inside,
            false if has_newest && release > last => Support::Unknown,
            false => Support::Outside(format!(
                "AMD supports ROCm {}.{} to {}.{}{newest} on it",
                first.0, first.1, last.0, last.1
            )),
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}-{}",
            if self.vendor == Vendor::Amd {
                "amdgpu"
            } else {
                "nvidia"
            },
            self.version
        )
    }
}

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

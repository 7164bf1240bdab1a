//! GPU kernel drivers, and which ROCm and CUDA releases they take.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use serde::Deserialize;

use super::vendor::Vendor;
use crate::common::error::{Error, Result, bail};
use crate::common::table::table;
use crate::common::text::list;
use crate::common::version::Version;

/// AMD's releases are numbered far below this.
const LOWEST_NVIDIA_DRIVER: u32 = 300;
/// `nvidia-smi` prints one of these beside the driver's version. No release of either driver has such a number.
const CUDA_VERSIONS: RangeInclusive<u32> = 9..=14;

/// The cluster's kernel driver. A container cannot bring its own, so the image's toolkit must suit this one.
#[derive(Clone, Debug, PartialEq)]
pub struct Driver {
    pub vendor: Vendor,
    /// For AMD, the driver release, which is not the kernel module's own number.
    pub version: Version,
}

/// Whether the vendor supports a toolkit release on a driver.
pub enum Support {
    Inside,
    /// It is not supported. The text says what the driver does support, or what the toolkit needs.
    Outside(String),
    Unknown,
}

impl Driver {
    /// Parses `amdgpu-6.3`, `nvidia-535.274`, or the bare numbers that `nvidia-smi` and `rocm-smi` print.
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let mut named = None;
        let mut number = lower.as_str();
        for vendor in Vendor::ALL {
            if let Some(rest) = lower.strip_prefix(vendor.kernel_module()) {
                named = Some(vendor);
                number = rest.trim_start_matches(['-', ' ']);
            }
        }
        let Some(mut version) = Version::parse(number) else {
            bail!("`{text}` is not a driver such as amdgpu-6.3 or nvidia-535.274");
        };
        let vendor = match named {
            Some(vendor) => vendor,
            None if version.part(0) >= LOWEST_NVIDIA_DRIVER => Vendor::Nvidia,
            None if CUDA_VERSIONS.contains(&version.part(0)) => {
                bail!("`{text}` looks like a CUDA version; give the driver's, such as 535.274.02")
            }
            None => Vendor::Amd,
        };
        if vendor == Vendor::Amd
            && window_of(&version).is_none()
            && let Some(release) = amdgpu_release(number).and_then(Version::parse)
        {
            version = release;
        }
        Ok(Self { vendor, version })
    }

    /// The newest CUDA release that the driver runs in full, such as `12.2`. `None` for AMD's.
    pub fn newest_cuda(&self) -> Option<String> {
        let mut releases = TABLES
            .ptx
            .releases
            .iter()
            .filter(|_| self.vendor == Vendor::Nvidia);
        releases
            .rfind(|row| row.driver <= self.version.part(0))
            .map(|row| row.cuda.clone())
    }

    /// Says whether the vendor supports this toolkit release on the driver.
    /// A toolkit known only by its major version is `Outside` only if every minor version is.
    pub fn support(&self, toolkit: &Version) -> Support {
        match self.vendor {
            Vendor::Amd => rocm_support(&self.version, toolkit),
            Vendor::Nvidia => cuda_support(self.version.part(0), toolkit.part(0)),
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let module = self.vendor.kernel_module();
        write!(formatter, "{module}-{}", self.version)
    }
}

/// Returns the driver release that a version of AMD's kernel module came with.
pub fn amdgpu_release(module_version: &str) -> Option<&'static str> {
    let modules = &TABLES.amdgpu.modules;
    // A package's version goes on after the module's, as in 6.12.12.60404.
    let numbers: Vec<&str> = module_version.split('.').take(3).collect();
    let module = modules
        .iter()
        .find(|row| row.version == numbers.join("."))?;
    Some(&module.release)
}

/// Describes in words the drivers that a toolkit release runs on. Returns `None` if the tables lack the release.
pub fn drivers_for(vendor: Vendor, toolkit: &Version) -> Option<String> {
    if vendor == Vendor::Nvidia {
        let mut minimums = TABLES.cuda.minimums.iter();
        let minimum = minimums.find(|row| row.cuda == toolkit.part(0))?;
        return Some(format!("NVIDIA's driver {} or later", minimum.driver));
    }
    let mut windows = TABLES
        .rocm
        .windows
        .iter()
        .filter(|row| row.contains(toolkit));
    let first = windows.next()?.amdgpu;
    let last = windows.next_back().map_or(first, |row| row.amdgpu);
    Some(format!("an amdgpu driver from {first} to {last}"))
}

/// The CUDA release that brought a version of PTX, and the oldest driver that compiles it.
#[derive(Deserialize)]
pub struct PtxRelease {
    ptx: Release,
    pub cuda: String,
    pub driver: u32,
}

impl PtxRelease {
    /// Looks up a version of PTX.
    /// A version newer than the table gets the last row, since it needs at least that driver.
    pub fn of(major: u32, minor: u32) -> Option<&'static Self> {
        let mut releases = TABLES.ptx.releases.iter();
        releases.rfind(|row| row.ptx <= Release { major, minor })
    }
}

/// Returns the range of ROCm releases that AMD supports on this driver release, if the table has it.
fn window_of(driver: &Version) -> Option<&'static RocmWindow> {
    let mut windows = TABLES.rocm.windows.iter();
    windows.find(|row| row.amdgpu == Release::from(driver))
}

fn cuda_support(driver_major: u32, cuda_major: u32) -> Support {
    let minimums = &TABLES.cuda.minimums;
    if let Some(minimum) = minimums.iter().find(|row| row.cuda == cuda_major) {
        if driver_major < minimum.driver {
            return Support::Outside(format!("it needs driver {} or later", minimum.driver));
        }
        return Support::Inside;
    }
    // A driver that runs one CUDA version also runs the older ones.
    let runs_a_newer_cuda = minimums
        .iter()
        .any(|row| row.cuda > cuda_major && driver_major >= row.driver);
    if runs_a_newer_cuda {
        Support::Inside
    } else {
        Support::Unknown
    }
}

fn rocm_support(driver: &Version, rocm: &Version) -> Support {
    let Some(window) = window_of(driver) else {
        return Support::Unknown;
    };
    if window.contains(rocm) {
        return Support::Inside;
    }
    // Where a window goes on after `last`, the table does not say where it ends.
    if !window.later.is_empty() && Release::from(rocm) > window.last {
        return Support::Unknown;
    }
    Support::Outside(format!("AMD supports ROCm {window} on it"))
}

static TABLES: LazyLock<Tables> = table!("gpu_drivers.toml");

/// The contents of `src/data/gpu_drivers.toml`.
#[derive(Deserialize)]
struct Tables {
    rocm: RocmTable,
    cuda: CudaTable,
    ptx: PtxTable,
    amdgpu: AmdgpuTable,
}

#[derive(Deserialize)]
struct PtxTable {
    releases: Vec<PtxRelease>,
}

#[derive(Deserialize)]
struct AmdgpuTable {
    modules: Vec<AmdgpuModule>,
}

#[derive(Deserialize)]
struct RocmTable {
    windows: Vec<RocmWindow>,
}

#[derive(Deserialize)]
struct CudaTable {
    minimums: Vec<CudaMinimum>,
}

/// The oldest driver that runs one CUDA version. Both are major versions.
#[derive(Deserialize)]
struct CudaMinimum {
    cuda: u32,
    driver: u32,
}

/// A version of the kernel module, and the driver release that it came with.
#[derive(Deserialize)]
struct AmdgpuModule {
    version: String,
    release: String,
}

/// The ROCm releases that AMD supports on one driver release.
#[derive(Deserialize)]
struct RocmWindow {
    amdgpu: Release,
    first: Release,
    last: Release,
    /// Single releases after `last` that are supported too.
    #[serde(default)]
    later: Vec<Release>,
}

impl RocmWindow {
    /// Whether the window holds this release or, for a bare major version, any release of that version.
    fn contains(&self, rocm: &Version) -> bool {
        let release = Release::from(rocm);
        let is_major_only = rocm.parts() == 1;
        if is_major_only {
            return (self.first.major..=self.last.major).contains(&release.major)
                || self.later.iter().any(|later| later.major == release.major);
        }
        (self.first..=self.last).contains(&release) || self.later.contains(&release)
    }
}

/// Writes the releases as in "6.2 to 7.2, 7.14 and 10.0".
impl fmt::Display for RocmWindow {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = vec![format!("{} to {}", self.first, self.last)];
        parts.extend(self.later.iter().map(Release::to_string));
        formatter.write_str(&list(&parts, parts.len()))
    }
}

/// A version without its patch level, on which AMD's support does not depend.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Release {
    major: u32,
    minor: u32,
}

impl From<&Version> for Release {
    fn from(version: &Version) -> Self {
        let (major, minor) = version.major_minor();
        Self { major, minor }
    }
}

impl TryFrom<String> for Release {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let Some(version) = Version::parse(&text) else {
            bail!("`{text}` is not a release such as 6.4");
        };
        Ok(Self::from(&version))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn which_toolkits_a_driver_takes() {
        let old_window = "AMD supports ROCm 6.1 to 7.0 on it";
        let new_window = "AMD supports ROCm 6.2 to 7.2, 7.14 and 10.0 on it";
        let cases = [
            ("amdgpu-6.3.4", "7.0.2", "inside"),
            ("amdgpu-6.3", "6", "inside"),
            ("amdgpu-6.3", "7.1", old_window),
            ("amdgpu-6.3", "10", old_window),
            ("amdgpu-30.10", "6.1", new_window),
            ("amdgpu-30.10", "7.14.1", "inside"),
            ("amdgpu-30.10", "10", "inside"),
            ("amdgpu-30.10", "7.13", "unknown"),
            ("amdgpu-9.9", "6.4", "unknown"),
            ("nvidia-525.60", "12.9", "inside"),
            ("nvidia-535", "13", "it needs driver 580 or later"),
            ("nvidia-450", "10.2", "inside"),
            ("nvidia-440", "10.2", "unknown"),
            ("nvidia-600", "14", "unknown"),
        ];
        for (driver, toolkit, expected) in cases {
            let version = Version::parse(toolkit).unwrap();
            let found = match Driver::parse(driver).unwrap().support(&version) {
                Support::Inside => "inside".to_owned(),
                Support::Outside(reason) => reason,
                Support::Unknown => "unknown".to_owned(),
            };
            assert_eq!(found, expected, "{toolkit} on {driver}");
        }
    }

    #[test]
    fn a_kernel_module_has_its_own_number() {
        assert_eq!(amdgpu_release("6.16.13"), Some("30.30"));
        assert_eq!(amdgpu_release("6.12.12.60404"), Some("6.4"));
        assert_eq!(amdgpu_release("6.99.5"), None);
    }

    #[test]
    fn reads_versions_as_the_tools_print_them() {
        let cases = [
            ("535.274.02", "nvidia-535.274.2"),
            ("6.10.5", "amdgpu-6.3"),
            ("6.2.4", "amdgpu-6.2.4"),
            ("30.30", "amdgpu-30.30"),
        ];
        for (typed, read) in cases {
            assert_eq!(Driver::parse(typed).unwrap().to_string(), read);
        }
        assert!(
            Driver::parse("12.2")
                .unwrap_err()
                .to_string()
                .contains("CUDA version")
        );
        assert!(Driver::parse("new").is_err());
    }
}

//! What is remembered of an ELF file.

use super::banner::Banner;
use super::gpu_code::GpuCode;
use super::instructions::Instructions;
use super::linkage::Linkage;
use super::notes::Notes;

pub const MAGIC: &[u8] = b"\x7fELF";

/// All that the loader and a GPU would read from one file, small enough to keep for every file of an image.
#[derive(Debug, Default)]
pub struct Elf {
    pub machine: u16,
    pub is_64_bit: bool,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// The symbol versions that it needs. Weak needs are left out: the loader does not enforce them.
    pub version_needs: Vec<VersionNeed>,
    pub version_definitions: Vec<String>,
    pub linkage: Linkage,
    pub wants_executable_stack: bool,
    /// It defines the function by which Python starts a module of this file's name.
    pub is_python_extension: bool,
    pub is_pjrt_plugin: bool,
    /// It was compiled against NumPy 1, so NumPy 2 refuses it.
    pub needs_numpy_1: bool,
    /// The release that a C library states about itself.
    pub libc_release: Option<String>,
    pub gpu: GpuCode,
    pub notes: Notes,
    pub pages: PageLimits,
    pub instructions: Option<Box<Instructions>>,
    pub banner: Option<Box<Banner>>,
    pub file_bytes: u64,
    /// The memory that the names and symbols above take.
    pub name_bytes: usize,
}

/// The largest memory pages that a file works with, in bytes. x86 has only one size, so its files have no limits.
#[derive(Debug, Default)]
pub struct PageLimits {
    /// The alignment that its segments state.
    pub declared: Option<u64>,
    /// With larger pages, some segment's address and offset lie at different places in their pages.
    pub mappable: Option<u64>,
    pub of_jemalloc: Option<u64>,
}

/// A symbol version, such as `GLIBC_2.29`, that a file asks of one library.
#[derive(Debug)]
pub struct VersionNeed {
    pub library: String,
    pub version: String,
    /// The first few symbols that ask for it.
    pub symbols: Vec<String>,
}

impl Elf {
    /// Adds the GPU code that a scan of the whole file found.
    /// If the file registers GPU code and the scan found none, the result stays marked as incomplete.
    pub fn with_gpu_code(mut self, found: GpuCode) -> Self {
        let is_elsewhere = self.gpu.is_incomplete && found.targets.is_empty();
        self.gpu = found;
        self.gpu.is_incomplete |= is_elsewhere;
        self
    }

    /// Whether the two files have the same machine and class, so that they can be in one process.
    pub fn can_load(&self, other: &Self) -> bool {
        self.machine == other.machine && self.is_64_bit == other.is_64_bit
    }
}

/// Returns a library's name without `.so` and its version: `libGL` for `libGL.so.1`.
pub fn library_stem(name: &str) -> &str {
    name.split(".so").next().unwrap_or(name)
}

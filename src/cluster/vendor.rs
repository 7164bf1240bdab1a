//! The makers of GPUs, and what each calls things.

/// A maker of GPUs. A GPU, its driver and an image's toolkit work together only if all three are one vendor's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vendor {
    Amd,
    Nvidia,
}

impl Vendor {
    pub const ALL: [Self; 2] = [Self::Amd, Self::Nvidia];

    /// Returns the vendor of a compiler target such as `gfx90a`, `sm_80` or `compute_80`.
    pub fn of_target(target: &str) -> Self {
        if target.starts_with("sm_") || target.starts_with("compute_") {
            Self::Nvidia
        } else {
            Self::Amd
        }
    }

    /// Returns the runtime's flag for this vendor.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Amd => "--rocm",
            Self::Nvidia => "--nv",
        }
    }

    pub fn toolkit(self) -> &'static str {
        match self {
            Self::Amd => "ROCm",
            Self::Nvidia => "CUDA",
        }
    }

    /// Returns the name of the kernel module, after which the driver is named.
    pub fn kernel_module(self) -> &'static str {
        match self {
            Self::Amd => "amdgpu",
            Self::Nvidia => "nvidia",
        }
    }
}

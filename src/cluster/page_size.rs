//! The size of a kernel's memory pages.

use std::fmt;

use crate::common::error::{Result, bail};

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageSize(pub u64);

impl PageSize {
    /// The only one on x86, and the one that most software is built and tested with.
    pub const SMALLEST: Self = Self(4 << 10);

    /// Accepts what `getconf PAGESIZE` prints, or a number of KiB such as `64K`.
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let in_kib = ["kib", "kb", "k"]
            .iter()
            .find_map(|unit| lower.strip_suffix(unit));
        let bytes = match in_kib {
            Some(number) => number.trim().parse::<u32>().map(|kib| u64::from(kib) << 10),
            None => lower.parse(),
        };
        match bytes {
            Ok(bytes) if bytes.is_power_of_two() && Self(bytes) >= Self::SMALLEST => {
                Ok(Self(bytes))
            }
            _ => bail!("`{text}` is not a page size such as 4096 or 64K"),
        }
    }

    /// The size that a kernel's name gives away, as `6.8.0-1028-nvidia-64k` does. `None` for most names.
    pub fn of_kernel(release: &str) -> Option<Self> {
        let words: Vec<&str> = release.trim().split(['-', '+', '.', '_']).collect();
        let has = |names: [&str; 2]| names.iter().any(|name| words.contains(name));
        // Red Hat built arm64 kernels only with large pages until release 9.
        let is_old_red_hat = has(["el7", "el8"]) && words.contains(&"aarch64");
        if has(["64k", "64kb"]) || is_old_red_hat {
            return Some(Self(64 << 10));
        }
        has(["16k", "16kb"]).then_some(Self(16 << 10))
    }
}

impl fmt::Display for PageSize {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} KiB", self.0 >> 10)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_kernel_names() {
        for text in ["65536", "64K", "64 KiB", "64kb"] {
            assert_eq!(PageSize::parse(text).unwrap(), PageSize(65536));
        }
        for text in ["64", "5000", "", "k", "-4K"] {
            assert!(PageSize::parse(text).is_err(), "{text}");
        }
        for (release, kib) in [
            ("5.14.21-150500.55.65-64kb", Some(64)),
            ("5.14.21-150500.55.65_13.0.73-cray_shasta_c_64k", Some(64)),
            ("5.14.0-427.el9.aarch64+64k", Some(64)),
            ("4.18.0-477.10.1.el8_8.aarch64", Some(64)),
            ("6.12.0-arm64-16k", Some(16)),
            ("5.14.0-427.el9.aarch64", None),
            ("4.18.0-477.10.1.el8_8.x86_64", None),
        ] {
            assert_eq!(
                PageSize::of_kernel(release).map(|size| size.0 >> 10),
                kib,
                "{release}"
            );
        }
    }
}

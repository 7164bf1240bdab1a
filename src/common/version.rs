//! Dotted numbers, as glibc, ROCm, symbol versions and JAX's own rule compare them.

use std::cmp::Ordering;
use std::fmt;

/// A version that is compared by its numbers, so that 2.9 is older than 2.17 and 0.5 equals 0.5.0.
#[derive(Debug, Clone)]
pub struct Version(Vec<u32>);

impl Version {
    pub fn from_parts(parts: &[u32]) -> Self {
        Self(parts.to_vec())
    }

    /// Parses dotted numbers. Returns `None` if the text holds anything else.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = Vec::new();
        for part in text.split('.') {
            // `parse` alone would accept a leading `+`.
            if !part.bytes().all(|byte| byte.is_ascii_digit()) {
                return None;
            }
            parts.push(part.parse().ok()?);
        }
        Some(Self(parts))
    }

    /// Parses the leading numbers of a version such as `0.5.0.dev2025` or `6.4.3-128`.
    pub fn leading(text: &str) -> Option<Self> {
        let end = text
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len());
        Self::parse(text[..end].trim_end_matches('.'))
    }

    /// Returns the part at this index, or 0 if it was not written.
    pub fn part(&self, index: usize) -> u32 {
        self.0.get(index).copied().unwrap_or(0)
    }

    /// Returns how many parts were written.
    pub fn parts(&self) -> usize {
        self.0.len()
    }

    pub fn major_minor(&self) -> (u32, u32) {
        (self.part(0), self.part(1))
    }
}

/// Splits `GLIBC_2.29` into its family and number. Returns `None` for a name with no number, such as `GLIBC_PRIVATE`.
pub fn split_symbol_version(name: &str) -> Option<(&str, Version)> {
    let (family, number) = name.rsplit_once('_')?;
    Some((family, Version::parse(number)?))
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let length = self.parts().max(other.parts());
        let own_parts = (0..length).map(|index| self.part(index));
        let other_parts = (0..length).map(|index| other.part(index));
        own_parts.cmp(other_parts)
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let parts: Vec<String> = self.0.iter().map(u32::to_string).collect();
        formatter.write_str(&parts.join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compares_numbers_not_text() {
        assert!(Version::parse("2.9") < Version::parse("2.17"));
        assert_eq!(Version::leading("0.5.0.dev20250101"), Version::parse("0.5"));
        assert_eq!(Version::parse("2.x"), None);
        assert_eq!(split_symbol_version("GLIBC_ABI_DT_RELR"), None);
    }
}

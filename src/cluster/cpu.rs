//! The processors of a cluster's nodes, and which instructions each lacks.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::common::error::{Result, bail};
use crate::common::table::table;
use crate::common::text::suggestion;

const HIGHEST_LEVEL: u8 = 4;

/// The processor of one kind of node.
#[derive(Clone, Debug, PartialEq)]
pub struct Cpu {
    name: String,
    /// 3 for x86-64-v3. `None` for another architecture.
    level: Option<u8>,
    /// The instruction sets that it has beyond its level. `None` where only the level is known.
    extras: Option<BTreeSet<String>>,
}

impl Cpu {
    /// Parses a level such as `x86-64-v3`, a level with all its extras such as `x86-64-v3+sse4a`, or a model's name.
    pub fn parse(text: &str) -> Result<Self> {
        let name = text.trim().to_lowercase();
        let mut parts = name.split('+');
        let base = squeezed(parts.next().unwrap_or_default());
        let stated: BTreeSet<String> = parts.map(str::to_owned).collect();
        if let Some(unknown) = stated.iter().find(|extra| feature(extra).is_none()) {
            let known = TABLE.features.list.iter().map(|row| row.name.as_str());
            bail!(
                "`{unknown}` in `{text}` is not an instruction set{}",
                suggestion(unknown, known)
            );
        }
        let (level, extras) = if let Some(level) = parse_level(&base) {
            (Some(level), (!stated.is_empty()).then_some(stated))
        } else if let Some(model) = model(&base) {
            (Some(model.level), Some(&model.extras() | &stated))
        } else if TABLE
            .other
            .names
            .iter()
            .any(|other| squeezed(other) == base)
        {
            (None, None)
        } else {
            let known = TABLE.models.list.iter().flat_map(|row| &row.names);
            let hint = suggestion(&name, known.map(String::as_str));
            bail!("`{text}` is not a CPU such as x86-64-v3 or zen3{hint}");
        };
        Ok(Self {
            name,
            level,
            extras,
        })
    }

    /// Describes an x86-64 processor from the `flags` line of `/proc/cpuinfo`.
    pub fn of_flags(line: &str) -> Self {
        let flags: BTreeSet<&str> = line.split_whitespace().collect();
        let has = |row: &Feature| flags.contains(row.flag.as_deref().unwrap_or(&row.name));
        let features = &TABLE.features.list;
        let lacking = features.iter().filter(|row| !row.extra && !has(row));
        let level = lacking
            .map(|row| row.level - 1)
            .min()
            .unwrap_or(HIGHEST_LEVEL);
        let mut name = level_name(level);
        let mut extras = BTreeSet::new();
        for row in features {
            if has(row) && (row.extra || row.level > level) {
                name += &format!("+{}", row.name);
                extras.insert(row.name.clone());
            }
        }
        Self {
            name,
            level: Some(level),
            extras: Some(extras),
        }
    }

    pub fn level(&self) -> Option<u8> {
        self.level
    }

    /// Whether the processor is known to lack this instruction set. False where that is not known.
    pub fn lacks(&self, name: &str) -> bool {
        let (Some(level), Some(feature)) = (self.level, feature(name)) else {
            return false;
        };
        match &self.extras {
            Some(extras) if extras.contains(name) => false,
            Some(_) if feature.extra => true,
            _ => feature.level > level,
        }
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

/// Returns the name of an x86-64 level, as compilers take it for `-march`.
pub fn level_name(level: u8) -> String {
    match level {
        0 | 1 => "x86-64".to_owned(),
        _ => format!("x86-64-v{level}"),
    }
}

/// Removes hyphens, underscores and spaces, so that different spellings of a name compare equal.
fn squeezed(name: &str) -> String {
    name.replace(['-', '_', ' '], "")
}

fn parse_level(squeezed: &str) -> Option<u8> {
    match squeezed
        .strip_prefix("x8664")
        .or(squeezed.strip_prefix("amd64"))?
    {
        "" | "v1" => Some(1),
        "v2" => Some(2),
        "v3" => Some(3),
        "v4" => Some(4),
        _ => None,
    }
}

fn feature(name: &str) -> Option<&'static Feature> {
    TABLE.features.list.iter().find(|row| row.name == name)
}

fn model(name: &str) -> Option<&'static Model> {
    let mut models = TABLE.models.list.iter();
    models.find(|row| row.names.iter().any(|known| squeezed(known) == name))
}

/// The contents of `src/data/cpu_models.toml`.
#[derive(Deserialize)]
struct Table {
    features: Rows<Feature>,
    models: Rows<Model>,
    other: Names,
}

#[derive(Deserialize)]
struct Rows<T> {
    list: Vec<T>,
}

#[derive(Deserialize)]
struct Names {
    names: Vec<String>,
}

#[derive(Deserialize)]
struct Feature {
    name: String,
    level: u8,
    #[serde(default)]
    extra: bool,
    flag: Option<String>,
}

#[derive(Deserialize)]
struct Model {
    names: Vec<String>,
    level: u8,
    follows: Option<String>,
    #[serde(default)]
    has: BTreeSet<String>,
}

impl Model {
    /// Returns the model's extra instruction sets, including those of the models that it follows.
    fn extras(&self) -> BTreeSet<String> {
        match self.follows.as_deref().and_then(model) {
            Some(earlier) => &earlier.extras() | &self.has,
            None => self.has.clone(),
        }
    }
}

static TABLE: LazyLock<Table> = table!("cpu_models.toml");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_processor_lacks() {
        let cases = [
            ("x86_64", "sse4_2", true),
            ("x86-64-v3", "avx2", false),
            ("x86-64-v3", "avx512f", true),
            ("x86-64-v3", "avx512_vnni", true),
            // A level says nothing about the extras that a processor of that level may have.
            ("x86-64-v4", "avx512_vnni", false),
            ("x86-64-v4+gfni", "avx512_vnni", true),
            ("Zen 3", "avx512f", true),
            ("znver4", "avx512_vnni", false),
            ("zen4", "avx512_fp16", true),
            ("sandybridge", "avx", false),
            ("sandybridge", "avx2", true),
            ("aarch64", "avx", false),
        ];
        for (cpu, feature, lacks) in cases {
            assert_eq!(
                Cpu::parse(cpu).unwrap().lacks(feature),
                lacks,
                "{feature} on {cpu}"
            );
        }
        for (wrong, cause) in [
            ("x86-64-v5", "not a CPU"),
            ("icelak", "`icelake`"),
            ("zen3+avx513", "instruction set"),
        ] {
            assert!(
                Cpu::parse(wrong).unwrap_err().to_string().contains(cause),
                "{wrong}"
            );
        }
    }

    #[test]
    fn flags_give_a_name_that_reads_back() {
        let cpu = Cpu::of_flags("fpu pni ssse3 sse4_1 sse4_2 popcnt avx sse4a");
        assert_eq!(cpu.to_string(), "x86-64-v2+avx+sse4a");
        assert_eq!(Cpu::parse(&cpu.to_string()).unwrap(), cpu);
    }
}

//! The records in a conda environment's `conda-meta` folder.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::listing::{PackageFiles, is_in_a_program_folder};
use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::input::inspect::facts::Fact;
use crate::input::inspect::interest::{Interest, Keep};

/// What is used of one package's record, or of the environment's history.
#[derive(Debug, Default)]
struct Record {
    /// The packages that it depends on or, for the history, that were asked for.
    packages: Vec<String>,
    /// Its programs, relative to the prefix.
    programs: Vec<String>,
}

impl Fact for Record {
    fn retained_bytes(&self) -> usize {
        self.packages
            .iter()
            .chain(&self.programs)
            .map(String::len)
            .sum()
    }
}

/// A record can be tens of megabytes, so only its start is read. Its keys and its files are sorted, which puts the
/// dependencies and `bin` there.
pub const CONDA_RECORDS: Interest = Interest {
    wants: |file| {
        Path::new(file.path)
            .parent()
            .is_some_and(|folder| folder.ends_with("conda-meta"))
    },
    keep: Keep::FromStart(|file, bytes| {
        let text = String::from_utf8_lossy(bytes);
        let record = if file.name == "history" {
            read_history(&text)
        } else {
            read_record(&text)
        };
        Some(Arc::new(record))
    }),
};

fn read_record(text: &str) -> Record {
    let programs =
        strings_in(list_after(text, "\"files\":")).filter(|path| is_in_a_program_folder(path));
    Record {
        packages: strings_in(list_after(text, "\"depends\":"))
            .map(package_name)
            .collect(),
        programs: programs.map(str::to_owned).collect(),
    }
}

/// Reads the packages that were asked for from the `# update specs:` lines of a history.
fn read_history(text: &str) -> Record {
    let lines = text
        .lines()
        .filter_map(|line| line.strip_prefix("# update specs:"));
    Record {
        packages: lines.flat_map(strings_in).map(package_name).collect(),
        programs: Vec::new(),
    }
}

/// Returns the text of the JSON list of strings after `key`, or as much of it as there is.
fn list_after<'a>(text: &'a str, key: &str) -> &'a str {
    static LIST: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^\s*\[(?:\s*"[^"]*"\s*,?)*"#).expect("valid"));
    let rest = text.split_once(key).map_or("", |(_, rest)| rest);
    LIST.find(rest).map_or("", |found| found.as_str())
}

fn strings_in(list: &str) -> impl Iterator<Item = &str> {
    list.split(['"', '\'']).skip(1).step_by(2)
}

/// Extracts the name from a specification: `samtools` from `bioconda::samtools>=1.9`.
fn package_name(specification: &str) -> String {
    let name = specification.rsplit("::").next().unwrap_or(specification);
    name.split([' ', '=', '<', '>', '!', '~', '['])
        .next()
        .unwrap_or(name)
        .into()
}

/// Lists the packages of every conda environment.
/// A package counts as requested if the history says so, or if no other depends on it.
pub(super) fn packages(context: &Context) -> Vec<PackageFiles> {
    let rootfs = context.rootfs;
    let mut packages = Vec::new();
    for prefix in &Index::of(context).conda_prefixes {
        let folder = prefix.join("conda-meta");
        let mut requested: HashSet<&str> = HashSet::new();
        let mut depended_on: HashSet<&str> = HashSet::new();
        let mut records = Vec::new();
        for file in rootfs.names_in(&folder) {
            let Some(record) = rootfs
                .get(folder.join(&*file))
                .and_then(|inode| inode.fact::<Record>())
            else {
                continue;
            };
            let names = record.packages.iter().map(String::as_str);
            // A record's file is NAME-VERSION-BUILD.json.
            if let Some(name) = file.rsplitn(3, '-').nth(2) {
                depended_on.extend(names);
                records.push((name.to_owned(), record));
            } else {
                requested.extend(names);
            }
        }
        for (name, record) in records {
            packages.push(PackageFiles {
                is_requested: requested.contains(&*name) || !depended_on.contains(&*name),
                name,
                programs: record
                    .programs
                    .iter()
                    .map(|path| prefix.join(path))
                    .collect(),
            });
        }
    }
    packages
}

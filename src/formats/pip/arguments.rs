//! The arguments of `pip install`, which a requirements file can hold too.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use crate::common::error::{Result, bail};
use crate::common::table::table;

static PIP_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^pip(3(\.\d+)?)?$").expect("valid"));
static PYTHON_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^python(3(\.\d+)?)?$").expect("valid"));

/// One requirement, or one option that bears on what is installed.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// A requirement as PEP 508 has it, or the path or URL of a wheel.
    Requirement(String),
    /// The project after `-e`.
    Editable(String),
    RequirementsFile(String),
    ConstraintsFile(String),
    /// `ALGORITHM:HEX`, for the requirement on the same line.
    Hash(String),
    IndexUrl(String),
    ExtraIndexUrl(String),
    FindLinks(String),
    TrustedHost(String),
    /// A file or folder of certificate authorities.
    Certificates(String),
    Proxy(String),
    /// uv's name for how several indexes are searched.
    IndexStrategy(String),
    /// Only files that were uploaded before this date count.
    UploadedBefore(String),
    RequireHashes,
    /// The settings in files and variables do not count.
    Isolated,
    NoIndex,
    PreReleases,
    NoDependencies,
    NoBuildIsolation,
    /// The packages, with commas between them, that are to be built although they have a wheel.
    NoBinary(String),
    Upgrade,
    Reinstall,
}

/// The options that change nothing in the installed files.
#[derive(Deserialize)]
struct HarmlessOptions {
    group: Vec<OptionGroup>,
}

#[derive(Deserialize)]
struct OptionGroup {
    #[serde(default)]
    switches: Vec<String>,
    #[serde(default)]
    with_value: Vec<String>,
}

static HARMLESS: LazyLock<HarmlessOptions> = table!("pip_options.toml");

/// What an option is followed by and stands for.
enum Meaning {
    Switch(Argument),
    WithValue(fn(String) -> Argument),
    HarmlessSwitch,
    HarmlessWithValue,
}

fn meaning_of(option: &str) -> Result<Meaning> {
    let is_listed = |list: &[String]| list.iter().any(|known| known == option);
    let mut groups = HARMLESS.group.iter();
    Ok(match option {
        "-r" | "--requirement" | "--requirements" => Meaning::WithValue(Argument::RequirementsFile),
        "-c" | "--constraint" | "--constraints" => Meaning::WithValue(Argument::ConstraintsFile),
        "--hash" => Meaning::WithValue(Argument::Hash),
        "-i" | "--index-url" | "--default-index" => Meaning::WithValue(Argument::IndexUrl),
        "--extra-index-url" | "--index" => Meaning::WithValue(Argument::ExtraIndexUrl),
        "--cert" => Meaning::WithValue(Argument::Certificates),
        "--proxy" => Meaning::WithValue(Argument::Proxy),
        "--index-strategy" => Meaning::WithValue(Argument::IndexStrategy),
        "--uploaded-prior-to" | "--exclude-newer" => Meaning::WithValue(Argument::UploadedBefore),
        "--require-hashes" => Meaning::Switch(Argument::RequireHashes),
        "--isolated" | "--no-config" => Meaning::Switch(Argument::Isolated),
        "-f" | "--find-links" => Meaning::WithValue(Argument::FindLinks),
        "--trusted-host" | "--allow-insecure-host" => Meaning::WithValue(Argument::TrustedHost),
        "--no-index" => Meaning::Switch(Argument::NoIndex),
        "--pre" => Meaning::Switch(Argument::PreReleases),
        "--no-deps" | "--no-dependencies" => Meaning::Switch(Argument::NoDependencies),
        "-U" | "--upgrade" => Meaning::Switch(Argument::Upgrade),
        "-I" | "--ignore-installed" | "--force-reinstall" | "--reinstall" => {
            Meaning::Switch(Argument::Reinstall)
        }
        "-e" | "--editable" => Meaning::WithValue(Argument::Editable),
        "--no-binary" => Meaning::WithValue(Argument::NoBinary),
        "--no-build-isolation" => Meaning::Switch(Argument::NoBuildIsolation),
        _ if groups.clone().any(|group| is_listed(&group.switches)) => Meaning::HarmlessSwitch,
        _ if groups.any(|group| is_listed(&group.with_value)) => Meaning::HarmlessWithValue,
        _ => bail!("pip's option `{option}` is not supported"),
    })
}

/// Refuses an option whose effect is not known, rather than install something else than pip would.
pub fn parse(words: &[String]) -> Result<Vec<Argument>> {
    let mut arguments = Vec::new();
    let mut waiting: Vec<String> = words.iter().rev().cloned().collect();
    while let Some(word) = waiting.pop() {
        if !word.starts_with('-') {
            arguments.push(Argument::Requirement(word));
            continue;
        }
        let (option, attached) = split_option(&word);
        let meaning = meaning_of(option)?;
        if let Meaning::WithValue(_) | Meaning::HarmlessWithValue = meaning {
            let Some(value) = attached.map(str::to_owned).or_else(|| waiting.pop()) else {
                bail!("pip's option `{option}` needs a value")
            };
            if let Meaning::WithValue(argument) = meaning {
                arguments.push(argument(value));
            }
            continue;
        }
        match attached {
            Some(_) if option.starts_with("--") => bail!("pip's option `{option}` takes no value"),
            // Short switches may be joined, as in `-qU`.
            Some(others) => waiting.push(format!("-{others}")),
            None => {}
        }
        if let Meaning::Switch(argument) = meaning {
            arguments.push(argument);
        }
    }
    Ok(arguments)
}

/// `--name=value` and `-nvalue` as the option and what is attached to it.
fn split_option(word: &str) -> (&str, Option<&str>) {
    let parts = if word.starts_with("--") {
        word.split_once('=')
    } else {
        word.split_at_checked(2)
            .filter(|(_, rest)| !rest.is_empty())
    };
    match parts {
        Some((option, attached)) => (option, Some(attached)),
        None => (word, None),
    }
}

/// The arguments that a setting such as `index-url` stands for. As for pip, one that is not known stands for none.
pub fn of_setting(name: &str, value: &str) -> Vec<Argument> {
    match meaning_of(&format!("--{name}")) {
        // These two settings are inverted, or name a list that only the command line is read for.
        Ok(_) if matches!(name, "no-build-isolation" | "editable") => Vec::new(),
        Ok(Meaning::WithValue(argument)) if name == "cert" => vec![argument(value.to_owned())],
        Ok(Meaning::WithValue(argument)) => value
            .split_whitespace()
            .map(|word| argument(word.to_owned()))
            .collect(),
        Ok(Meaning::Switch(argument)) if is_on(value) => vec![argument],
        _ => Vec::new(),
    }
}

/// Whether a setting's value turns it on.
pub fn is_on(value: &str) -> bool {
    !["", "0", "f", "false", "n", "no", "off", ":none:"].contains(&value.to_lowercase().as_str())
}

/// A command line that starts pip, in any of the usual ways.
pub struct PipCommand<'a> {
    /// The first word: a pip, a Python or uv.
    pub program: &'a str,
    /// Such as `install`.
    pub subcommand: &'a str,
    /// The other words, with any options that stood before the subcommand.
    pub arguments: Vec<String>,
}

impl<'a> PipCommand<'a> {
    pub fn recognise(words: &'a [String]) -> Option<Self> {
        let (program, rest) = words.split_first()?;
        let name = program.rsplit('/').next()?;
        let rest = match rest {
            _ if PIP_NAME.is_match(name) => rest,
            [pip, rest @ ..] if name == "uv" && pip == "pip" => rest,
            [module, pip, rest @ ..]
                if PYTHON_NAME.is_match(name) && module == "-m" && pip == "pip" =>
            {
                rest
            }
            _ => return None,
        };
        let mut arguments = rest.to_vec();
        let mut subcommand = "";
        if let Some(index) = rest.iter().position(|word| !word.starts_with('-')) {
            subcommand = &rest[index];
            arguments.remove(index);
        }
        Some(Self {
            program,
            subcommand,
            arguments,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn options_in_every_spelling() {
        assert_eq!(
            parse(&words(
                "-qUrr.txt a -e . --index-url=u --timeout 9 -f d --no-cache-dir"
            ))
            .unwrap(),
            [
                Argument::Upgrade,
                Argument::RequirementsFile("r.txt".into()),
                Argument::Requirement("a".into()),
                Argument::Editable(".".into()),
                Argument::IndexUrl("u".into()),
                Argument::FindLinks("d".into()),
            ]
        );
        for (line, cause) in [("--user a", "--user"), ("-e", "a value"), ("-r", "a value")] {
            assert!(parse(&words(line)).unwrap_err().to_string().contains(cause));
        }
    }

    #[test]
    fn pip_by_any_of_its_names() {
        for line in [
            "pip3.11 install a",
            "/v/bin/python -m pip install a",
            "uv pip install a",
        ] {
            let words = words(line);
            let command = PipCommand::recognise(&words).unwrap();
            assert_eq!(
                (command.subcommand, command.arguments),
                ("install", vec!["a".to_owned()])
            );
        }
        assert!(PipCommand::recognise(&words("pipx install a")).is_none());
        assert!(PipCommand::recognise(&words("python -m venv a")).is_none());
    }
}

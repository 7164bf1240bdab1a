//! The files that describe a conda environment: `environment.yml`, and the lists that `conda list` writes.

use std::collections::BTreeMap;

use yaml_rust2::{Yaml, YamlLoader};

use super::shell::name::is_valid_name;
use crate::common::error::{Result, ResultExt, bail};

const EXPLICIT: &str = "@EXPLICIT";
/// conda-lock keeps pip's packages in an explicit lock behind this.
const PIP_COMMENT: &str = "# pip ";
const VARIABLE_COMMENT: &str = "# variable ";

/// What an environment is made from.
#[derive(Default)]
pub struct CondaFile {
    pub channels: Vec<String>,
    /// Specs such as `numpy>=2`, or with `is_explicit` the URLs of packages.
    pub packages: Vec<String>,
    pub is_explicit: bool,
    /// Lines of a requirements file.
    pub pip: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl CondaFile {
    /// Reads an `environment.yml`. Its `name` and `prefix` are about the author's machine, and do not count.
    pub fn parse_yaml(text: &str) -> Result<Self> {
        let documents = YamlLoader::load_from_str(text).with_context(|| "it is not valid YAML")?;
        let document = documents.first().unwrap_or(&Yaml::Null);
        let Some(dependencies) = document["dependencies"].as_vec() else {
            bail!("it has no list under `dependencies:`")
        };

        let mut file = Self {
            channels: scalars(&document["channels"], "channels")?,
            ..Self::default()
        };
        for dependency in dependencies {
            let entry = dependency.as_hash().and_then(|entry| entry.front());
            match entry.map(|(key, value)| (key.as_str().unwrap_or_default(), value)) {
                None if dependency.is_null() => {}
                None => file.packages.push(scalar(dependency, "dependencies")?),
                Some(("pip", lines)) => file.pip.extend(scalars(lines, "pip")?),
                Some(("sel(linux)" | "sel(unix)", spec)) => {
                    file.packages.push(scalar(spec, "dependencies")?)
                }
                Some((key, _)) if key.starts_with("sel(") => {}
                Some((key, _)) => {
                    bail!("`{key}:` under `dependencies:` is neither a package nor `pip:`")
                }
            }
        }
        // As conda does, since those packages need a Python.
        let is_pip = |spec: &String| {
            spec.rsplit("::")
                .next()
                .and_then(|spec| spec.split([' ', '=', '<', '>', '~', '!']).next())
                == Some("pip")
        };
        if !file.pip.is_empty() && !file.packages.iter().any(is_pip) {
            file.packages.push("pip".into());
        }
        for (name, value) in document["variables"].as_hash().into_iter().flatten() {
            file.variables
                .insert(scalar(name, "variables")?, scalar(value, "variables")?);
        }
        file.ensure_packages()
    }

    /// Reads a list of URLs or specs, one a line.
    pub fn parse_list(text: &str) -> Result<Self> {
        let mut file = Self::default();
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if let Some(requirement) = line
                .strip_prefix(PIP_COMMENT)
                .filter(|rest| rest.contains(" @ ") || rest.contains("=="))
            {
                file.pip.push(requirement.to_owned());
            } else if let Some((name, value)) = line
                .strip_prefix(VARIABLE_COMMENT)
                .and_then(|rest| rest.split_once('='))
            {
                file.variables.insert(name.into(), value.into());
            } else if let Some(release) = line.strip_suffix("=pypi_0") {
                file.pip.push(release.replacen('=', "==", 1));
            } else if line == EXPLICIT {
                file.is_explicit = true;
            } else if !line.starts_with('#') {
                file.packages.push(line.to_owned());
            }
        }
        file.ensure_packages()
    }

    /// Refuses a file with no package, or with a variable that cannot be set.
    fn ensure_packages(self) -> Result<Self> {
        if self.packages.is_empty() {
            bail!("it names no conda package; for pip's alone, use --requirement");
        }
        if let Some(name) = self.variables.keys().find(|name| !is_valid_name(name)) {
            bail!("`{name}` under `variables:` is not a variable name");
        }
        Ok(self)
    }

    /// The text of an explicit lock, which conda itself reads too.
    pub fn explicit_text(&self) -> String {
        let pip = self.pip.iter().map(|line| format!("{PIP_COMMENT}{line}"));
        let variables = self
            .variables
            .iter()
            .map(|(name, value)| format!("{VARIABLE_COMMENT}{name}={value}"));
        let lines = [EXPLICIT.to_owned()]
            .into_iter()
            .chain(self.packages.iter().cloned())
            .chain(pip)
            .chain(variables);
        lines.map(|line| line + "\n").collect()
    }
}

/// The text of a single value under this key.
fn scalar(value: &Yaml, key: &str) -> Result<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Ok(text.trim().to_owned()),
        Yaml::Integer(number) => Ok(number.to_string()),
        Yaml::Boolean(truth) => Ok(truth.to_string()),
        _ => bail!(
            "an entry under `{key}:` is not a single value; check its indentation, and quote one that has `: ` in it"
        ),
    }
}

/// The texts of a list under this key. A key that is absent or empty has none.
fn scalars(list: &Yaml, key: &str) -> Result<Vec<String>> {
    match list {
        Yaml::Array(items) => items
            .iter()
            .filter(|item| !item.is_null())
            .map(|item| scalar(item, key))
            .collect(),
        Yaml::Null | Yaml::BadValue => Ok(Vec::new()),
        _ => bail!("`{key}:` must have a list under it, with a `-` before each entry"),
    }
}

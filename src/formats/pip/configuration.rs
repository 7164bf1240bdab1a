//! pip's settings, from its `pip.conf` files and its variables.

use std::collections::BTreeMap;

use crate::common::error::{Result, bail};

/// The sections that `pip install` reads. A later one wins, whichever file it stands in.
const SECTIONS: [&str; 2] = ["global", "install"];

/// What the files that have been read so far say, by section and key.
#[derive(Default)]
pub struct PipConfiguration(BTreeMap<(String, String), String>);

impl PipConfiguration {
    /// Reads one file. Its values replace those of earlier files.
    pub fn add_file(&mut self, text: &str) -> Result<()> {
        let mut section = None;
        // The entry that a more indented line continues, and its own indentation.
        let mut open_entry: Option<((String, String), usize)> = None;
        for (number, line) in (1..).zip(text.lines()) {
            let content = line.trim();
            let indentation = line.len() - line.trim_start().len();
            if content.is_empty() || content.starts_with(['#', ';']) {
                continue;
            }

            if let Some((key, own_indentation)) = &open_entry
                && indentation > *own_indentation
            {
                *self.0.entry(key.clone()).or_default() += &format!("\n{content}");
            } else if let Some((name, _)) = content
                .strip_prefix('[')
                .and_then(|rest| rest.rsplit_once(']'))
            {
                section = Some(name.to_owned());
                open_entry = None;
            } else if let Some(section) = &section
                && let Some((key, value)) = content.split_once(['=', ':'])
            {
                let key = (section.clone(), setting_name(key));
                self.0.insert(key.clone(), value.trim().to_owned());
                open_entry = Some((key, indentation));
            } else {
                bail!("line {number} is not `key = value` under a section such as [global]");
            }
        }
        Ok(())
    }

    /// The settings of `pip install`, by the names of their options without `--`. Variables win over files.
    pub fn settings(&self, variables: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut layers = Vec::new();
        for wanted in SECTIONS {
            let entries = self.0.iter().filter(|((section, _), _)| section == wanted);
            layers.extend(entries.map(|((_, key), value)| (key.clone(), value.clone())));
        }
        layers.extend(settings_in_variables("PIP_", variables));
        // pip takes an empty value for none.
        layers
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .collect()
    }
}

/// The variables that begin with a prefix such as `PIP_`, by the names of the options that they stand for.
pub fn settings_in_variables(
    prefix: &str,
    variables: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let named = variables.iter().filter_map(|(name, value)| {
        Some((setting_name(name.strip_prefix(prefix)?), value.clone()))
    });
    named.filter(|(_, value)| !value.is_empty()).collect()
}

fn setting_name(key: &str) -> String {
    key.trim()
        .trim_start_matches("--")
        .to_lowercase()
        .replace('_', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn install_beats_global_and_indentation_is_relative() {
        let mut configuration = PipConfiguration::default();
        configuration
            .add_file(
                "[install]\n  Index_URL = a\n  extra-index-url =\n     b\n\n     c\n  pre: yes\n",
            )
            .unwrap();
        configuration
            .add_file("[global]\nindex-url = other\n[download]\npre = no\n")
            .unwrap();
        let variables = BTreeMap::from([
            ("PIP_INDEX_URL".into(), String::new()),
            ("PIP_CERT".into(), "x".into()),
        ]);
        let settings = Vec::from_iter(configuration.settings(&variables));
        let expected = [
            ("cert", "x"),
            ("extra-index-url", "\nb\nc"),
            ("index-url", "a"),
            ("pre", "yes"),
        ];
        assert_eq!(
            settings,
            expected.map(|(key, value)| (key.to_owned(), value.to_owned()))
        );
        assert!(configuration.add_file("index-url = a").is_err());
    }
}

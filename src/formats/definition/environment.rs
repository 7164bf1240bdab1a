//! The sections that become Env scripts: `%environment`, and `%appenv` for one app.

use std::collections::HashMap;
use std::ops::Range;

use super::file::{Definition, Line};
use crate::common::text::with_original_bytes;

/// One such section, as a script that can be edited by itself.
pub struct EnvSection {
    /// Such as `%appenv plot`. A section that comes again is numbered, so no two have the same.
    pub title: String,
    pub app: Option<String>,
    pub text: String,
    /// The indexes of its lines, without the heading.
    pub(super) lines: Range<usize>,
}

impl Definition {
    pub fn env_sections(&self) -> Vec<EnvSection> {
        let mut found = Vec::new();
        let mut times_seen: HashMap<String, usize> = HashMap::new();
        for section in self.sections() {
            let app = match (section.name.as_str(), section.arguments().first()) {
                ("environment", _) => None,
                ("appenv", Some(app)) => Some(app.to_string()),
                _ => continue,
            };
            let mut title = match &app {
                Some(app) => format!("%appenv {app}"),
                None => "%environment".to_owned(),
            };
            let times = times_seen.entry(title.clone()).or_default();
            *times += 1;
            if *times > 1 {
                title += &format!(" number {times}");
            }
            found.push(EnvSection {
                title,
                app,
                text: section.text(),
                lines: section.number..section.number + section.lines.len(),
            });
        }
        found
    }

    pub fn env_section(&self, title: &str) -> Option<EnvSection> {
        self.env_sections()
            .into_iter()
            .find(|section| section.title == title)
    }

    pub fn set_env_section(&mut self, section: &EnvSection, text: &str) {
        let old_lines = self.lines[section.lines.clone()].iter().map(Line::bytes);
        let bytes = with_original_bytes(text, &Vec::from_iter(old_lines).join(&b'\n'));
        let mut lines: Vec<Line> = bytes.split(|&byte| byte == b'\n').map(Line::new).collect();
        lines.pop_if(|last| last.bytes().is_empty());
        self.lines.splice(section.lines.clone(), lines);
    }

    /// The user's own lines, without those of these sections.
    pub fn lines_outside_env_sections(&self) -> Vec<String> {
        let mut others = self.clone();
        for section in self.env_sections() {
            others.lines[section.lines].fill(Line::new(""));
        }
        others.own_lines().map(str::to_owned).collect()
    }
}

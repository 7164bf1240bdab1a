//! A definition file's sections, as a build reads them.

use std::sync::LazyLock;

use super::file::{Definition, Line};
use crate::common::error::{Result, bail};

/// A field of a line of `%files`.
static FILES_FIELD: LazyLock<regex::Regex> =
    LazyLock::new(|| regex::Regex::new(r#"[^ \t"]+|"[^"]*""#).expect("valid"));

/// One `%name` line and what follows it. A name may come more than once.
pub struct Section<'a> {
    pub name: String,
    /// That of the line that opens it, from 1.
    pub number: usize,
    pub heading: &'a Line,
    pub lines: &'a [Line],
}

/// One line of `%files`.
pub struct FilesEntry {
    pub number: usize,
    /// A shell word for paths on the machine that builds, in which a space is part of a name.
    pub source: String,
    /// `None` where each file is to have the path that it has there.
    pub destination: Option<String>,
}

impl<'a> Section<'a> {
    /// The words after its name.
    pub fn arguments(&self) -> Vec<&'a str> {
        let before_comment = self.heading.text().split('#').next().unwrap_or_default();
        before_comment.split_whitespace().skip(1).collect()
    }

    /// Each of its lines, with a newline.
    pub fn text(&self) -> String {
        self.lines
            .iter()
            .flat_map(|line| [line.text(), "\n"])
            .collect()
    }

    /// Each name in a section of labels, and the rest of its line.
    pub fn labels(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let pairs = self
            .statements()
            .map(|(_, text)| text.split_once(char::is_whitespace).unwrap_or((text, "")));
        pairs.map(|(name, value)| (name, value.trim()))
    }

    /// The lines that hold more than a comment, trimmed, with their numbers.
    pub fn statements(&self) -> impl Iterator<Item = (usize, &'a str)> + use<'a> {
        let numbered = (self.number + 1..).zip(self.lines.iter().map(|line| line.text().trim()));
        numbered.filter(|(_, text)| !text.is_empty() && !text.starts_with('#'))
    }
}

impl Definition {
    pub fn sections(&self) -> Vec<Section<'_>> {
        let mut sections = Vec::new();
        let mut end = self.lines.len();
        for (index, heading) in self.lines.iter().enumerate().rev() {
            if let Some(name) = heading.section_name() {
                sections.push(Section {
                    name,
                    number: index + 1,
                    heading,
                    lines: &self.lines[index + 1..end],
                });
                end = index;
            }
        }
        sections.reverse();
        sections
    }

    pub fn sections_named(&self, name: &str) -> Vec<Section<'_>> {
        let mut sections = self.sections();
        sections.retain(|section| section.name == name);
        sections
    }

    /// Blanks their lines, so that all others keep their numbers.
    pub fn clear_sections(&mut self, name: &str) {
        let mut is_inside = false;
        for line in &mut self.lines {
            if let Some(opened) = line.section_name() {
                is_inside = opened == name;
            }
            if is_inside {
                *line = Line::new("");
            }
        }
    }

    /// A build joins the sections of one name, so these lines come after any that it has.
    pub fn append_section(&mut self, name: &str, lines: &[String]) {
        self.lines.push(Line::new(format!("%{name}")));
        self.lines
            .extend(lines.iter().map(|line| Line::new(line.as_str())));
    }

    /// Adds lines after all that `%post` has, for the same shell. A closing `exit 0` would skip them, so it goes.
    pub fn append_to_post(&mut self, lines: &[String]) {
        let last = self.sections_named("post").pop();
        let heading = last.as_ref().map(|section| section.heading.clone());
        let closing_exit = last
            .and_then(|section| section.statements().last())
            .filter(|(_, text)| ["exit", "exit 0"].contains(text))
            .map(|(number, _)| number);
        if let Some(number) = closing_exit {
            self.lines[number - 1] = Line::new("true");
        }
        self.lines.push(heading.unwrap_or(Line::new("%post")));
        self.lines
            .extend(lines.iter().map(|line| Line::new(line.as_str())));
    }

    pub fn files_entries(&self) -> Result<Vec<FilesEntry>> {
        let mut entries = Vec::new();
        for section in self.sections_named("files") {
            if !section.arguments().is_empty() {
                bail!(
                    "line {}: `{}` copies from another stage",
                    section.number,
                    section.heading.text().trim()
                );
            }
            for (number, text) in section.statements() {
                if text.contains('\'') || text.matches('"').count() % 2 == 1 {
                    bail!(
                        "line {number}: `{text}` has a single quote or an open one; put a path with spaces in double quotes"
                    );
                }
                // As for Apptainer, any further fields do not count.
                let mut fields = FILES_FIELD
                    .find_iter(text)
                    .map(|field| field.as_str().trim_matches('"').to_owned());
                let source = fields.next().unwrap_or_default();
                let destination = fields.next().filter(|destination| !destination.is_empty());
                entries.push(FilesEntry {
                    number,
                    source,
                    destination,
                });
            }
        }
        Ok(entries)
    }

    /// Each name in `%labels`, and the rest of its line.
    pub fn labels(&self) -> Vec<(&str, &str)> {
        self.sections_named("labels")
            .iter()
            .flat_map(Section::labels)
            .collect()
    }
}

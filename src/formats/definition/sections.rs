//! A definition file's sections, as a build reads them.

use super::file::{Definition, Line};
use crate::common::error::{Result, bail};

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
    /// A path or pattern on the machine that builds.
    pub source: String,
    /// Nothing where each file is to have the path that it has there.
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
                let (source, destination) = match fields_of(text).as_slice() {
                    [source] => (source.clone(), None),
                    [source, destination] => (source.clone(), Some(destination.clone())),
                    _ => bail!(
                        "line {number}: `{text}` is not a source and a destination; put a path with spaces in double quotes"
                    ),
                };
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
        let mut labels = Vec::new();
        for section in self.sections_named("labels") {
            for (_, text) in section.statements() {
                let (name, value) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
                labels.push((name, value.trim()));
            }
        }
        labels
    }
}

/// Spaces separate them, except between double quotes. One that begins with `#` ends the line.
fn fields_of(line: &str) -> Vec<String> {
    let mut fields = vec![String::new()];
    let mut is_quoted = false;
    for character in line.chars() {
        let Some(field) = fields.last_mut() else {
            break;
        };
        match character {
            '"' => is_quoted = !is_quoted,
            '#' if !is_quoted && field.is_empty() => break,
            ' ' | '\t' if !is_quoted => fields.push(String::new()),
            other => field.push(other),
        }
    }
    fields.retain(|field| !field.is_empty());
    fields
}

//! The lines and sections of a definition file.

use std::collections::BTreeMap;
use std::mem;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::text;

/// Ctrl-Z, with which some editors end a file.
const DOS_END_OF_FILE: u8 = 0x1a;

static LINE_END: LazyLock<Regex> = LazyLock::new(|| Regex::new("\r\n?|\n").expect("valid"));

/// A definition file: a header that names the image, and then sections such as `%post`.
///
/// Of a file with several stages, it stands for the last.
#[derive(Clone, Debug)]
pub struct Definition {
    /// Those of earlier stages are blank here, so that all others keep their numbers.
    pub(super) lines: Vec<Line>,
    earlier_stages: Vec<Line>,
    /// The build arguments that flags give.
    pub given_arguments: BTreeMap<String, String>,
}

/// The runtimes take a definition file as bytes, so a label in Latin-1 must come out as it went in.
#[derive(Clone, Debug)]
pub struct Line {
    bytes: Vec<u8>,
    /// For reading only: what is not UTF-8 is replaced.
    text: String,
}

impl Line {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self {
            text: String::from_utf8_lossy(&bytes).into_owned(),
            bytes,
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The name of the section that this line opens, in lower case.
    pub fn section_name(&self) -> Option<String> {
        let first_word = self.text.split_whitespace().next()?;
        Some(first_word.strip_prefix('%')?.to_lowercase())
    }

    fn begins_stage(&self) -> bool {
        const KEY: &str = "bootstrap:";
        let start = self.text.get(..KEY.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(KEY))
    }
}

impl Definition {
    pub fn new(bootstrap: &str, from: &str) -> Self {
        Self::of_lines(vec![
            Line::new(format!("Bootstrap: {bootstrap}")),
            Line::new(format!("From: {from}")),
        ])
    }

    fn of_lines(mut lines: Vec<Line>) -> Self {
        let starts: Vec<usize> = (0..lines.len())
            .filter(|&index| lines[index].begins_stage())
            .collect();
        let last_start = starts
            .get(1..)
            .and_then(<[usize]>::last)
            .copied()
            .unwrap_or(0);
        let earlier_stages = lines
            .splice(..last_start, vec![Line::new(""); last_start])
            .collect();
        Self {
            lines,
            earlier_stages,
            given_arguments: BTreeMap::new(),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&Blob::open(path)?.document()?)
    }

    pub fn parse(saved: &[u8]) -> Result<Self> {
        // No runtime reads a byte order mark or UTF-16. A file in any other encoding stays as its bytes are.
        let bytes = text::decode(saved).map_or_else(|_| saved.to_vec(), String::into_bytes);
        if bytes.contains(&0) {
            bail!("it holds NUL bytes, so it is not a text file; save it as UTF-8");
        }
        let mut lines: Vec<Line> = LINE_END.split(&bytes).map(Line::new).collect();
        lines.pop_if(|last| last.bytes.is_empty() || last.bytes == [DOS_END_OF_FILE]);

        let definition = Self::of_lines(lines);
        for stage in definition.stages() {
            stage.ensure_known_header()?;
            stage.ensure_known_sections()?;
            // A damaged block of repairs is refused here, so that no later step meets one.
            stage.find_block()?;
        }
        Ok(definition)
    }

    /// Each stage as a definition of its own, the first one first.
    pub fn stages(&self) -> Vec<Self> {
        let mut stages = Vec::new();
        let mut rest = self.clone();
        loop {
            let earlier = mem::take(&mut rest.earlier_stages);
            stages.push(rest);
            if earlier.is_empty() {
                stages.reverse();
                return stages;
            }
            rest = Self {
                given_arguments: self.given_arguments.clone(),
                ..Self::of_lines(earlier)
            };
        }
    }

    /// The number of the line on which the last stage begins. `None` for a file of one stage.
    pub fn start_of_last_stage(&self) -> Option<usize> {
        (!self.earlier_stages.is_empty()).then_some(self.earlier_stages.len() + 1)
    }

    /// The index of the line that opens the first section, or the number of lines if none does.
    pub(super) fn header_end(&self) -> usize {
        self.lines
            .iter()
            .position(|line| line.section_name().is_some())
            .unwrap_or(self.lines.len())
    }

    /// The text of a line by its number, which counts from 1.
    pub fn line(&self, number: usize) -> &str {
        let line = number
            .checked_sub(1)
            .and_then(|index| self.lines.get(index));
        line.map_or("", Line::text)
    }

    /// The lines of every section of that name.
    pub fn section(&self, name: &str) -> Vec<&str> {
        let mut lines = Vec::new();
        let mut is_inside = false;
        for line in &self.lines {
            if let Some(opened) = line.section_name() {
                is_inside = opened == name;
            } else if is_inside {
                lines.push(line.text());
            }
        }
        lines
    }

    /// Whether a section holds more than comments.
    pub fn has_section(&self, name: &str) -> bool {
        self.section(name)
            .iter()
            .map(|line| line.trim())
            .any(|line| !line.is_empty() && !line.starts_with('#'))
    }

    /// Whether a build runs commands inside the image, which may install anything.
    pub fn runs_commands(&self) -> bool {
        self.has_section("post") || self.has_section("appinstall")
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for line in self
            .earlier_stages
            .iter()
            .chain(&self.lines[self.earlier_stages.len()..])
        {
            bytes.extend(&line.bytes);
            bytes.push(b'\n');
        }
        bytes
    }
}

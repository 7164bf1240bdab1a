//! An Apptainer definition file, kept line by line so that an edit leaves the rest as it was typed.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::common::blob::Blob;
use crate::common::error::{Result, bail};
use crate::common::{limits, text};

pub const BLOCK_BEGIN: &str =
    "# >>> sifready repairs (format 1). `sifready fix` rewrites this block.";
pub const BLOCK_END: &str = "# <<< sifready repairs";
const BLOCK_MARK: &str = "# >>> sifready repairs";

static ARGUMENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{\s*(\w+)\s*\}\}").expect("valid"));

#[derive(Clone, Debug)]
pub struct Definition {
    lines: Vec<Line>,
}

/// The runtimes take a definition file as bytes, so a label in Latin-1 must come out as it went in.
#[derive(Clone, Debug)]
struct Line {
    bytes: Vec<u8>,
    /// For reading only: what is not UTF-8 is replaced.
    text: String,
}

impl Line {
    fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self {
            text: String::from_utf8_lossy(&bytes).into_owned(),
            bytes,
        }
    }
}

impl std::ops::Deref for Line {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

fn section_name(line: &str) -> Option<String> {
    Some(
        line.split_whitespace()
            .next()?
            .strip_prefix('%')?
            .to_lowercase(),
    )
}

fn header_field(line: &str) -> Option<(String, &str)> {
    let (key, value) = line.split('#').next()?.split_once(':')?;
    Some((key.trim().to_lowercase(), value.trim()))
}

impl Definition {
    pub fn is_in(blob: &Blob) -> bool {
        let is_small = blob.size <= limits::TEXT_FILE_BYTES;
        let Some(bytes) = blob.head(1 << 16).ok().filter(|_| is_small) else {
            return false;
        };
        // Bytes that are not text do not matter here.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut header = text.lines().take_while(|line| !line.contains('\0'));
        header.any(|line| header_field(line).is_some_and(|(key, _)| key == "bootstrap"))
    }

    pub fn new(bootstrap: &str, from: &str) -> Self {
        Self {
            lines: vec![
                Line::new(format!("Bootstrap: {bootstrap}")),
                Line::new(format!("From: {from}")),
            ],
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&Blob::open(path)?.document()?)
    }

    pub fn parse(saved: &[u8]) -> Result<Self> {
        static LINE_END: LazyLock<regex::bytes::Regex> =
            LazyLock::new(|| regex::bytes::Regex::new("\r\n?|\n").expect("valid"));
        // No runtime reads a byte order mark or UTF-16, so such a file is made plain.
        let bytes = match encoding_rs::Encoding::for_bom(saved) {
            Some(_) => text::decode(saved)?.into_bytes(),
            None => saved.to_vec(),
        };
        if bytes.contains(&0) {
            bail!("it holds NUL bytes, so it is not a text file; save it as UTF-8");
        }
        let mut lines: Vec<Line> = LINE_END.split(&bytes).map(Line::new).collect();
        lines.pop_if(|last| matches!(last.bytes[..], [] | [0x1a]));
        let definition = Self { lines };
        let mut stages = (1..).zip(&definition.lines).filter(|(_, line)| {
            line.get(..10)
                .is_some_and(|start| start.eq_ignore_ascii_case("bootstrap:"))
        });
        if let Some((line, _)) = stages.nth(1) {
            bail!(
                "it has several stages (the second begins on line {line}), which is not supported; fix the image that each stage names, and point From: at the result"
            );
        }
        definition.block_range()?;
        Ok(definition)
    }

    fn header_end(&self) -> usize {
        self.lines
            .iter()
            .position(|line| section_name(line).is_some())
            .unwrap_or(self.lines.len())
    }

    fn header_line(&self, key: &str) -> Option<usize> {
        self.lines[..self.header_end()]
            .iter()
            .rposition(|line| header_field(line).is_some_and(|(name, _)| name == key))
    }

    /// The lines of every section of that name.
    pub fn section(&self, name: &str) -> Vec<&str> {
        let mut is_inside = false;
        let belongs = |line: &&Line| match section_name(line) {
            Some(opened) => {
                is_inside = opened == name;
                false
            }
            None => is_inside,
        };
        self.lines
            .iter()
            .filter(belongs)
            .map(|line| &**line)
            .collect()
    }

    /// Whether a section holds more than comments.
    pub fn has(&self, name: &str) -> bool {
        self.section(name)
            .iter()
            .map(|line| line.trim())
            .any(|line| !line.is_empty() && !line.starts_with('#'))
    }

    /// A header's value, with build arguments replaced by their defaults.
    fn header(&self, key: &str) -> Result<Option<String>> {
        let Some((number, (_, value))) = self
            .header_line(key)
            .and_then(|at| Some((at + 1, header_field(&self.lines[at])?)))
        else {
            return Ok(None);
        };
        let arguments = self.section("arguments");
        let default = |found: &Captures| {
            let mut defaults = arguments
                .iter()
                .rev()
                .filter_map(|line| line.split_once('='));
            defaults
                .find(|(name, _)| name.trim() == &found[1])
                .map_or(&found[0], |(_, value)| {
                    value.trim().trim_matches(['"', '\''])
                })
                .to_owned()
        };
        let value = ARGUMENT
            .replace_all(&ARGUMENT.replace_all(value, default), default)
            .into_owned();
        if let Some(found) = ARGUMENT.captures(&value) {
            bail!(
                "line {number}: the build argument {} has no default in %arguments, so the image is not known",
                &found[1]
            );
        }
        if value.ends_with('\\') || value.starts_with(['"', '\'', '“', '~']) {
            bail!(
                "line {number}: write the value on one line, with no quotes and no `~`; the runtimes take it literally"
            );
        }
        Ok(Some(value).filter(|value| !value.is_empty()))
    }

    /// The image that it builds from, as an INPUT.
    pub fn image(&self) -> Result<String> {
        let Some(bootstrap) = self.header("bootstrap")? else {
            bail!("it has no Bootstrap: line before its first section")
        };
        let prefix = match bootstrap.to_lowercase().as_str() {
            "docker" => "docker://".to_owned(),
            "localimage" => "sif:".to_owned(),
            local @ ("docker-archive" | "oci-archive" | "oci" | "docker-daemon") => {
                format!("{local}:")
            }
            _ => bail!(
                "`Bootstrap: {bootstrap}` is not supported: docker, docker-archive, oci-archive, oci and localimage are"
            ),
        };
        let Some(from) = self.header("from")? else {
            bail!("it has no From: line before its first section")
        };
        let parts = [
            self.header("registry")?,
            self.header("namespace")?,
            Some(from),
        ];
        Ok(prefix
            + parts
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("/")
                .trim_start_matches("docker://"))
    }

    /// Points the header at another image. What it said before stays as a comment.
    pub fn set_image(&mut self, bootstrap: &str, from: &str) {
        for (key, title, wanted) in [
            ("bootstrap", "Bootstrap", bootstrap),
            ("from", "From", from),
            ("registry", "", ""),
            ("namespace", "", ""),
        ] {
            let Some(at) = self.header_line(key) else {
                continue;
            };
            if header_field(&self.lines[at]).is_some_and(|(_, value)| value != wanted) {
                let earlier = format!("# was: {}", self.lines[at].trim());
                let replacement = (!wanted.is_empty()).then(|| format!("{title}: {wanted}"));
                self.lines.splice(
                    at..=at,
                    replacement.into_iter().chain([earlier]).map(Line::new),
                );
            }
        }
    }

    fn block_range(&self) -> Result<Option<Range<usize>>> {
        let Some(begin) = self
            .lines
            .iter()
            .position(|line| line.trim().starts_with(BLOCK_MARK))
        else {
            return Ok(None);
        };
        if self.lines[begin].trim() != BLOCK_BEGIN {
            bail!(
                "line {}: this block of repairs is of a newer format; upgrade sifready",
                begin + 1
            );
        }
        match self.lines[begin..]
            .iter()
            .position(|line| line.trim() == BLOCK_END)
        {
            Some(length) => Ok(Some(begin..begin + length + 1)),
            None => bail!(
                "line {}: the block of repairs has no end line `{BLOCK_END}`",
                begin + 1
            ),
        }
    }

    /// The repairs of an earlier `fix`, without the lines that mark them.
    pub fn block(&self) -> Option<Vec<&str>> {
        let range = self.block_range().ok()??;
        Some(
            self.lines[range.start + 1..range.end - 1]
                .iter()
                .map(|line| &**line)
                .collect(),
        )
    }

    /// Every line that the user wrote.
    pub fn own_lines(&self) -> impl Iterator<Item = &str> {
        let block = self.block_range().ok().flatten().unwrap_or_default();
        self.lines[..block.start]
            .iter()
            .chain(&self.lines[block.end..])
            .map(|line| &**line)
    }

    /// A build argument that `From:` depends on.
    pub fn argument_in_from(&self) -> Option<&str> {
        Some(
            ARGUMENT
                .captures(header_field(&self.lines[self.header_line("from")?])?.1)?
                .get(1)?
                .as_str(),
        )
    }

    /// Puts the repairs first in `%setup`, which runs before `%files` and `%post`.
    pub fn set_block(&mut self, body: Option<Vec<String>>) {
        let block = body.map(|body| {
            [
                vec![BLOCK_BEGIN.to_owned()],
                body,
                vec![BLOCK_END.to_owned()],
            ]
            .concat()
        });
        let setup = self
            .lines
            .iter()
            .position(|line| section_name(line).as_deref() == Some("setup"));
        match (self.block_range().ok().flatten(), setup, block) {
            (Some(range), _, block) => drop(
                self.lines
                    .splice(range, block.into_iter().flatten().map(Line::new)),
            ),
            (None, Some(setup), Some(block)) => drop(
                self.lines
                    .splice(setup + 1..setup + 1, block.into_iter().map(Line::new)),
            ),
            (None, None, Some(block)) => {
                // Comments just above the first section are about that section.
                let end = self.header_end();
                let comments = self.lines[..end]
                    .iter()
                    .rev()
                    .take_while(|line| line.starts_with('#') && !line.starts_with("# was: "))
                    .count();
                let at = if end == self.lines.len() {
                    end
                } else {
                    end - comments
                };
                let gap = |needed: bool| Vec::from_iter(needed.then(String::new));
                let (before, after) = (
                    gap(at > 0 && !self.lines[at - 1].trim().is_empty()),
                    gap(at < self.lines.len()),
                );
                self.lines.splice(
                    at..at,
                    [before, vec!["%setup".to_owned()], block, after]
                        .concat()
                        .into_iter()
                        .map(Line::new),
                );
            }
            (None, _, None) => {}
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for line in &self.lines {
            bytes.extend(&line.bytes);
            bytes.push(b'\n');
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(text: &str) -> String {
        Definition::parse(text.as_bytes())
            .and_then(|definition| definition.image())
            .unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn reads_the_header_as_the_runtimes_do() {
        assert_eq!(
            image(
                "# x\nBootStrap : docker\n from: app:1 # y\nRegistry: hub.example\n%post\nFrom: no"
            ),
            "docker://hub.example/app:1"
        );
        assert_eq!(
            image("Bootstrap: docker\nFrom: app:{{ V }}\n%arguments\n  V=2\n"),
            "docker://app:2"
        );
    }

    #[test]
    fn refuses_by_name() {
        assert!(image("Bootstrap: docker\nFrom: app:{{ V }}\n").contains("build argument V"));
        assert!(
            image("Bootstrap: docker\nFrom: a\nBootstrap: docker\nFrom: b\n")
                .contains("several stages")
        );
        assert!(image("Bootstrap: yum\n").contains("`Bootstrap: yum`"));
    }

    #[test]
    fn the_block_goes_before_the_users_commands() {
        let with_block = |text: &str| {
            let mut definition = Definition::parse(text.as_bytes()).unwrap();
            definition.set_block(Some(vec!["old".into()]));
            definition.set_block(Some(vec!["new".into()]));
            String::from_utf8(definition.bytes())
                .unwrap()
                .replace(BLOCK_BEGIN, "[")
                .replace(BLOCK_END, "]")
        };
        assert_eq!(
            with_block("From: a\n\n# pip\n%post\nx"),
            "From: a\n\n%setup\n[\nnew\n]\n\n# pip\n%post\nx\n"
        );
        assert_eq!(
            with_block("From: a\n%post\nx\n%setup\ny"),
            "From: a\n%post\nx\n%setup\n[\nnew\n]\ny\n"
        );
    }

    #[test]
    fn bytes_that_are_not_utf_8_stay() {
        let saved = b"Bootstrap: docker\nFrom: a\n%labels\n  Author Ren\xe9\n";
        assert_eq!(Definition::parse(saved).unwrap().bytes(), saved);
    }
}

//! The marked block in `%setup` that holds sifready's repairs, and that a later `fix` rewrites.

use std::ops::Range;

use super::file::{Definition, Line};
use super::header::REPLACED_LINE;
use crate::common::error::{Result, bail};

pub const BLOCK_BEGIN: &str =
    "# >>> sifready repairs (format 1). `sifready fix` rewrites this block.";
pub const BLOCK_END: &str = "# <<< sifready repairs";
/// How the first line begins in any format.
const BLOCK_MARK: &str = "# >>> sifready repairs";

impl Definition {
    /// The lines of the block, with the two that mark it. Fails if it is damaged or of a newer format.
    pub(super) fn find_block(&self) -> Result<Option<Range<usize>>> {
        let mut lines = self.lines.iter().map(|line| line.text().trim()).enumerate();
        let Some((begin, first_line)) = lines.find(|(_, line)| line.starts_with(BLOCK_MARK)) else {
            return Ok(None);
        };
        let number = begin + 1;
        if first_line != BLOCK_BEGIN {
            bail!("line {number}: this block of repairs is of a newer format; upgrade sifready");
        }
        let Some((end, _)) = lines.find(|(_, line)| *line == BLOCK_END) else {
            bail!("line {number}: the block of repairs has no end line `{BLOCK_END}`")
        };
        Ok(Some(begin..end + 1))
    }

    /// As `find_block`, for a definition that `parse` has checked.
    fn block_range(&self) -> Option<Range<usize>> {
        self.find_block().ok().flatten()
    }

    /// The repairs of an earlier `fix`, without the lines that mark them.
    pub fn block(&self) -> Option<Vec<&str>> {
        let range = self.block_range()?;
        let body = &self.lines[range.start + 1..range.end - 1];
        Some(body.iter().map(Line::text).collect())
    }

    /// Blanks the block, so that all other lines keep their numbers.
    pub fn clear_block(&mut self) {
        if let Some(block) = self.block_range() {
            self.lines[block].fill(Line::new(""));
        }
    }

    /// Every line that the user wrote.
    pub fn own_lines(&self) -> impl Iterator<Item = &str> {
        let block = self.block_range().unwrap_or_default();
        let before = &self.lines[..block.start];
        let after = &self.lines[block.end..];
        before.iter().chain(after).map(Line::text)
    }

    /// Puts the repairs first in `%setup`, which runs before `%files` and `%post`. Without a body, removes the block.
    pub fn set_block(&mut self, body: Option<Vec<String>>) {
        let Some(body) = body else {
            if let Some(old_block) = self.block_range() {
                self.lines.drain(old_block);
                // proot refuses even an empty section.
                if !self.has_section("setup")
                    && let Some(heading) = self.setup_line()
                {
                    self.lines.remove(heading);
                }
            }
            return;
        };
        let mut block = vec![Line::new(BLOCK_BEGIN)];
        block.extend(body.into_iter().map(Line::new));
        block.push(Line::new(BLOCK_END));

        if let Some(old_block) = self.block_range() {
            self.lines.splice(old_block, block);
        } else if let Some(setup) = self.setup_line() {
            self.lines.splice(setup + 1..setup + 1, block);
        } else {
            self.add_setup_section(block);
        }
    }

    fn setup_line(&self) -> Option<usize> {
        self.lines
            .iter()
            .position(|line| line.section_name().as_deref() == Some("setup"))
    }

    /// Makes it the first section, set off by blank lines.
    fn add_setup_section(&mut self, body: Vec<Line>) {
        let index = self.start_of_sections();
        let mut section = Vec::new();
        if index > 0 && !self.lines[index - 1].text().trim().is_empty() {
            section.push(Line::new(""));
        }
        section.push(Line::new("%setup"));
        section.extend(body);
        if index < self.lines.len() {
            section.push(Line::new(""));
        }
        self.lines.splice(index..index, section);
    }

    /// Comments just above the first section are about that section, and count as its start.
    fn start_of_sections(&self) -> usize {
        let header_end = self.header_end();
        if header_end == self.lines.len() {
            return header_end;
        }
        let upwards = self.lines[..header_end].iter().rev().map(Line::text);
        let comments =
            upwards.take_while(|line| line.starts_with('#') && !line.starts_with(REPLACED_LINE));
        header_end - comments.count()
    }
}

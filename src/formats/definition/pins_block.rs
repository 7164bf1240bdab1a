//! The marked block at the top of `%post` that keeps pip from replacing the image's packages.

use std::ops::Range;

use super::file::{Definition, Line};

const BLOCK_BEGIN: &str = "# >>> sifready pins. Remove a package's line to let pip change it.";
const BLOCK_END: &str = "# <<< sifready pins";
const PINS_FILE: &str = "/.singularity.d/sifready-pins.txt";
const HEREDOC_END: &str = "END_SIFREADY";

impl Definition {
    /// Each pin is `NAME==VERSION`. Returns false where there is no `%post`.
    pub fn add_pins(&mut self, pins: &[String]) -> bool {
        let Some(heading) = self.sections_named("post").first().map(|post| post.number) else {
            return false;
        };
        let [begin, open] = opening_lines();
        let block = [&[begin, open], pins, &closing_lines()].concat();
        self.lines
            .splice(heading..heading, block.into_iter().map(Line::new));
        true
    }

    /// Blanks the block, for a build that keeps the image's packages anyway. One that holds more than pins stays.
    pub fn clear_pins(&mut self) {
        if let Some(block) = self.pins_block() {
            self.lines[block].fill(Line::new(""));
        }
    }

    fn pins_block(&self) -> Option<Range<usize>> {
        let lines: Vec<&str> = self.lines.iter().map(Line::text).collect();
        let opening = opening_lines();
        let closing = closing_lines();
        let start = lines
            .windows(opening.len())
            .position(|found| *found == opening)?;
        let end = start
            + lines[start..]
                .iter()
                .position(|line| *line == HEREDOC_END)?;
        let rest = lines.get(end..end + closing.len())?;
        (*rest == closing).then_some(start..end + closing.len())
    }
}

fn opening_lines() -> [String; 2] {
    [
        BLOCK_BEGIN.into(),
        format!("cat > {PINS_FILE} <<'{HEREDOC_END}'"),
    ]
}

/// The variables add to any constraints that the vendor has set.
fn closing_lines() -> [String; 4] {
    let export = |name: &str| format!("export {name}=\"{PINS_FILE}${{{name}:+ ${name}}}\"");
    [
        HEREDOC_END.into(),
        export("PIP_CONSTRAINT"),
        export("UV_CONSTRAINT"),
        BLOCK_END.into(),
    ]
}

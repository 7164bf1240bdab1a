//! Lines for a terminal: their colours, their width, and how much of a long one is shown.

use anstyle::{AnsiColor, Style};
use textwrap::core::display_width;

use super::wrapping::{self, LEAST_WIDTH, Passage};
use crate::common::text::{printable, shorten};
use crate::output::report::standing::{Grade, Standing};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default().bold();
const RED: Style = AnsiColor::Red.on_default().bold();
const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
const CYAN: Style = AnsiColor::Cyan.on_default().bold();
const MAGENTA: Style = AnsiColor::Magenta.on_default().bold();

/// How much further in than its first line a broken line goes on.
const HANGING_INDENT: usize = 4;
/// How much of a long text is shown without `--verbose`.
const LINE_CHARACTERS: usize = 240;

/// The text of one report so far, how much the reader asked for, and how wide the terminal is.
pub struct Page {
    pub text: String,
    pub verbose: bool,
    width: Option<usize>,
}

impl Page {
    pub fn new(verbose: bool, width: Option<usize>) -> Self {
        Self {
            text: String::new(),
            verbose,
            width: width.filter(|&width| width >= LEAST_WIDTH),
        }
    }

    /// Adds a line whose `lead` has the style.
    pub fn line(&mut self, style: Style, lead: &str, rest: &str) {
        let depth = lead.len() - lead.trim_start().len();
        self.indented_line(style, lead, rest, &" ".repeat(depth.max(HANGING_INDENT)));
    }

    /// Adds a line that goes on after `indent` where it is too wide.
    /// Text goes through here or `command`, so nothing from an image reaches the terminal as a control.
    pub fn indented_line(&mut self, style: Style, lead: &str, rest: &str, indent: &str) {
        let mut line = format!("{style}{}{style:#}{}", printable(lead), printable(rest));
        if let Some(width) = self.width {
            line = wrapping::prose(&line, indent, width).join("\n");
        }
        self.text += &line;
        self.text.push('\n');
    }

    /// Adds a line that only `--verbose` shows at any length.
    pub fn short_line(&mut self, style: Style, lead: &str, rest: &str) {
        self.line(style, lead, &self.shortened(rest));
    }

    /// Adds a whole command, broken so that it can still be pasted.
    pub fn command(&mut self, indent: &str, command: &str) {
        let mut line = format!("{indent}{}", printable(command));
        if let Some(width) = self.width {
            line = wrapping::command(&line, width).join("\n");
        }
        self.text += &line;
        self.text.push('\n');
    }

    /// Adds a whole text after a label. If it needs several lines, each command in it gets lines of its own.
    pub fn text_with_commands(&mut self, label: &str, text: &str) {
        let indent = " ".repeat(label.len());
        let needed = label.len() + display_width(text);
        if self.width.is_none_or(|width| needed <= width) {
            return self.indented_line(DIM, label, text, &indent);
        }
        let mut lead = label;
        for passage in wrapping::passages(text) {
            match passage {
                Passage::Prose(prose) => self.indented_line(DIM, lead, prose, &indent),
                Passage::Command(command) => self.command(&format!("{indent}  "), command),
            }
            lead = &indent;
        }
    }

    /// Adds a blank line, but not at the top or after another.
    pub fn blank_line(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Cuts the middle out of a long text, unless the reader asked for everything.
    pub fn shortened(&self, text: &str) -> String {
        if self.verbose {
            text.into()
        } else {
            shorten(text, LINE_CHARACTERS)
        }
    }

    /// Splits items into those to show and those only to count. A count of one would take as much room as the item.
    pub fn fold<'a, T>(&self, items: &'a [T], shown: usize) -> (&'a [T], &'a [T]) {
        if self.verbose || items.len() <= shown + 1 {
            (items, &[])
        } else {
            items.split_at(shown)
        }
    }
}

pub fn grade_style(grade: Grade) -> Style {
    match grade {
        Grade::Error => RED,
        Grade::Policy => MAGENTA,
        Grade::Warning => YELLOW,
        Grade::Note => CYAN,
    }
}

pub fn standing_style(standing: Standing) -> Style {
    match standing {
        Standing::WillFail => RED,
        Standing::MayFail => YELLOW,
        Standing::BreaksPolicy => MAGENTA,
        Standing::NotChecked => BOLD,
        Standing::Ready => GREEN,
    }
}

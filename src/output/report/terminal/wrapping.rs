//! Fits lines into a terminal's width.

use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

/// In a narrower terminal, lines are left for the terminal itself to fold.
pub const LEAST_WIDTH: usize = 30;
/// How much further in than its first line a broken command goes on.
const CONTINUATION_INDENT: usize = 4;
/// Code in a sentence that is longer than this, and has several words, is taken for a command to be pasted.
const LONGEST_INLINE_CODE: usize = 24;
/// What the end of a line may need: a closing quote, or a space, and then the backslash.
const ROOM_TO_CONTINUE: usize = 2;

/// Fits a message into the width, on lines of its own.
pub fn fitted(text: &str, width: Option<usize>) -> String {
    match width {
        Some(width @ LEAST_WIDTH..) => prose(text, "    ", width).join("\n") + "\n",
        _ => format!("{text}\n"),
    }
}

/// Breaks between words, and inside only a word that is longer than a line. Later lines begin with `indent`.
pub fn prose(text: &str, indent: &str, width: usize) -> Vec<String> {
    let options = Options::new(width)
        .subsequent_indent(indent)
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(text, options)
        .into_iter()
        .map(String::from)
        .collect()
}

/// A part of a text that gets lines of its own.
#[derive(Debug, PartialEq)]
pub enum Passage<'a> {
    Prose(&'a str),
    Command(&'a str),
}

/// Splits a text at each command that stands between backticks. The first passage is always prose.
pub fn passages(text: &str) -> Vec<Passage<'_>> {
    let backticks: Vec<usize> = text.match_indices('`').map(|(place, _)| place).collect();
    let (pairs, unpaired) = backticks.as_chunks();
    let mut passages = Vec::new();
    let mut prose_start = 0;
    for &[open, close] in pairs {
        let code = &text[open + 1..close];
        if unpaired.is_empty() && code.len() > LONGEST_INLINE_CODE && code.contains(' ') {
            passages.push(Passage::Prose(trimmed(&text[prose_start..open])));
            passages.push(Passage::Command(code));
            prose_start = close + 1;
        }
    }
    let rest = trimmed(&text[prose_start..]);
    if !rest.is_empty() || passages.is_empty() {
        passages.push(Passage::Prose(rest));
    }
    passages
}

/// Removes the spaces around prose, and the comma or semicolon that tied it to a command before it.
fn trimmed(prose: &str) -> &str {
    prose.trim_start_matches([',', ';']).trim()
}

/// Breaks a shell command so that it can still be pasted.
pub fn command(text: &str, width: usize) -> Vec<String> {
    if display_width(text) <= width {
        return vec![text.into()];
    }
    let room = width - ROOM_TO_CONTINUE;
    let depth = text.len() - text.trim_start_matches(' ').len();
    let mut lines = Vec::new();
    let mut line = String::new();
    for word in words_of(text) {
        let fits_here = display_width(&line) + display_width(&word.concat()) <= room + 1;
        if !fits_here && !line.trim().is_empty() {
            lines.push(format!("{line}\\"));
            line = " ".repeat(depth + CONTINUATION_INDENT);
        }
        let mut quote = Quote::None;
        for piece in word {
            if display_width(&line) + display_width(piece) > room
                && (piece != " " || quote != Quote::None)
            {
                // Inside a word nothing may be indented, and single quotes would keep the backslash.
                let sign = if quote == Quote::Single { "'" } else { "" };
                lines.push(format!("{line}{sign}\\"));
                line = sign.into();
            }
            line += piece;
            quote = quote.after(piece);
        }
    }
    lines.push(line);
    lines
}

#[derive(Clone, Copy, PartialEq)]
enum Quote {
    None,
    Single,
    Double,
}

impl Quote {
    fn after(self, piece: &str) -> Self {
        match (self, piece) {
            (Self::None, "'") => Self::Single,
            (Self::None, "\"") => Self::Double,
            (Self::Single, "'") | (Self::Double, "\"") => Self::None,
            _ => self,
        }
    }
}

/// Each word with the space after it, in the pieces between which a line may end: a character, an escaped one, or
/// all of a `$'…'`.
fn words_of(command: &str) -> Vec<Vec<&str>> {
    let mut words = Vec::new();
    let mut word = Vec::new();
    let mut quote = Quote::None;
    let mut rest = command;
    while let Some(first) = rest.chars().next() {
        let length = match (quote, first) {
            (Quote::None, '$') if rest.starts_with("$'") => {
                rest[2..].find('\'').map_or(rest.len(), |end| end + 3)
            }
            (Quote::None | Quote::Double, '\\') => rest.chars().take(2).map(char::len_utf8).sum(),
            _ => first.len_utf8(),
        };
        let (piece, after) = rest.split_at(length);
        word.push(piece);
        if piece == " " && quote == Quote::None {
            words.push(std::mem::take(&mut word));
        }
        quote = quote.after(piece);
        rest = after;
    }
    words.push(word);
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments_under_bash(script: &str) -> String {
        let output = std::process::Command::new("bash")
            .args(["-c", script])
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn only_a_long_command_leaves_its_sentence() {
        let command = "patchelf --clear-execstack /opt/lib/libx.so";
        assert_eq!(
            passages(&format!(
                "run `sifready fix`, or `{command}`, which is quick"
            )),
            [
                Passage::Prose("run `sifready fix`, or"),
                Passage::Command(command),
                Passage::Prose("which is quick")
            ]
        );
        let unpaired = format!("it holds a ` in `{command}`");
        assert_eq!(passages(&unpaired), [Passage::Prose(&unpaired)]);
    }

    #[test]
    fn a_real_shell_reads_a_broken_command_as_the_whole_one() {
        let whole = r#"  printf '<%s>' --bind /sys,/dev /opt/software/containers/images/users/"$HOME"/a-long-name.sif 'python3 -c '"'"'print("a  b   c d e f g h i j k l m")'"'"''$'\n''end' "it's a \"long\" text in double quotes, \$x" 日本語日本語日本語日本語日本語日本語"#;
        let wanted = arguments_under_bash(whole);
        assert!(wanted.starts_with("<--bind></sys,/dev>"), "{wanted}");
        for width in LEAST_WIDTH..70 {
            let lines = command(whole, width);
            assert!(
                lines.iter().all(|line| display_width(line) <= width),
                "{width}: {lines:#?}"
            );
            assert_eq!(
                arguments_under_bash(&lines.join("\n")),
                wanted,
                "{lines:#?}"
            );
        }
    }
}

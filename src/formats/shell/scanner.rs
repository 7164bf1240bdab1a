//! Reads shell text character by character, and those parts of it in which nothing can nest.

use std::ops::Range;

/// A position in a text that moves forward and counts lines.
#[derive(Clone)]
pub struct Scanner<'a> {
    text: &'a str,
    /// The part that is still to be read.
    rest: &'a str,
    line: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            rest: text,
            line: 1,
        }
    }

    /// A scanner for a part of the same text, with the same positions.
    pub fn within(&self, range: Range<usize>) -> Self {
        Self {
            text: &self.text[..range.end],
            rest: &self.text[range],
            line: self.line,
        }
    }

    /// The part that is still to be read.
    pub fn rest(&self) -> &'a str {
        self.rest
    }

    pub fn line(&self) -> usize {
        self.line
    }

    /// In bytes.
    pub fn position(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    /// What has been read since an earlier position.
    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.position()]
    }

    pub fn is_at(&self, prefix: &str) -> bool {
        self.rest.starts_with(prefix)
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn next(&mut self) -> Option<char> {
        let character = self.peek()?;
        self.rest = &self.rest[character.len_utf8()..];
        if character == '\n' {
            self.line += 1;
        }
        Some(character)
    }

    /// Reads `prefix` if it comes next, and returns whether it did.
    pub fn eat(&mut self, prefix: &str) -> bool {
        if !self.is_at(prefix) {
            return false;
        }
        for _ in prefix.chars() {
            self.next();
        }
        true
    }

    pub fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let start = self.position();
        while self.peek().is_some_and(&is_wanted) {
            self.next();
        }
        self.since(start)
    }

    /// Skips any run of these characters.
    pub fn skip(&mut self, characters: &str) {
        self.take_while(|character| characters.contains(character));
    }

    /// Stops before the newline.
    pub fn rest_of_line(&mut self) -> &'a str {
        self.take_while(|character| character != '\n')
    }

    /// Reads the lines of a here-document and its marker, and returns where the body stands.
    pub fn here_document(&mut self, marker: &str, strips_tabs: bool) -> Range<usize> {
        let start = self.position();
        loop {
            let end = self.position();
            let line = self.rest_of_line().trim_end_matches('\r');
            let is_last = !self.eat("\n");
            if marker
                == if strips_tabs {
                    line.trim_start_matches('\t')
                } else {
                    line
                }
            {
                return start..end;
            }
            if is_last {
                return start..self.position();
            }
        }
    }

    /// Reads the rest of `'…'`. Like the next two, it gives `None` if the text ends before the closing quote.
    pub fn single_quoted(&mut self) -> Option<&'a str> {
        let text = self.take_while(|character| character != '\'');
        self.next()?;
        Some(text)
    }

    /// The text up to the backtick that closes a command.
    pub fn backquoted(&mut self) -> Option<String> {
        let mut command = String::new();
        loop {
            match self.next()? {
                '`' => return Some(command),
                '\\' if self.rest.starts_with(['`', '$', '\\']) => command.push(self.next()?),
                plain => command.push(plain),
            }
        }
    }

    /// The rest of `$'…'`, with its escapes replaced.
    pub fn dollar_quoted(&mut self) -> Option<String> {
        let mut text = String::new();
        loop {
            match self.next()? {
                '\'' => return Some(text),
                '\\' => text.push(self.escape_sequence()?),
                plain => text.push(plain),
            }
        }
    }

    /// What follows a backslash in `$'…'`.
    fn escape_sequence(&mut self) -> Option<char> {
        const OCTAL_DIGITS: usize = 3;
        if let Some((digits, rest)) = self.rest.split_at_checked(OCTAL_DIGITS)
            && let Ok(byte) = u8::from_str_radix(digits, 8)
        {
            self.rest = rest;
            return Some(char::from(byte));
        }
        Some(match self.next()? {
            'n' => '\n',
            't' => '\t',
            'r' => '\r',
            other => other,
        })
    }
}

//! The shell's patterns: `*`, `?` and `[…]`, for file names, `case` and `${NAME%…}`.

/// Matching takes time in proportion to both lengths, so a longer pattern is not evaluated.
const MOST_TOKENS: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern(Vec<Token>);

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Literal(char),
    AnyCharacter,
    AnyText,
    Set {
        ranges: Vec<(char, char)>,
        is_negated: bool,
    },
}

/// What a pattern for file names is matched against.
pub trait Files {
    /// The names in a folder. `None` where they are not known.
    fn names_in(&self, folder: &str) -> Option<Vec<String>>;
    /// Whether something is at the path. For a path that ends in `/`, it must be a folder.
    fn has(&self, path: &str) -> Option<bool>;
}

impl Pattern {
    /// Reads characters that each come with whether they are quoted.
    /// `None` for what shells differ on, such as `[^a]`, and for classes such as `[:alpha:]`.
    pub fn new(characters: &[(char, bool)]) -> Option<Self> {
        let mut tokens = Vec::new();
        let mut rest = characters;
        while let Some((&(character, is_quoted), after)) = rest.split_first() {
            rest = after;
            tokens.push(match character {
                _ if is_quoted => Token::Literal(character),
                '\\' => return None,
                '*' => Token::AnyText,
                '?' => Token::AnyCharacter,
                '[' => match end_of_set(rest) {
                    Some(end) => {
                        let inside = &rest[..end];
                        rest = &rest[end + 1..];
                        set_of(inside)?
                    }
                    None => Token::Literal('['),
                },
                _ => Token::Literal(character),
            });
            if tokens.len() > MOST_TOKENS {
                return None;
            }
        }
        Some(Self(tokens))
    }

    /// The one text that it matches. `None` where it has a wildcard.
    pub fn literal(&self) -> Option<String> {
        self.0
            .iter()
            .map(|token| {
                if let Token::Literal(character) = token {
                    Some(character)
                } else {
                    None
                }
            })
            .collect()
    }

    pub fn matches_everything(&self) -> bool {
        self.0 == [Token::AnyText]
    }

    pub fn matches(&self, text: &str) -> bool {
        self.matching_lengths(text.chars(), self.0.iter()).last() == Some(&text.len())
    }

    /// The text without the shortest or longest match at its start or end.
    pub fn trim<'a>(&self, text: &'a str, from_end: bool, is_greedy: bool) -> &'a str {
        let lengths = if from_end {
            self.matching_lengths(text.chars().rev(), self.0.iter().rev())
        } else {
            self.matching_lengths(text.chars(), self.0.iter())
        };
        let length = if is_greedy {
            lengths.last()
        } else {
            lengths.first()
        };
        let length = length.copied().unwrap_or(0);
        if from_end {
            &text[..text.len() - length]
        } else {
            &text[length..]
        }
    }

    /// The lengths in bytes of each start of the text that the tokens match, shortest first.
    fn matching_lengths<'t>(
        &self,
        text: impl Iterator<Item = char>,
        tokens: impl Iterator<Item = &'t Token>,
    ) -> Vec<usize> {
        let tokens: Vec<&Token> = tokens.collect();
        // For each number of tokens, whether that many match the text so far.
        let mut matched = vec![true];
        for (position, token) in tokens.iter().enumerate() {
            matched.push(matched[position] && **token == Token::AnyText);
        }

        let mut lengths = Vec::from_iter(matched[tokens.len()].then_some(0));
        let mut length = 0;
        for character in text {
            let mut next = vec![false];
            for (position, token) in tokens.iter().enumerate() {
                next.push(match token {
                    Token::AnyText => next[position] || matched[position + 1],
                    _ => matched[position] && token.accepts(character),
                });
            }
            matched = next;
            length += character.len_utf8();
            lengths.extend(matched[tokens.len()].then_some(length));
        }
        lengths
    }

    /// The paths that it matches, in order. `None` where the files are not known, or shells would differ.
    pub fn paths(&self, files: &impl Files) -> Option<Vec<String>> {
        let mut paths = vec![String::new()];
        for (position, tokens) in self
            .0
            .split(|token| *token == Token::Literal('/'))
            .enumerate()
        {
            if position > 0 {
                paths.iter_mut().for_each(|path| path.push('/'));
            }
            let part = Self(tokens.to_vec());
            match part.literal() {
                Some(name) => paths.iter_mut().for_each(|path| path.push_str(&name)),
                None => paths = part.matches_in(&paths, files)?,
            }
        }

        let mut existing = Vec::new();
        for path in paths {
            if files.has(&path)? {
                existing.push(path);
            }
        }
        existing.sort();
        Some(existing)
    }

    /// Each of these folders with each of its names that this one part of a path matches.
    fn matches_in(&self, folders: &[String], files: &impl Files) -> Option<Vec<String>> {
        let shows_hidden = self.0.first() == Some(&Token::Literal('.'));
        // Some shells then list `.` and `..`, and some do not.
        if shows_hidden && (self.matches(".") || self.matches("..")) {
            return None;
        }
        let mut paths = Vec::new();
        for folder in folders {
            let names = files.names_in(folder)?.into_iter();
            let matching =
                names.filter(|name| (shows_hidden || !name.starts_with('.')) && self.matches(name));
            paths.extend(matching.map(|name| format!("{folder}{name}")));
        }
        Some(paths)
    }
}

impl Token {
    fn accepts(&self, character: char) -> bool {
        match self {
            Self::Literal(own) => *own == character,
            Self::AnyCharacter | Self::AnyText => true,
            Self::Set { ranges, is_negated } => {
                ranges
                    .iter()
                    .any(|(low, high)| (low..=high).contains(&&character))
                    != *is_negated
            }
        }
    }
}

/// The position of the `]` that closes a set. One that comes first is a member.
fn end_of_set(after_bracket: &[(char, bool)]) -> Option<usize> {
    let first_member = usize::from(after_bracket.first() == Some(&('!', false)));
    (first_member + 1..after_bracket.len())
        .find(|&position| after_bracket[position] == (']', false))
}

fn set_of(inside: &[(char, bool)]) -> Option<Token> {
    let is_negated = inside.first() == Some(&('!', false));
    let mut rest = &inside[usize::from(is_negated)..];
    if rest.first() == Some(&('^', false))
        || rest
            .iter()
            .any(|(member, _)| "[/\\".contains(*member) || !member.is_ascii())
    {
        return None;
    }
    let mut ranges = Vec::new();
    loop {
        let (low, high, after) = match rest {
            [] => return Some(Token::Set { ranges, is_negated }),
            [(low, _), ('-', false), (high, _), after @ ..] => (low, high, after),
            [(member, _), after @ ..] => (member, member, after),
        };
        ranges.push((*low, *high));
        rest = after;
    }
}

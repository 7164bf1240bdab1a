//! Tells a secret in a text, by its shape or by the name that it stands under.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use regex::{Regex, RegexSet};
use serde::Deserialize;

/// How far a harmless value is searched for another pair, as in `OPTS=-Ddb.password=x`.
const NESTED_PAIR_BYTES: usize = 4096;
const LONGEST_LEAD: usize = 32;

#[derive(Deserialize)]
struct Table {
    names: Names,
    shape: Vec<Shape>,
}

#[derive(Deserialize)]
struct Names {
    password: Vec<String>,
    short_password: Vec<String>,
    token: Vec<String>,
    key: Vec<String>,
    qualifiers: Vec<String>,
    switches: Vec<String>,
    public: Vec<String>,
}

#[derive(Deserialize)]
struct Shape {
    what: String,
    regex: String,
    /// Few images hold any secret, so most shapes are never compiled on their own.
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/secrets.toml")).expect("the table is valid")
});

impl Shape {
    /// A Unicode word boundary would keep the regex engine off its fast path.
    fn pattern(&self) -> String {
        self.regex.replace(r"\b", r"(?-u:\b)")
    }
}

/// A secret in a text.
#[derive(Clone, Debug, PartialEq)]
pub struct Match {
    /// The variable or label that holds it, or else what it is.
    pub name: String,
    pub value: String,
    /// The text that leads up to it, which tells a weak password from the same word elsewhere.
    pub lead: String,
    /// Only a name such as `DB_SECRET` suggests it, and the value may be a mere name too.
    pub is_guess: bool,
}

impl Match {
    /// Too unusual to be there by chance, unlike a password such as `postgres1`.
    pub fn is_distinctive(&self) -> bool {
        self.value.len() >= 16 || (self.value.len() >= 8 && is_mixed(&self.value))
    }
}

fn is_mixed(value: &str) -> bool {
    let has = |class: fn(&u8) -> bool| value.as_bytes().iter().any(class);
    has(u8::is_ascii_digit) && has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase)
}

fn looks_issued(value: &str) -> bool {
    let has_digit = value.bytes().any(|byte| byte.is_ascii_digit());
    value.len() >= 7 && !value.contains(' ') && (value.len() >= 20 || has_digit)
}

/// Random text keeps changing between digits and letters of either case, and words do not.
fn looks_random(value: &str) -> bool {
    let class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes = value
        .as_bytes()
        .windows(2)
        .filter(|pair| class(pair[0]) != class(pair[1]))
        .count();
    let is_one_word = value
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(&byte));
    let has_digit = value.bytes().any(|byte| byte.is_ascii_digit());
    let is_gpg_fingerprint = value
        .bytes()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'))
        && matches!(value.len(), 16 | 40);
    value.len() >= 16
        && is_one_word
        && has_digit
        && 4 * changes >= value.len()
        && !is_gpg_fingerprint
}

fn is_placeholder(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        let variable =
            r"\$\{.*|\$\(.*|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|%[A-Za-z_]+%|%s|<.*>.?|\{.*\}|\[.*\].?";
        let path_or_flag =
            r"(~|\.{1,2})?(/[A-Za-z0-9_.-]{1,24})+/?|--?[a-z][a-z-]*|(file|https?):.*";
        let word =
            "(?i:your.*|true|false|none|null|yes|no|on|off|unset|changeme|dummy|placeholder)";
        Regex::new(&format!("^(?:{variable}|{path_or_flag}|{word})$")).expect("valid")
    });
    // An AWS key has this length, and may begin with a slash.
    let is_base64_key = value.len() == 40 && is_mixed(value) && !value.contains(['.', '_', '-']);
    let is_one_character = value
        .bytes()
        .all(|byte| value.starts_with(char::from(byte)));
    !is_base64_key && (is_one_character || REFERENCE.is_match(value))
}

/// What a name says about its value.
#[derive(PartialEq)]
enum Named {
    Password,
    Token,
}

fn by_name(name: &str, value: &str) -> Option<Named> {
    let names = &TABLE.names;
    let upper = name.to_uppercase();
    let words: Vec<&str> = upper.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let is_in = |list: &[String], word: &str| list.iter().any(|known| known == word);
    let ends_in = |list: &[String], word: &str| list.iter().any(|known| word.ends_with(known));
    if words.iter().any(|word| is_in(&names.switches, word)) {
        return None;
    }

    let is_qualifier = |word: &str| {
        is_in(&names.qualifiers, word) || word.bytes().all(|byte| byte.is_ascii_digit())
    };
    let meaningful = &words[..words.iter().rposition(|word| !is_qualifier(word))? + 1];
    let last = meaningful[meaningful.len() - 1];
    let last_two = meaningful[meaningful.len().saturating_sub(2)..].concat();
    let is_secret_word = |word: &&str| {
        is_in(&names.key, word) || is_in(&names.token, word) || ends_in(&names.password, word)
    };
    let is_password = (ends_in(&names.password, last) && value.len() >= 4)
        || (meaningful.len() > 1 && is_in(&names.short_password, last) && looks_issued(value));
    let is_token = ends_in(&names.token, &last_two) && looks_issued(value);
    let is_key = words.iter().any(is_secret_word)
        && !words.iter().any(|word| is_in(&names.public, word))
        && looks_random(value);
    if !(is_password || is_token || is_key) || is_placeholder(value) {
        return None;
    }
    Some(if is_password {
        Named::Password
    } else {
        Named::Token
    })
}

/// Matches by where their values start.
type Matches = BTreeMap<usize, Match>;

fn found_in(
    text: &str,
    name: &str,
    lead_start: usize,
    value: regex::Match,
    is_guess: bool,
) -> Match {
    let lead_start =
        text.ceil_char_boundary(lead_start.max(value.start().saturating_sub(LONGEST_LEAD)));
    Match {
        name: name.into(),
        value: value.as_str().into(),
        lead: text[lead_start..value.start()].into(),
        is_guess,
    }
}

/// `NAME=value`, `--name value`, `ENV NAME value`, `Bearer value` and JSON's `"name": "value"`.
fn pairs(text: &str) -> Matches {
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        let name = r#"([A-Za-z_][A-Za-z0-9_.-]*)=|--([a-z-]+) +|(?:ENV|ARG) ([A-Za-z0-9_]+) +|(Bearer) +|"([A-Za-z0-9_.-]+)": *"#;
        let value = r#""([^"]*)"|'([^']*)'|([^[:space:]"']*[^[:space:]"';&])"#;
        Regex::new(&format!("(?:{name})(?:{value})")).expect("valid")
    });
    let mut matches = Matches::new();
    let mut from = 0;
    while let Some(found) = PAIR.captures_at(text, from) {
        let mut groups = found.iter().skip(1).flatten();
        let (Some(name), Some(value)) = (groups.next(), groups.next()) else {
            break;
        };
        match by_name(name.as_str(), value.as_str()) {
            Some(named) => {
                matches.insert(
                    value.start(),
                    found_in(
                        text,
                        name.as_str(),
                        name.start(),
                        value,
                        named == Named::Token,
                    ),
                );
                from = value.end();
            }
            None => {
                from = text.ceil_char_boundary(
                    value
                        .start()
                        .max(value.end().saturating_sub(NESTED_PAIR_BYTES)),
                )
            }
        }
    }
    matches
}

fn add_shapes(text: &str, matches: &mut Matches) {
    static ANY: LazyLock<RegexSet> =
        LazyLock::new(|| RegexSet::new(TABLE.shape.iter().map(Shape::pattern)).expect("valid"));
    for index in ANY.matches(text) {
        let shape = &TABLE.shape[index];
        let regex = shape
            .compiled
            .get_or_init(|| Regex::new(&shape.pattern()).expect("valid"));
        for found in regex.captures_iter(text) {
            let Some(value) = found
                .iter()
                .flatten()
                .last()
                .filter(|value| !is_placeholder(value.as_str()))
            else {
                continue;
            };
            match matches.range_mut(..=value.start()).next_back() {
                Some((start, known)) if start + known.value.len() >= value.end() => {
                    known.is_guess = false
                }
                _ => drop(matches.insert(
                    value.start(),
                    found_in(text, &shape.what, found.get_match().start(), value, false),
                )),
            }
        }
    }
}

pub fn in_text(text: &str) -> Vec<Match> {
    let mut matches = pairs(text);
    add_shapes(text, &mut matches);
    matches.into_values().collect()
}

/// For a variable or label, whose value is known to end where the text does.
pub fn in_pair(name: &str, value: &str) -> Vec<Match> {
    let mut inside = in_text(value);
    if let Some(named) = by_name(name, value) {
        let is_guess = named == Named::Token && inside.iter().all(|found| found.is_guess);
        inside = vec![Match {
            name: String::new(),
            value: value.into(),
            lead: format!("{name}="),
            is_guess,
        }];
    }
    inside
        .into_iter()
        .map(|found| Match {
            name: name.into(),
            ..found
        })
        .collect()
}

pub fn without_url_logins(value: &str) -> String {
    static LOGIN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"://[^/[:space:]'"]+@"#).expect("valid"));
    LOGIN.replace_all(value, "://").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANDOM: &str = "Zq8xT3vLp9Wm4Kd7aB1cE5fG6hJ2nM0rS8tU4wX7yZ3bC9dF1gH5kL2mN6pQ0sV4xY";

    #[test]
    fn every_shape_has_a_hit_and_a_near_miss() {
        let table: toml::Table = include_str!("../../data/secrets.toml").parse().unwrap();
        let filled = |text: &toml::Value| {
            let random = |found: &regex::Captures| &RANDOM[..found[1].parse().unwrap()];
            Regex::new(r"<(\d+)>")
                .unwrap()
                .replace_all(text.as_str().unwrap(), random)
                .into_owned()
        };
        for (row, shape) in table["shape"].as_array().unwrap().iter().zip(&TABLE.shape) {
            let hit = filled(&row["hit"]);
            assert!(
                Regex::new(&shape.pattern()).unwrap().is_match(&hit),
                "{hit}"
            );
            let rest = in_text(&hit)
                .iter()
                .fold(hit.clone(), |rest, found| rest.replace(&found.value, ""));
            assert!(
                rest != hit && !rest.contains(&RANDOM[..6]),
                "{hit} leaves {rest}"
            );
            assert_eq!(in_text(&filled(&row["miss"])), []);
        }
    }

    #[test]
    fn names_are_read_by_their_words() {
        let hex = "9f3c2a7be41d58c06a9f3c2a7be41d58c06a1234";
        for (name, value, is_guess) in [
            ("GITHUB_PAT", hex, true),
            ("WANDB_KEY", hex, true),
            ("TOKEN_FOR_CI", &RANDOM[..20], true),
            ("AccountKey", "abc12345", true),
            ("DB_PASSWORD_PROD_2", "sunshine", false),
            ("PGPASSWORD", "sunshine", false),
        ] {
            assert_eq!(
                in_pair(name, value)
                    .iter()
                    .map(|found| found.is_guess)
                    .collect::<Vec<_>>(),
                [is_guess],
                "{name}"
            );
        }
        for (name, value) in [
            ("CACHE_KEY", hex),
            ("NGINX_KEY", &hex.to_uppercase()),
            ("SORT_KEY", "created_at_2024_descending"),
            ("GREP_PAT", "[0-9]+"),
            ("PASSWORD_HASH_ALGORITHM", "bcrypt"),
            ("PASSWORD_RESET_TIMEOUT", "3600"),
            ("TOKEN_ID", hex),
            ("COMPAT", hex),
        ] {
            assert_eq!(in_pair(name, value), [], "{name}");
        }
    }
}

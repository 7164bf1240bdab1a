//! Recognises a secret in a text, by its shape or by the name that precedes it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Regex, RegexSet};
use url::Url;

use super::names::{SecretKind, kind_by_name};
use super::table::{Shape, TABLE};
use super::values::{is_distinctive, is_placeholder, looks_like_a_token};

/// How far a harmless value is searched for another pair, as in `OPTS=-Ddb.password=x`.
const NESTED_PAIR_BYTES: usize = 4096;
const LONGEST_LEAD: usize = 32;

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

/// Matches by where their values start.
type Matches = BTreeMap<usize, Match>;

/// Finds the secrets in any text, in their order.
pub fn in_text(text: &str) -> Vec<Match> {
    let mut matches = pairs(text);
    add_shapes(text, &mut matches);
    matches.into_values().collect()
}

/// Whether a text holds a token of a known shape, or a password in a URL. Names are no guide in source code.
pub fn has_a_known_shape(text: &str) -> bool {
    let mut matches = Matches::new();
    add_shapes(text, &mut matches);
    !matches.is_empty()
}

/// Finds the secrets in a variable or label. If the name marks a secret, the whole value is that secret.
pub fn in_pair(name: &str, value: &str) -> Vec<Match> {
    let mut inside = in_text(value);
    if let Some(kind) = kind_by_name(name, value) {
        return vec![Match {
            name: name.into(),
            value: value.into(),
            lead: format!("{name}="),
            is_guess: kind == SecretKind::Token && inside.iter().all(|found| found.is_guess),
        }];
    }
    for found in &mut inside {
        found.name = name.into();
    }
    inside
}

/// Removes the login from each URL: `https://user:password@host/x` gives `https://host/x`.
pub fn without_url_logins(value: &str) -> String {
    static LOGIN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"://[^/[:space:]'"]+@"#).expect("valid"));
    LOGIN.replace_all(value, "://").into_owned()
}

/// Returns the credentials in a URL: the password or lone user name, and any token in the path or query.
pub fn logins_in_url(url: &Url) -> Vec<String> {
    // A user name without a password is a token, unless it is one such as `git`.
    let lone_name = Some(url.username()).filter(|name| is_distinctive(name));
    let mut logins = Vec::from_iter(url.password().or(lone_name).map(str::to_owned));

    let mut previous = "";
    // PyPI and its mirrors keep a file under its hash.
    let (path, _) = url
        .path()
        .split_once("/packages/")
        .unwrap_or((url.path(), ""));
    for segment in path.split('/') {
        let is_announced = matches!(previous, "t" | "token") && is_distinctive(segment);
        if is_announced || looks_like_a_token(segment) {
            logins.push(segment.to_owned());
        }
        previous = segment;
    }
    let values = url.query_pairs().map(|(_, value)| value.into_owned());
    logins.extend(values.filter(|value| is_distinctive(value)));
    logins
}

/// Every alternative has one group, so the first group that matched is the name and the second is the value.
static PAIR: LazyLock<Regex> = LazyLock::new(|| {
    let name = [
        r"([A-Za-z_][A-Za-z0-9_.-]*)=",
        r"--([a-z-]+) +",
        r"(?:ENV|ARG) ([A-Za-z0-9_]+) +",
        r"(Bearer) +",
        r#""([A-Za-z0-9_.-]+)": *"#,
    ];
    let value = [
        r#""([^"]*)""#,
        r"'([^']*)'",
        r#"([^[:space:]"']*[^[:space:]"';&])"#,
    ];
    Regex::new(&format!("(?:{})(?:{})", name.join("|"), value.join("|"))).expect("valid")
});

/// Finds the secrets in `NAME=value`, `--name value`, `ENV NAME value`, `Bearer value` and JSON's `"name": "value"`.
fn pairs(text: &str) -> Matches {
    let mut matches = Matches::new();
    let mut position = 0;
    while let Some(captures) = PAIR.captures_at(text, position) {
        let mut groups = captures.iter().skip(1).flatten();
        let (Some(name), Some(value)) = (groups.next(), groups.next()) else {
            break;
        };
        let Some(kind) = kind_by_name(name.as_str(), value.as_str()) else {
            position = start_of_tail(text, value.start(), value.end(), NESTED_PAIR_BYTES);
            continue;
        };
        let found = Match {
            name: name.as_str().into(),
            value: value.as_str().into(),
            lead: lead(text, name.start(), value.start()),
            is_guess: kind == SecretKind::Token,
        };
        matches.insert(value.start(), found);
        position = value.end();
    }
    matches
}

/// Adds the secrets that have one of the known shapes.
fn add_shapes(text: &str, matches: &mut Matches) {
    static ANY_SHAPE: LazyLock<RegexSet> =
        LazyLock::new(|| RegexSet::new(TABLE.shapes.iter().map(Shape::pattern)).expect("valid"));
    for index in ANY_SHAPE.matches(text) {
        add_shape(text, &TABLE.shapes[index], matches);
    }
}

fn add_shape(text: &str, shape: &Shape, matches: &mut Matches) {
    for captures in shape.compiled().captures_iter(text) {
        // The secret is the last group that matched, or else the whole match.
        let whole = captures.get_match();
        let value = captures.iter().flatten().last().unwrap_or(whole);
        if is_placeholder(value.as_str()) || continues_a_sentence(text, value) {
            continue;
        }
        // A shape inside a known secret only confirms it.
        if let Some((start, known)) = matches.range_mut(..=value.start()).next_back()
            && start + known.value.len() >= value.end()
        {
            known.is_guess = false;
            continue;
        }
        let found = Match {
            name: shape.what.clone(),
            value: value.as_str().into(),
            lead: lead(text, whole.start(), value.start()),
            is_guess: false,
        };
        matches.insert(value.start(), found);
    }
}

/// Whether a value is a small word between spaces, as `in` is in "config holds a password in a URL".
fn continues_a_sentence(text: &str, value: regex::Match) -> bool {
    let is_between_spaces =
        text[..value.start()].ends_with(' ') && text[value.end()..].starts_with(' ');
    is_between_spaces && TABLE.small_words.contains(value.as_str())
}

/// Returns the text from the start of a match up to its value, cut to the last `LONGEST_LEAD` bytes.
fn lead(text: &str, match_start: usize, value_start: usize) -> String {
    let start = start_of_tail(text, match_start, value_start, LONGEST_LEAD);
    text[start..value_start].into()
}

/// Returns where the last `most_bytes` of `text[start..end]` begin, rounded up to a whole character.
fn start_of_tail(text: &str, start: usize, end: usize, most_bytes: usize) -> usize {
    text.ceil_char_boundary(start.max(end.saturating_sub(most_bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANDOM: &str = "Zq8xT3vLp9Wm4Kd7aB1cE5fG6hJ2nM0rS8tU4wX7yZ3bC9dF1gH5kL2mN6pQ0sV4xY";

    /// A text of the table, with each `<N>` replaced by that many random letters and digits.
    fn filled(text: &toml::Value) -> String {
        let random = |found: &regex::Captures| &RANDOM[..found[1].parse().unwrap()];
        let gap = Regex::new(r"<(\d+)>").unwrap();
        gap.replace_all(text.as_str().unwrap(), random).into_owned()
    }

    #[test]
    fn every_shape_has_a_hit_and_a_near_miss() {
        let table: toml::Table = include_str!("../../data/secrets.toml").parse().unwrap();
        for (row, shape) in table["shape"].as_array().unwrap().iter().zip(&TABLE.shapes) {
            let hit = filled(&row["hit"]);
            assert!(shape.compiled().is_match(&hit), "{hit}");
            let mut rest = hit.clone();
            for found in in_text(&hit) {
                rest = rest.replace(&found.value, "");
            }
            assert!(
                rest != hit && !rest.contains(&RANDOM[..6]),
                "{hit} leaves {rest}"
            );
            assert_eq!(in_text(&filled(&row["miss"])), []);
        }
    }

    #[test]
    fn a_sentence_about_a_secret_holds_none() {
        let files: toml::Table = include_str!("../../data/credential_files.toml")
            .parse()
            .unwrap();
        let of_files = files["kind"]
            .as_array()
            .unwrap()
            .iter()
            .map(|kind| kind["what"].as_str().unwrap());
        for what in of_files.chain(TABLE.shapes.iter().map(|shape| shape.what.as_str())) {
            let sentence = format!("/app/.git/config holds {what} and is private");
            assert_eq!(in_text(&sentence), [], "{sentence}");
        }
        assert_eq!(in_text("git config user.password inn && ls").len(), 1);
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
            let found = in_pair(name, value);
            assert_eq!(found.len(), 1, "{name}");
            assert_eq!(found[0].is_guess, is_guess, "{name}");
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

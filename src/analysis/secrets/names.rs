//! Recognises a secret by the name of its variable, flag or label.

use super::table::TABLE;
use super::values::{is_placeholder, looks_issued, looks_random};

const SHORTEST_PASSWORD: usize = 4;

/// What a name says that its value is.
#[derive(PartialEq)]
pub enum SecretKind {
    Password,
    /// A token or key. This is only a guess, since the value may be the mere name of one.
    Token,
}

/// Returns the kind of secret that a name says its value is.
/// Returns `None` if the name suggests no secret, or the value does not fit it.
pub fn kind_by_name(name: &str, value: &str) -> Option<SecretKind> {
    let name = name.to_uppercase();
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    if words.iter().any(|word| TABLE.names.switches.contains(word)) {
        return None;
    }
    let last = words.iter().rposition(|word| !is_qualifier(word))?;
    let unqualified = &words[..=last];

    let kind = if is_password(unqualified, value) {
        SecretKind::Password
    } else if is_token(unqualified, value) || is_key(&words, value) {
        SecretKind::Token
    } else {
        return None;
    };
    if is_placeholder(value) {
        return None;
    }
    Some(kind)
}

/// Whether a word only qualifies a name, as `PROD` and `2` do in `DB_PASSWORD_PROD_2`.
fn is_qualifier(word: &str) -> bool {
    TABLE.names.qualifiers.contains(word) || word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the name ends in a word for a password, and the value could be one.
fn is_password(words: &[&str], value: &str) -> bool {
    let names = &TABLE.names;
    let Some((last, earlier)) = words.split_last() else {
        return false;
    };
    if names.password.contains_suffix_of(last) && value.len() >= SHORTEST_PASSWORD {
        return true;
    }
    !earlier.is_empty() && names.short_password.contains(last) && looks_issued(value)
}

/// Whether the name ends in a word for a token, and the value looks like one.
/// The last two words are joined, so that `ACCOUNT_KEY` counts as `AccountKey` does.
fn is_token(words: &[&str], value: &str) -> bool {
    let last_two = words[words.len().saturating_sub(2)..].concat();
    TABLE.names.token.contains_suffix_of(&last_two) && looks_issued(value)
}

/// Whether the value is random and the name has a secret word anywhere in it, but no word that marks it as public.
fn is_key(words: &[&str], value: &str) -> bool {
    let is_public = words.iter().any(|word| TABLE.names.public.contains(word));
    words.iter().any(|word| is_secret_word(word)) && !is_public && looks_random(value)
}

fn is_secret_word(word: &str) -> bool {
    let names = &TABLE.names;
    names.key.contains(word)
        || names.token.contains(word)
        || names.password.contains_suffix_of(word)
}

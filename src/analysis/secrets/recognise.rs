//! What a secret looks like in text, and how to replace one.

use std::sync::LazyLock;

use regex::Regex;

/// Each shape has the secret as its last group that matched, or as the whole match.
static SHAPES: LazyLock<[(&str, Regex); 3]> = LazyLock::new(|| {
    let issued = [
        r"hf_[A-Za-z0-9]{30,}",
        r"gh[pousr]_[A-Za-z0-9]{36,}",
        r"github_pat_[A-Za-z0-9_]{50,}",
        r"glpat-[A-Za-z0-9_-]{20,}",
        r"(?:AKIA|ASIA)[A-Z0-9]{16}(?-u:\b)",
        r"xox[abprs]-[A-Za-z0-9-]{20,}",
        r"sk-[A-Za-z0-9_-]*[A-Za-z0-9]{32,}[A-Za-z0-9_-]*",
        r"pypi-AgE[A-Za-z0-9_-]{40,}",
        r"npm_[A-Za-z0-9]{36}",
        r"dckr_pat_[A-Za-z0-9_-]{20,}",
        r"nvapi-[A-Za-z0-9_-]{40,}",
        r"AIza[A-Za-z0-9_-]{35}",
        r"eyJ[A-Za-z0-9_-]{10,}\.eyJ[A-Za-z0-9_-]{10,}\.[A-Za-z0-9_-]{10,}",
    ];
    let key = r"-----BEGIN [A-Z ]*PRIVATE KEY-----[A-Za-z0-9+/=\s\\:,]{16,}(?:-----END [A-Z ]*PRIVATE KEY-----)?";
    let shapes = [
        ("a login in a URL", r#"://(?:[^/\s:'"]*:([^/\s'"]+)|([A-Za-z0-9_-]{20,}))@"#.to_owned()),
        ("a password for curl", r#"curl [^|;\n]*?(?:-u|--user) +['"]?[^\s:'"]+:([^\s'"]+)"#.to_owned()),
        ("an access token", format!(r"(?-u:\b)(?:{})|{key}", issued.join("|"))),
    ];
    shapes.map(|(name, pattern)| (name, Regex::new(&pattern).expect("valid")))
});

/// `NAME=value`, `--name value`, `ENV NAME value`, `Bearer value` and JSON's `"name": "value"`.
static PAIR: LazyLock<Regex> = LazyLock::new(|| {
    let name =
        r#"([A-Za-z_][A-Za-z0-9_.-]*)=|--([a-z-]+) +|(?:ENV|ARG) ([A-Za-z0-9_]+) +|(Bearer) +|"([A-Za-z0-9_.-]+)": *"#;
    Regex::new(&format!(r#"(?:{name})(?:"([^"]*)"|'([^']*)'|([^\s"']*[^\s"';&]))"#)).expect("valid")
});

/// A secret in a text.
#[derive(Clone, Debug, PartialEq)]
pub struct Match {
    /// The variable or label that holds it, or else what it is.
    pub name: String,
    pub value: String,
    /// The text that leads up to it, which tells a weak password from the same word elsewhere.
    lead: String,
}

fn is_placeholder(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        let variable = r"\$\{.*|\$\(.*|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|%[A-Za-z_]+%|<.*>.?|\{.*\}|\[.*\].?";
        let path_or_flag = r"(~|\.{1,2})?(/[A-Za-z0-9_.-]{1,24})+/?|--?[a-z][a-z-]*|(file|https?):.*";
        let word = "(?i:your.*|true|false|none|null|yes|no|on|off|unset|changeme|dummy|placeholder)";
        Regex::new(&format!("^(?:{variable}|{path_or_flag}|{word})$")).expect("valid")
    });
    // An AWS key has this length, and may begin with a slash.
    let is_base64_key = value.len() == 40 && is_mixed(value) && !value.contains(['.', '_', '-']);
    !is_base64_key && (value.bytes().all(|byte| Some(byte) == value.bytes().next()) || REFERENCE.is_match(value))
}

fn is_mixed(value: &str) -> bool {
    [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase]
        .iter()
        .all(|class| value.bytes().any(|byte| class(&byte)))
}

/// The name must end in a word for a secret: `TOKEN_URL`, `MAX_TOKENS` and `GPG_KEY` do not.
fn is_secret_pair(name: &str, value: &str) -> bool {
    let upper = name.to_uppercase();
    let is_suffix = |word: &&str| *word == "BASE" || word.bytes().all(|byte| byte.is_ascii_digit());
    let words: Vec<&str> = upper.rsplit(|c: char| !c.is_ascii_alphanumeric()).skip_while(is_suffix).collect();
    let (last, before) = (words.first().copied().unwrap_or_default(), words.get(1).copied().unwrap_or_default());
    // As in `adduser --disabled-password app`.
    let is_switch =
        words.iter().any(|word| matches!(*word, "DISABLED" | "DISABLE" | "NO" | "EMPTY" | "ALLOW" | "USE" | "ASK"));
    let is_password = ["PASSWORD", "PASSWD", "PASSPHRASE"].iter().any(|word| last.ends_with(word));
    let is_key = ["TOKEN", "SECRET", "APIKEY", "BEARER"].iter().any(|word| last.ends_with(word))
        || (matches!(last, "PASS" | "PWD") && !before.is_empty())
        || (last == "KEY"
            && matches!(
                before,
                "API" | "ACCESS" | "SECRET" | "PRIVATE" | "AUTH" | "ACCOUNT" | "LICENSE" | "ENCRYPTION" | "MASTER"
            ));
    let looks_issued = value.len() >= 7
        && !value.contains(' ')
        && (value.len() >= 20 || value.bytes().any(|byte| byte.is_ascii_digit()));
    !is_switch && ((is_password && value.len() >= 4) || (is_key && looks_issued)) && !is_placeholder(value)
}

pub fn in_text(text: &str) -> Vec<Match> {
    let (mut matches, mut from) = (Vec::new(), 0);
    let found_at = |name: &str, start: usize, value: regex::Match| Match {
        name: name.into(),
        value: value.as_str().into(),
        lead: text[start..value.start()].into(),
    };
    while let Some(found) = PAIR.captures_at(text, from) {
        let Some((name, value)) =
            (1..=5).find_map(|group| found.get(group)).zip((6..=8).find_map(|group| found.get(group)))
        else {
            break;
        };
        let is_secret = is_secret_pair(name.as_str(), value.as_str());
        matches.extend(is_secret.then(|| found_at(name.as_str(), name.start(), value)));
        // A harmless value may hold another pair, as in `OPTS=-Ddb.password=x`. Only so long a one is searched again.
        from = if is_secret {
            value.end()
        } else {
            text.ceil_char_boundary(value.start().max(value.end().saturating_sub(4096)))
        };
    }
    for (name, found) in
        SHAPES.iter().flat_map(|(name, shape)| shape.captures_iter(text).map(move |found| (name, found)))
    {
        let value = found.iter().flatten().last().filter(|value| !is_placeholder(value.as_str()));
        let new = value.filter(|value| !matches.iter().any(|known| known.value.contains(value.as_str())));
        matches.extend(new.map(|value| found_at(name, found.get_match().start(), value)));
    }
    matches
}

pub fn in_pair(name: &str, value: &str) -> Vec<Match> {
    if is_secret_pair(name, value) {
        return vec![Match { name: name.into(), value: value.into(), lead: format!("{name}=") }];
    }
    in_text(value).into_iter().map(|found| Match { name: name.into(), ..found }).collect()
}

pub fn without_url_logins(value: &str) -> String {
    SHAPES[0].1.replace_all(value, "://").into_owned()
}

impl Match {
    /// Too unusual to be there by chance, unlike a password such as `postgres1`.
    pub fn is_distinctive(&self) -> bool {
        self.value.len() >= 16 || (self.value.len() >= 10 && is_mixed(&self.value))
    }

    fn replace_in(&self, text: String, replacement: &str) -> String {
        if self.is_distinctive() {
            return text.replace(&self.value, replacement);
        }
        let spellings = ["=", ":", " ", "=\"", "='", " \"", " '"].map(|separator| format!("{}{separator}", self.name));
        spellings
            .iter()
            .chain([&self.lead])
            .fold(text, |text, lead| text.replace(&format!("{lead}{}", self.value), &format!("{lead}{replacement}")))
    }
}

/// The longest first, since one secret may begin with another.
pub fn replace_all<'a>(text: &str, secrets: impl IntoIterator<Item = &'a Match>, replacement: &str) -> String {
    let mut present: Vec<&Match> = secrets.into_iter().filter(|secret| text.contains(&secret.value)).collect();
    present.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
    present.into_iter().fold(text.to_owned(), |text, secret| secret.replace_in(text, replacement))
}

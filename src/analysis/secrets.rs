//! Finds secrets in an image's metadata, masks them in text, and removes them.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::blob::Blob;
use crate::error::Result;
use crate::image::config::each_string;
use crate::launcher::{APPS, EXACT_ENV, FOLDER, IMAGE_ENV, LABELS};
use crate::source::sif;
use crate::subject::Subject;

const REMOVED: &str = "[removed]";
const MASK: &str = "[masked]";

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let issued = [
        r"hf_[A-Za-z0-9]{30,}",
        r"gh[pousr]_[A-Za-z0-9]{36,}",
        r"github_pat_[A-Za-z0-9_]{50,}",
        r"glpat-[A-Za-z0-9_-]{20,}",
        r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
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
    Regex::new(&format!(r"(?-u:\b)(?:{})|{key}", issued.join("|").replace(r"\b", r"(?-u:\b)"))).expect("valid")
});
static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"://[^/\s:@'"]*:([^/\s'"]+)@"#).expect("valid"));
static PAIR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:([A-Za-z_][A-Za-z0-9_.-]*)=|--([a-z-]+) +|(Bearer) +)(?:"([^"]*)"|'([^']*)'|([^\s"';&]+))"#)
        .expect("valid")
});

#[derive(Clone, Debug, PartialEq)]
pub struct Secret {
    /// The variable or label that holds it, or else what it is.
    pub name: String,
    pub value: String,
    /// The text around it, which tells a weak password from the same word elsewhere.
    setting: String,
    pub place: String,
    /// The variable of Env that holds it.
    pub variable: Option<String>,
}

fn is_placeholder(value: &str) -> bool {
    let lower = value.to_lowercase();
    value.starts_with(['$', '<', '{', '[', '%', '*', '/', '~', '-'])
        || lower.bytes().all(|byte| Some(byte) == lower.bytes().next())
        || ["./", "your", "file:", "http:", "https:"].iter().any(|start| lower.starts_with(start))
        || matches!(
            &*lower,
            "true"
                | "false"
                | "none"
                | "null"
                | "yes"
                | "no"
                | "on"
                | "off"
                | "unset"
                | "changeme"
                | "dummy"
                | "placeholder"
        )
}

/// The name must end in a word for a secret: `TOKEN_URL`, `MAX_TOKENS` and `GPG_KEY` do not.
fn is_secret_pair(name: &str, value: &str) -> bool {
    let upper = name.to_uppercase();
    let mut words = upper.rsplit(|c: char| !c.is_ascii_alphanumeric());
    let (last, before) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let is_password = ["PASSWORD", "PASSWD", "PASSPHRASE"].iter().any(|word| last.ends_with(word))
        || (matches!(last, "PASS" | "PWD") && !before.is_empty());
    let is_key = ["TOKEN", "SECRET", "APIKEY", "BEARER"].iter().any(|word| last.ends_with(word))
        || (last == "KEY"
            && matches!(
                before,
                "API" | "ACCESS" | "SECRET" | "PRIVATE" | "AUTH" | "ACCOUNT" | "LICENSE" | "ENCRYPTION" | "MASTER"
            ));
    let looks_issued = value.len() >= 8
        && !value.contains(' ')
        && (value.len() >= 20 || value.bytes().any(|byte| byte.is_ascii_digit()));
    !is_placeholder(value) && ((is_password && value.len() >= 4) || (is_key && looks_issued))
}

/// Each secret in free text: its name, where its value lies, and where its setting does.
fn spans(text: &str) -> Vec<(String, Range<usize>, Range<usize>)> {
    let mut spans = Vec::new();
    let mut from = 0;
    while let Some(found) = PAIR.captures_at(text, from) {
        let Some((name, value)) =
            (1..=3).find_map(|group| found.get(group)).zip((4..=6).find_map(|group| found.get(group)))
        else {
            break;
        };
        let is_secret = is_secret_pair(name.as_str(), value.as_str());
        spans.extend(is_secret.then(|| (name.as_str().to_owned(), value.range(), name.start()..value.end())));
        // A harmless value may hold another pair, as in `OPTS=-Ddb.password=x`.
        from = if is_secret { value.end() } else { value.start() };
    }
    for found in URL_PASSWORD.captures_iter(text) {
        let password = found.get(1).filter(|password| !is_placeholder(password.as_str()));
        spans.extend(
            password.map(|password| ("a password in a URL".into(), password.range(), found.get_match().range())),
        );
    }
    for token in TOKEN.find_iter(text) {
        if !spans.iter().any(|(_, value, _)| value.start <= token.start() && token.end() <= value.end) {
            spans.push(("an access token".into(), token.range(), token.range()));
        }
    }
    spans
}

fn in_text(text: &str, place: &str) -> Vec<Secret> {
    let secret = |(name, value, setting): (String, Range<usize>, Range<usize>)| Secret {
        name,
        value: text[value].into(),
        setting: text[setting].into(),
        place: place.into(),
        variable: None,
    };
    spans(text).into_iter().map(secret).collect()
}

fn in_pair(name: &str, separator: char, value: &str, place: &str) -> Vec<Secret> {
    if is_secret_pair(name, value) {
        let setting = format!("{name}{separator}{value}");
        return vec![Secret { name: name.into(), value: value.into(), setting, place: place.into(), variable: None }];
    }
    in_text(value, place).into_iter().map(|secret| Secret { name: name.into(), ..secret }).collect()
}

pub fn without_url_passwords(value: &str) -> String {
    URL_PASSWORD.replace_all(value, "://").into_owned()
}

/// The scripts, labels and recipes that a built image keeps beside its files.
fn launcher_files(subject: &Subject) -> Vec<(PathBuf, String)> {
    let (rootfs, mut files) = (&subject.rootfs, Vec::new());
    for (folder, id) in [FOLDER, APPS].into_iter().filter_map(|folder| Some((folder, rootfs.find(folder)?))) {
        rootfs.walk(Path::new(folder), id, &mut |path, id| {
            let is_read_as_env = path == Path::new(EXACT_ENV)
                || (path == Path::new(IMAGE_ENV) && (subject.source.form.is_built() || rootfs.changed.contains(&id)));
            let text = rootfs[id].bytes().and_then(|bytes| std::str::from_utf8(bytes).ok()).filter(|_| !is_read_as_env);
            files.extend(text.map(|text| (path.to_owned(), text.to_owned())));
            true
        });
    }
    files
}

fn recipe_text(object: &sif::Object) -> Option<String> {
    (object.kind == sif::DEFINITION).then(|| String::from_utf8(object.data.document().ok()?).ok())?
}

pub fn find(subject: &Subject) -> Vec<Secret> {
    let mut found = Vec::new();
    let entries = subject.env.entries.iter().map(|entry| (entry.name.as_str(), entry.value.as_deref()));
    for (variable, value) in
        entries.chain(subject.env.exact.iter().map(|(name, value)| (name.as_str(), Some(value.as_str()))))
    {
        let (name, separator, value) = value.map_or_else(
            || variable.split_once(':').map_or(("Env", ':', variable), |(name, rest)| (name, ':', rest)),
            |value| (variable, '=', value),
        );
        found.extend(
            in_pair(name, separator, value, "Env")
                .into_iter()
                .map(|secret| Secret { variable: Some(variable.into()), ..secret }),
        );
    }
    each_string(&mut subject.source.config.document.clone(), &[], &mut |keys, text| {
        found.extend(match keys {
            ["history", ..] => in_text(text, "the build history"),
            [.., "Labels", label] => in_pair(label, '=', text, "a label"),
            [.., "Env"] => {
                text.split_once('=').map_or(Vec::new(), |(name, value)| in_pair(name, '=', value, "the config"))
            }
            _ => in_text(text, "the config"),
        });
    });
    for (name, value) in subject.labels().iter().filter(|_| subject.source.form.is_built()) {
        found.extend(in_pair(name, '=', value.as_str().unwrap_or_default(), "a label"));
    }
    for (path, text) in launcher_files(subject).into_iter().chain([(IMAGE_ENV.into(), subject.added_env_lines.clone())])
    {
        found.extend(in_text(&text, &path.to_string_lossy()));
    }
    for recipe in subject.source.sif_objects.iter().filter_map(recipe_text) {
        found.extend(in_text(&recipe, "the SIF's definition file"));
    }
    found
}

impl Secret {
    /// Too unusual to be there by chance, unlike a password such as `postgres`.
    fn is_distinctive(&self) -> bool {
        self.value.len() >= 16
            || (self.value.len() >= 8
                && self.value.contains(|c: char| c.is_ascii_digit())
                && self.value.contains(char::is_alphabetic))
    }

    fn replace_in(&self, text: &str, replacement: &str) -> String {
        match self.setting.rfind(&self.value) {
            Some(at) if !self.is_distinctive() => text.replace(
                &self.setting,
                &[&self.setting[..at], replacement, &self.setting[at + self.value.len()..]].concat(),
            ),
            _ => text.replace(&self.value, replacement),
        }
    }
}

/// Hides the known secrets, and anything else that looks like one.
pub fn mask(text: &str, known: &[Secret]) -> String {
    let masked = known.iter().fold(text.to_owned(), |text, secret| secret.replace_in(&text, MASK));
    in_text(&masked, "").iter().fold(masked, |text, secret| secret.replace_in(&text, MASK))
}

/// Removes secrets from everything but Env, which has edits of its own. Returns whether anything changed.
pub fn redact(subject: &mut Subject, secrets: &[Secret]) -> Result<bool> {
    let mut changed = false;
    let mut clean = |keys: &[&str], text: &mut String| {
        let is_whole_label = |secret: &Secret| keys.last() == Some(&secret.name.as_str()) && *text == secret.value;
        let cleaned = if secrets.iter().any(is_whole_label) {
            REMOVED.into()
        } else {
            secrets.iter().fold(text.clone(), |text, secret| secret.replace_in(&text, REMOVED))
        };
        let differs = std::mem::replace(text, cleaned) != *text;
        changed |= differs;
        differs
    };
    each_string(&mut subject.source.config.document, &[], &mut |keys, text| _ = clean(keys, text));
    let texts =
        subject.command.entrypoint.iter_mut().chain(&mut subject.command.cmd).chain([&mut subject.added_env_lines]);
    texts.for_each(|text| _ = clean(&[], text));
    for object in &mut subject.source.sif_objects {
        if let Some(mut recipe) = recipe_text(object)
            && clean(&[], &mut recipe)
        {
            object.data = Blob::of_bytes(recipe.into_bytes());
        }
    }
    for (path, mut text) in launcher_files(subject) {
        let mut differs = false;
        match serde_json::from_str(&text).ok().filter(|_| path == Path::new(LABELS)) {
            Some(mut labels) => {
                each_string(&mut labels, &[], &mut |keys, text| differs |= clean(keys, text));
                text = format!("{labels:#}");
            }
            None => differs = clean(&[], &mut text),
        }
        if let Some(mode) = subject.rootfs.get(&path).map(|inode| inode.meta.mode).filter(|_| differs) {
            subject.rootfs.put_file(path, mode, text)?;
        }
    }
    Ok(changed)
}

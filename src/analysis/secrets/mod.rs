//! Finds secrets in an image's metadata, masks them in text, and removes them.

mod recognise;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::blob::Blob;
use crate::error::Result;
use crate::image::config::each_string;
use crate::launcher::{APPS, EXACT_ENV, FOLDER, IMAGE_ENV, LABELS};
use crate::rootfs::Id;
use crate::source::sif;
use crate::subject::Subject;
pub use recognise::without_url_logins;
use recognise::{Match, in_pair, in_text, replace_all};

const REMOVED: &str = "[removed]";
const MASK: &str = "[masked]";

#[derive(Clone, Debug, PartialEq)]
pub struct Secret {
    pub found: Match,
    pub place: String,
    /// The variable of Env that holds it.
    pub variable: Option<String>,
    /// False for the user's own definition file and for a layer that stays.
    pub is_removable: bool,
}

fn at(place: &str, matches: Vec<Match>) -> impl Iterator<Item = Secret> {
    matches.into_iter().map(move |found| Secret { found, place: place.into(), variable: None, is_removable: true })
}

/// The scripts, labels and recipes that a built image keeps beside its files.
fn launcher_files(subject: &Subject) -> Vec<(PathBuf, Id)> {
    let (rootfs, mut files) = (&subject.rootfs, Vec::new());
    for (folder, id) in [FOLDER, APPS].into_iter().filter_map(|folder| Some((folder, rootfs.find(folder)?))) {
        rootfs.walk(Path::new(folder), id, &mut |path, id| {
            files.push((path.to_owned(), id));
            true
        });
    }
    files
}

/// Those of them that are text, and are not already read as Env.
fn launcher_texts(subject: &Subject) -> Vec<(PathBuf, String)> {
    let carries_env = |path: &Path, id| {
        path == Path::new(EXACT_ENV)
            || (path == Path::new(IMAGE_ENV) && (subject.source.form.is_built() || subject.rootfs.changed.contains(id)))
    };
    let files = launcher_files(subject);
    files
        .iter()
        .filter(|(path, id)| !carries_env(path, id))
        .filter_map(|(path, id)| Some((path.clone(), std::str::from_utf8(subject.rootfs[*id].bytes()?).ok()?.into())))
        .collect()
}

fn recipe_text(object: &sif::Object) -> Option<String> {
    (object.kind == sif::DEFINITION).then(|| String::from_utf8(object.data.document().ok()?).ok())?
}

pub fn find(subject: &Subject) -> Vec<Secret> {
    let entries = subject.env.entries.iter().map(|entry| (entry.name.as_str(), entry.value.as_deref()));
    let variables: Vec<(&str, Option<&str>)> =
        entries.chain(subject.env.exact.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())))).collect();
    let mut found = Vec::new();
    for &(variable, value) in &variables {
        let (name, value) =
            value.map(|value| (variable, value)).or(variable.split_once([':', ' '])).unwrap_or(("Env", variable));
        found
            .extend(at("Env", in_pair(name, value)).map(|secret| Secret { variable: Some(variable.into()), ..secret }));
    }
    found.extend(outside_env(subject));
    // The same value under a harmless name.
    let distinctive: Vec<Match> =
        found.iter().map(|secret| secret.found.clone()).filter(Match::is_distinctive).take(256).collect();
    for (variable, value) in variables {
        let copies = distinctive.iter().filter(|secret| value.is_some_and(|value| value.contains(&secret.value)));
        found.extend(
            at("Env", copies.cloned().collect()).map(|secret| Secret { variable: Some(variable.into()), ..secret }),
        );
    }
    found.extend(beyond_repair(subject).map(|secret| Secret { is_removable: false, ..secret }));
    found
}

fn outside_env(subject: &Subject) -> Vec<Secret> {
    let mut found: Vec<Secret> = at("the command", in_text(&subject.command.words().join(" "))).collect();
    each_string(&mut subject.source.config.document.clone(), &[], &mut |keys, text| {
        found.extend(match keys {
            ["history", ..] => at("the build history", in_text(text)),
            [.., "Labels", label] => at("a label", in_pair(label, text)),
            [.., "Env"] => {
                at("the config", text.split_once('=').map_or(Vec::new(), |(name, value)| in_pair(name, value)))
            }
            _ => at("the config", in_text(text)),
        });
    });
    for (name, value) in subject.labels().iter().filter(|_| subject.source.form.is_built()) {
        found.extend(at("a label", in_pair(name, value.as_str().unwrap_or_default())));
    }
    for (path, text) in launcher_texts(subject).into_iter().chain([(IMAGE_ENV.into(), subject.added_env_lines.clone())])
    {
        found.extend(at(&path.to_string_lossy(), in_text(&text)));
    }
    for recipe in subject.source.sif_objects.iter().filter_map(recipe_text) {
        found.extend(at("the SIF's definition file", in_text(&recipe)));
    }
    found
}

fn beyond_repair(subject: &Subject) -> impl Iterator<Item = Secret> {
    let named: HashSet<Id> = launcher_files(subject).into_iter().map(|(_, id)| id).collect();
    let replaced = subject
        .rootfs
        .all_inodes()
        .filter(|(id, inode)| subject.keeps_layers && inode.layer.is_some() && !named.contains(id));
    let in_layers: Vec<Match> = replaced
        .filter_map(|(_, inode)| inode.bytes())
        .flat_map(|bytes| in_text(&String::from_utf8_lossy(bytes)))
        .collect();
    let own_lines = subject.source.definition.iter().flat_map(|definition| definition.own_lines());
    at("a script in a lower layer", in_layers)
        .chain(at("your definition file", own_lines.flat_map(|line| in_text(line)).collect()))
}

/// Hides the known secrets, and anything else that looks like one.
pub fn mask(text: &str, known: &[Secret]) -> String {
    let masked = replace_all(text, known.iter().map(|secret| &secret.found), MASK);
    replace_all(&masked, &in_text(&masked), MASK)
}

/// Removes secrets from everything but Env, which has edits of its own. Returns whether anything changed.
pub fn redact(subject: &mut Subject, secrets: &[Secret]) -> Result<bool> {
    let mut changed = false;
    // `key` is the label or flag that the text is the value of.
    let mut clean = |key: Option<&str>, text: &mut String| {
        let is_whole_value = |secret: &Secret| key == Some(&secret.found.name) && *text == secret.found.value;
        let cleaned = if secrets.iter().any(is_whole_value) {
            REMOVED.into()
        } else {
            replace_all(text, secrets.iter().map(|secret| &secret.found), REMOVED)
        };
        let differs = std::mem::replace(text, cleaned) != *text;
        changed |= differs;
        differs
    };
    each_string(&mut subject.source.config.document, &[], &mut |keys, text| _ = clean(keys.last().copied(), text));
    let mut flag = String::new();
    for word in subject.command.entrypoint.iter_mut().chain(&mut subject.command.cmd) {
        clean(flag.strip_prefix("--"), word);
        flag.clone_from(word);
    }
    clean(None, &mut subject.added_env_lines);
    for object in &mut subject.source.sif_objects {
        if let Some(mut recipe) = recipe_text(object)
            && clean(None, &mut recipe)
        {
            object.data = Blob::of_bytes(recipe.into_bytes());
        }
    }
    for (path, mut text) in launcher_texts(subject) {
        let mut differs = false;
        match serde_json::from_str(&text).ok().filter(|_| path == Path::new(LABELS)) {
            Some(mut labels) => {
                each_string(&mut labels, &[], &mut |keys, text| differs |= clean(keys.last().copied(), text));
                text = format!("{labels:#}");
            }
            None => differs = clean(None, &mut text),
        }
        if let Some(mode) = subject.rootfs.get(&path).map(|inode| inode.meta.mode).filter(|_| differs) {
            subject.rootfs.put_file(path, mode, text)?;
        }
    }
    Ok(changed)
}

//! The texts of an image's metadata in which a secret may stand.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::place::SecretPlace;
use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::statement::{Statement, statements};
use crate::formats::shell::word::Assignment;
use crate::formats::sif;
use crate::image::Image;
use crate::image::launcher::paths::{APPS, EXACT_ENV, FOLDER, IMAGE_ENV, LABELS};
use crate::image::launcher::script_name::ScriptName;
use crate::image::rootfs::tree::Id;

/// A text with its place, and the name that it stands under if it is a variable's or label's value.
pub struct Text {
    pub place: SecretPlace,
    pub name: Option<String>,
    pub text: String,
}

impl Text {
    fn plain(place: SecretPlace, text: impl Into<String>) -> Self {
        Self {
            place,
            name: None,
            text: text.into(),
        }
    }

    fn named(place: SecretPlace, name: &str, value: &str) -> Self {
        Self {
            place,
            name: Some(name.into()),
            text: value.into(),
        }
    }
}

/// Collects every text of the image's metadata, with Env's first.
/// `keeps_layers` says whether the scripts that a later layer replaced can still be read.
pub fn metadata_texts(image: &Image, keeps_layers: bool) -> Vec<Text> {
    let mut texts = Vec::new();
    add_env(image, &mut texts);
    texts.push(Text::plain(
        SecretPlace::Command,
        image.command.words().join(" "),
    ));
    for (name, value) in image.labels() {
        let value = value.as_str().unwrap_or_default();
        texts.push(Text::named(SecretPlace::Label, &name, value));
    }
    add_json("", &image.config.document, &SecretPlace::Config, &mut texts);
    for (path, text) in launcher_texts(image) {
        add_launcher_file(&path, text, &mut texts);
    }
    for recipe in image.source.sif_objects().iter().filter_map(recipe_of) {
        texts.push(Text::plain(SecretPlace::SifDefinition, recipe));
    }
    if keeps_layers {
        add_replaced_scripts(image, &mut texts);
    }
    if let Some(definition) = &image.definition {
        for section in definition.env_sections() {
            let rest = add_assignments(
                ScriptName::Section(section.title),
                &section.text,
                &mut texts,
            );
            texts.push(Text::plain(SecretPlace::OwnDefinition, rest));
        }
        for line in definition.lines_outside_env_sections() {
            texts.push(Text::plain(SecretPlace::OwnDefinition, line));
        }
    }
    texts
}

fn add_env(image: &Image, texts: &mut Vec<Text>) {
    for entry in image.env.entries() {
        let place = SecretPlace::Variable(entry.name.clone());
        let Some(value) = &entry.value else {
            // `NAME:value` and `NAME value` have their value in their name.
            let parts = entry.name.split_once([':', ' ']);
            let (name, value) = parts.unwrap_or(("Env", &entry.name));
            texts.push(Text::named(place, name, value));
            continue;
        };
        texts.push(Text::named(place.clone(), &entry.name, value));
        if !is_valid_name(&entry.name) {
            texts.push(Text::plain(place, entry.raw()));
        }
    }
    for (name, value) in image.env.exact() {
        texts.push(Text::named(SecretPlace::Variable(name.into()), name, value));
    }
}

/// Adds every string in a part of a config. `key` is the name of the field that holds that part.
fn add_json(key: &str, value: &Value, place: &SecretPlace, texts: &mut Vec<Text>) {
    match value {
        Value::Object(members) => {
            for (name, member) in members {
                if key == "Labels"
                    && let Some(label) = member.as_str()
                {
                    texts.push(Text::named(place.clone(), name, label));
                } else if name == "history" {
                    add_json(name, member, &SecretPlace::History, texts);
                } else {
                    add_json(name, member, place, texts);
                }
            }
        }
        Value::Array(entries) if key == "Env" => {
            for entry in entries.iter().filter_map(Value::as_str) {
                if let Some((name, value)) = entry.split_once('=') {
                    texts.push(Text::named(place.clone(), name, value));
                }
            }
        }
        // The words of a command, such as a health check.
        Value::Array(items) if items.iter().all(Value::is_string) => {
            let words: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
            texts.push(Text::plain(place.clone(), words.join(" ")));
        }
        Value::Array(items) => {
            for item in items {
                add_json(key, item, place, texts);
            }
        }
        Value::String(text) => texts.push(Text::plain(place.clone(), text)),
        _ => {}
    }
}

/// Adds one of the launcher's files, split into labels, assignments, comments and code according to its kind.
fn add_launcher_file(path: &Path, text: String, texts: &mut Vec<Text>) {
    let is_sourced = path.parent().is_some_and(|folder| folder.ends_with("env"));
    let is_started = ["runscript", "startscript", "test"]
        .iter()
        .any(|name| path.ends_with(name));
    if path == Path::new(LABELS)
        && let Ok(labels) = serde_json::from_str(&text)
    {
        add_json("Labels", &labels, &SecretPlace::Notes(path.into()), texts);
    } else if is_sourced {
        let rest = add_assignments(ScriptName::File(path.into()), &text, texts);
        add_comments_and_code(path, &rest, texts);
    } else if is_started {
        add_comments_and_code(path, &text, texts);
    } else {
        texts.push(Text::plain(SecretPlace::Notes(path.into()), text));
    }
}

/// Adds each assignment as a text of its own, and returns the script without them.
fn add_assignments(name: ScriptName, script: &str, texts: &mut Vec<Text>) -> String {
    let mut rest = String::new();
    let mut position = 0;
    let statements = statements(script).unwrap_or_default();
    for assignment in statements.iter().flat_map(Statement::assignments) {
        let place = SecretPlace::Export {
            script: name.clone(),
            name: assignment.name.clone(),
        };
        let value = assigned_value(script, &assignment);
        texts.push(Text::named(place, &assignment.name, &value));
        rest += &script[position..assignment.span.start];
        position = assignment.span.end;
    }
    rest + &script[position..]
}

/// Returns the value that an assignment gives.
/// For `${NAME:-default}` that is the default. Any other value that needs expanding is taken as it is written.
fn assigned_value(script: &str, assignment: &Assignment) -> String {
    if let Some(literal) = assignment.value.literal() {
        return literal;
    }
    let written = &script[assignment.span.clone()];
    let (_, value) = written.split_once('=').unwrap_or_default();
    let default = assignment
        .value
        .default_value()
        .filter(|default| !default.is_empty());
    default.unwrap_or(value.trim_matches('"').to_owned())
}

fn add_comments_and_code(path: &Path, script: &str, texts: &mut Vec<Text>) {
    let (comments, code): (Vec<&str>, Vec<&str>) = script
        .lines()
        .partition(|line| line.trim_start().starts_with('#'));
    texts.push(Text::plain(
        SecretPlace::Notes(path.into()),
        comments.join("\n"),
    ));
    texts.push(Text::plain(SecretPlace::Code(path.into()), code.join("\n")));
}

/// Adds the files that were kept whole as their layer passed, and are not among the launcher's files now.
fn add_replaced_scripts(image: &Image, texts: &mut Vec<Text>) {
    let current: HashSet<Id> = launcher_files(image).iter().map(|&(_, id)| id).collect();
    for (id, inode) in image.rootfs.all_inodes() {
        if inode.layer.is_none() || current.contains(&id) || image.rootfs.erased.contains(&id) {
            continue;
        }
        let bytes = inode.bytes().unwrap_or_default();
        if !bytes.is_empty() && image.rootfs.find("/etc/passwd") != Some(id) {
            let text = String::from_utf8_lossy(bytes);
            texts.push(Text::plain(SecretPlace::LowerLayer(id), text));
        }
    }
}

/// Lists the scripts, labels and recipes that a built image keeps beside its files.
fn launcher_files(image: &Image) -> Vec<(PathBuf, Id)> {
    let mut files = Vec::new();
    for folder in [FOLDER, APPS] {
        let Some(id) = image.rootfs.find(folder) else {
            continue;
        };
        image.rootfs.walk(Path::new(folder), id, &mut |path, id| {
            files.push((path.to_owned(), id));
            true
        });
    }
    files
}

/// Returns the text of each of the launcher's files, without what is already read as Env or as the command.
pub fn launcher_texts(image: &Image) -> Vec<(PathBuf, String)> {
    let mut texts = Vec::new();
    if !image.added_env_lines.is_empty() {
        texts.push((PathBuf::from(IMAGE_ENV), image.added_env_lines.clone()));
    }
    for (path, id) in launcher_files(image) {
        let is_in_force = image.source.is_built() || image.rootfs.changed.contains(&id);
        let carries_env =
            path == Path::new(EXACT_ENV) || (path == Path::new(IMAGE_ENV) && is_in_force);
        if !carries_env && let Some(bytes) = image.rootfs[id].bytes() {
            texts.push((path, String::from_utf8_lossy(bytes).into_owned()));
        }
    }
    texts
}

/// Reads the definition file that an object of a SIF holds. Returns `None` for any other object.
pub fn recipe_of(object: &sif::SifObject) -> Option<String> {
    if object.kind != sif::DEFINITION {
        return None;
    }
    let bytes = object.data.document().ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

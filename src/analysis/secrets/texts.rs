//! The texts of an image's metadata in which a secret may stand.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::parse;
use crate::formats::sif;
use crate::image::Image;
use crate::image::launcher::paths::{APPS, EXACT_ENV, FOLDER, IMAGE_ENV, LABELS};
use crate::image::rootfs::tree::Id;

/// Where a text is, which decides what removing a secret from it would do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Variable(String),
    /// An assignment in a script that is sourced at every start.
    Export {
        script: PathBuf,
        name: String,
    },
    Command,
    /// Any other code in a script that runs.
    Code(PathBuf),
    Label,
    History,
    Config,
    /// A comment, help text or recipe in a built image.
    Notes(PathBuf),
    SifDefinition,
    LowerLayer,
    OwnDefinition,
}

impl Place {
    /// False for the user's own definition file and for a layer that stays.
    pub fn is_removable(&self) -> bool {
        !matches!(self, Self::LowerLayer | Self::OwnDefinition)
    }

    /// Whether it is a record of the build, which no program reads.
    pub fn is_record(&self) -> bool {
        matches!(
            self,
            Self::History | Self::Config | Self::Notes(_) | Self::SifDefinition
        )
    }

    pub fn variable(&self) -> Option<&str> {
        match self {
            Self::Variable(name) | Self::Export { name, .. } => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Export { script: path, .. } | Self::Code(path) | Self::Notes(path) => {
                return path.display().fmt(formatter);
            }
            Self::Variable(_) => "Env",
            Self::Command => "the command",
            Self::Label => "a label",
            Self::History => "the build history",
            Self::Config => "the config",
            Self::SifDefinition => "the SIF's definition file",
            Self::LowerLayer => "a script in a lower layer",
            Self::OwnDefinition => "your definition file",
        })
    }
}

/// A text with its place, and the name that it stands under if it is a variable's or label's value.
pub struct Text {
    pub place: Place,
    pub name: Option<String>,
    pub text: String,
}

impl Text {
    fn plain(place: Place, text: impl Into<String>) -> Self {
        Self {
            place,
            name: None,
            text: text.into(),
        }
    }

    fn named(place: Place, name: &str, value: &str) -> Self {
        Self {
            place,
            name: Some(name.into()),
            text: value.into(),
        }
    }
}

/// `keeps_layers` says whether the scripts that a later layer replaced can still be read.
pub fn of(image: &Image, keeps_layers: bool) -> Vec<Text> {
    let mut texts = Vec::new();
    for entry in image.env.entries() {
        // `NAME:value` and `NAME value` have their value in their name.
        let (name, value) = match &entry.value {
            Some(value) => (entry.name.as_str(), value.as_str()),
            None => entry
                .name
                .split_once([':', ' '])
                .unwrap_or(("Env", &entry.name)),
        };
        texts.push(Text::named(
            Place::Variable(entry.name.clone()),
            name,
            value,
        ));
        if entry.value.is_some() && !is_valid_name(name) {
            texts.push(Text::plain(
                Place::Variable(entry.name.clone()),
                entry.raw(),
            ));
        }
    }
    for (name, value) in image.env.exact() {
        texts.push(Text::named(Place::Variable(name.into()), name, value));
    }
    texts.push(Text::plain(Place::Command, image.command.words().join(" ")));
    for (name, value) in image.labels() {
        texts.push(Text::named(
            Place::Label,
            &name,
            value.as_str().unwrap_or_default(),
        ));
    }
    add_config(&image.config.document, "", &Place::Config, &mut texts);
    for (path, text) in launcher_texts(image) {
        add_launcher_file(&path, text, &mut texts);
    }
    for recipe in image.source.sif_objects().iter().filter_map(recipe_of) {
        texts.push(Text::plain(Place::SifDefinition, recipe));
    }
    if keeps_layers {
        add_replaced_scripts(image, &mut texts);
    }
    for line in image
        .definition
        .iter()
        .flat_map(|definition| definition.own_lines())
    {
        texts.push(Text::plain(Place::OwnDefinition, line));
    }
    texts
}

fn add_config(value: &Value, key: &str, place: &Place, texts: &mut Vec<Text>) {
    match value {
        Value::Object(map) => {
            for (inner_key, item) in map {
                match item.as_str() {
                    Some(label) if key == "Labels" => {
                        texts.push(Text::named(place.clone(), inner_key, label))
                    }
                    _ if inner_key == "history" => {
                        add_config(item, inner_key, &Place::History, texts)
                    }
                    _ => add_config(item, inner_key, place, texts),
                }
            }
        }
        Value::Array(items) if key == "Env" => {
            for (name, value) in items
                .iter()
                .filter_map(|item| item.as_str()?.split_once('='))
            {
                texts.push(Text::named(place.clone(), name, value));
            }
        }
        // The words of a command, such as a health check.
        Value::Array(items) if items.iter().all(Value::is_string) => {
            let words: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
            texts.push(Text::plain(place.clone(), words.join(" ")));
        }
        Value::Array(items) => items
            .iter()
            .for_each(|item| add_config(item, key, place, texts)),
        Value::String(text) => texts.push(Text::plain(place.clone(), text)),
        _ => {}
    }
}

fn add_launcher_file(path: &Path, text: String, texts: &mut Vec<Text>) {
    let is_sourced = path.parent().is_some_and(|folder| folder.ends_with("env"));
    let is_started = ["runscript", "startscript", "test"]
        .iter()
        .any(|name| path.ends_with(name));
    if path == Path::new(LABELS) && serde_json::from_str::<Value>(&text).is_ok() {
        return add_config(
            &serde_json::from_str(&text).unwrap_or_default(),
            "Labels",
            &Place::Notes(path.into()),
            texts,
        );
    }
    if !is_sourced && !is_started {
        return texts.push(Text::plain(Place::Notes(path.into()), text));
    }

    // Each assignment is a text of its own, and leaves a gap in the rest.
    let mut rest = String::new();
    let mut position = 0;
    let statements = if is_sourced {
        parse::statements(&text).unwrap_or_default()
    } else {
        Vec::new()
    };
    for assignment in statements.iter().flat_map(parse::Statement::assignments) {
        let source = &text[assignment.span.clone()];
        let typed_value = source.split_once('=').map_or("", |(_, value)| value);
        let value = assignment
            .value
            .literal()
            .unwrap_or_else(|| typed_value.trim_matches('"').to_owned());
        let place = Place::Export {
            script: path.into(),
            name: assignment.name.clone(),
        };
        texts.push(Text::named(place, &assignment.name, &value));
        rest += &text[position..assignment.span.start];
        position = assignment.span.end;
    }
    rest += &text[position..];
    let (comments, code): (Vec<&str>, Vec<&str>) = rest
        .lines()
        .partition(|line| line.trim_start().starts_with('#'));
    texts.push(Text::plain(Place::Notes(path.into()), comments.join("\n")));
    texts.push(Text::plain(Place::Code(path.into()), code.join("\n")));
}

fn add_replaced_scripts(image: &Image, texts: &mut Vec<Text>) {
    let named: HashSet<Id> = launcher_files(image)
        .into_iter()
        .map(|(_, id)| id)
        .collect();
    for (id, inode) in image.rootfs.all_inodes() {
        if inode.layer.is_some()
            && !named.contains(&id)
            && let Some(bytes @ [_, ..]) = inode.bytes()
        {
            texts.push(Text::plain(
                Place::LowerLayer,
                String::from_utf8_lossy(bytes),
            ));
        }
    }
}

/// The scripts, labels and recipes that a built image keeps beside its files.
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

/// Those of them that are text, without what is already read as Env or as the command.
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

pub fn recipe_of(object: &sif::SifObject) -> Option<String> {
    if object.kind != sif::DEFINITION {
        return None;
    }
    Some(String::from_utf8_lossy(&object.data.document().ok()?).into_owned())
}

//! The changes to Env that the user asks for by name.

use super::edit::Edit;
use crate::common::error::{Result, bail};
use crate::common::globs::Globs;
use crate::formats::shell::name::is_valid_name;
use crate::image::Image;
use crate::image::launcher::paths::DEFAULT_PATH;
use crate::model::report::Change;

/// The edits that the user asked for by name.
#[derive(Default)]
pub struct EnvRequests {
    pub rename: Vec<(String, String)>,
    pub drop: Globs,
    pub set: Vec<(String, String)>,
}

impl EnvRequests {
    pub fn names_to_keep(&self) -> impl Iterator<Item = &String> {
        self.rename
            .iter()
            .map(|(_, new)| new)
            .chain(self.set.iter().map(|(name, _)| name))
    }

    pub fn validate(&self) -> Result<()> {
        match self.names_to_keep().find(|name| !is_valid_name(name)) {
            Some(name) => bail!("`{name}` is not a variable name: use letters, digits and `_`"),
            None => Ok(()),
        }
    }

    /// Returns the changes, and notes on requests that came to nothing.
    pub fn apply(&self, image: &mut Image, keep: &Globs) -> Result<(Vec<Change>, Vec<String>)> {
        let (mut changes, mut notes) = (Vec::new(), Vec::new());
        let mut make = |image: &mut Image, description: String, edits: &[Edit]| -> Result<()> {
            changes.extend(apply_all(image, edits)?.then_some(Change {
                rule: None,
                description,
            }));
            Ok(())
        };
        for (old, new) in &self.rename {
            // `NAME:value` has its value in its name.
            let colon_entry = || {
                image
                    .env
                    .entries()
                    .map(|entry| (entry.name.clone(), entry.raw()))
                    .find_map(|(name, raw)| {
                        let (meant, value) =
                            raw.split_once(':').filter(|_| !is_valid_name(&name))?;
                        (meant == old || raw == *old).then(|| (name, value.to_owned()))
                    })
            };
            notes.extend(
                image
                    .env
                    .get(new)
                    .filter(|_| old != new)
                    .map(|_| format!("renaming `{old}` replaces the `{new}` that Env had")),
            );
            match image
                .env
                .get(old)
                .map(|value| (old.clone(), value.to_owned()))
                .or_else(colon_entry)
            {
                Some((name, value)) => make(
                    image,
                    format!("rename `{name}` to `{new}`"),
                    &[
                        Edit::DropVariable(name),
                        Edit::SetVariable(new.clone(), value),
                    ],
                )?,
                None => notes.push(format!("Env has no `{old}` to rename")),
            }
        }
        let dropped: Vec<String> = image
            .env
            .names()
            .into_iter()
            .filter(|name| self.drop.matches(name) && !keep.matches(name))
            .map(str::to_owned)
            .collect();
        notes.extend(
            (dropped.is_empty() && !self.drop.is_empty())
                .then(|| "--drop-env matched nothing in Env".to_owned()),
        );
        for name in dropped {
            make(image, format!("drop `{name}`"), &[Edit::DropVariable(name)])?;
        }
        for (name, value) in &self.set {
            // `PATH=$PATH:/x` extends the image's value. Any other `$` is text.
            let earlier = image
                .env
                .get(name)
                .or((name == "PATH").then_some(DEFAULT_PATH))
                .filter(|_| name.ends_with("PATH"));
            let is_own_name =
                |element: &str| element == format!("${name}") || element == format!("${{{name}}}");
            let value = value
                .split(':')
                .map(|element| earlier.filter(|_| is_own_name(element)).unwrap_or(element))
                .collect::<Vec<_>>()
                .join(":");
            make(
                image,
                format!("set `{name}`"),
                &[Edit::SetVariable(name.clone(), value)],
            )?;
        }
        Ok((changes, notes))
    }
}

fn apply_all(image: &mut Image, edits: &[Edit]) -> Result<bool> {
    edits
        .iter()
        .try_fold(false, |changed, edit| Ok(edit.apply(image)? | changed))
}

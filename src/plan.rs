//! Chooses repairs, applies them in memory, and checks again until nothing changes.

use std::collections::{HashMap, HashSet};

use crate::edit::Edit;
use crate::engine::Engine;
use crate::error::{Result, bail};
use crate::image::env::is_valid_name;
use crate::launcher::DEFAULT_PATH;
use crate::report::Change;
use crate::site::policy::Globs;
use crate::subject::Subject;

/// The same repair is made again only if another has undone it, and a few times of that are a quarrel.
const MOST_REPEATS: usize = 4;

/// The edits that the user asked for by name.
#[derive(Default)]
pub struct Requests {
    pub rename: Vec<(String, String)>,
    pub drop: Globs,
    pub set: Vec<(String, String)>,
}

impl Requests {
    pub fn names_to_keep(&self) -> impl Iterator<Item = &String> {
        self.rename.iter().map(|(_, new)| new).chain(self.set.iter().map(|(name, _)| name))
    }

    pub fn validate(&self) -> Result<()> {
        match self.names_to_keep().find(|name| !is_valid_name(name)) {
            Some(name) => bail!("`{name}` is not a variable name: use letters, digits and `_`"),
            None => Ok(()),
        }
    }

    /// Returns the changes, and notes on requests that came to nothing.
    pub fn apply(&self, subject: &mut Subject, keep: &Globs) -> Result<(Vec<Change>, Vec<String>)> {
        let (mut changes, mut notes) = (Vec::new(), Vec::new());
        let mut make = |subject: &mut Subject, description: String, edits: &[Edit]| -> Result<()> {
            changes.extend(apply_all(subject, edits)?.then_some(Change { rule: None, description }));
            Ok(())
        };
        for (old, new) in &self.rename {
            // `NAME:value` has its value in its name.
            let colon_entry = || {
                subject.env.entries().map(|entry| (entry.name.clone(), entry.raw())).find_map(|(name, raw)| {
                    let (meant, value) = raw.split_once(':').filter(|_| !is_valid_name(&name))?;
                    (meant == old || raw == *old).then(|| (name, value.to_owned()))
                })
            };
            notes.extend(
                subject
                    .env
                    .get(new)
                    .filter(|_| old != new)
                    .map(|_| format!("renaming `{old}` replaces the `{new}` that Env had")),
            );
            match subject.env.get(old).map(|value| (old.clone(), value.to_owned())).or_else(colon_entry) {
                Some((name, value)) => make(
                    subject,
                    format!("rename `{name}` to `{new}`"),
                    &[Edit::DropVariable(name), Edit::SetVariable(new.clone(), value)],
                )?,
                None => notes.push(format!("Env has no `{old}` to rename")),
            }
        }
        let dropped: Vec<String> = subject
            .env
            .names()
            .into_iter()
            .filter(|name| self.drop.matches(name) && !keep.matches(name))
            .map(str::to_owned)
            .collect();
        notes.extend(
            (dropped.is_empty() && !self.drop.is_empty()).then(|| "--drop-env matched nothing in Env".to_owned()),
        );
        for name in dropped {
            make(subject, format!("drop `{name}`"), &[Edit::DropVariable(name)])?;
        }
        for (name, value) in &self.set {
            // `PATH=$PATH:/x` extends the image's value. Any other `$` is text.
            let earlier =
                subject.env.get(name).or((name == "PATH").then_some(DEFAULT_PATH)).filter(|_| name.ends_with("PATH"));
            let is_own_name = |element: &str| element == format!("${name}") || element == format!("${{{name}}}");
            let value = value
                .split(':')
                .map(|element| earlier.filter(|_| is_own_name(element)).unwrap_or(element))
                .collect::<Vec<_>>()
                .join(":");
            make(subject, format!("set `{name}`"), &[Edit::SetVariable(name.clone(), value)])?;
        }
        Ok((changes, notes))
    }
}

fn apply_all(subject: &mut Subject, edits: &[Edit]) -> Result<bool> {
    edits.iter().try_fold(false, |changed, edit| Ok(edit.apply(subject)? | changed))
}

/// One repair can uncover another: a rewritten name may be build-only, and a library that is now found may need a
/// further one. So the rules run until they offer nothing that changes the image.
pub fn repair(subject: &mut Subject, engine: &Engine, input: &str) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    let mut rounds_by_repair: HashMap<(String, String), usize> = HashMap::new();
    loop {
        subject.update_config();
        let made = repair_once(subject, engine, input)?;
        if made.is_empty() {
            return Ok(changes);
        }
        let distinct: HashSet<_> =
            made.iter().map(|change| (change.rule.clone().unwrap_or_default(), change.description.clone())).collect();
        for (rule, description) in distinct {
            let rounds = rounds_by_repair.entry((rule.clone(), description.clone())).or_default();
            *rounds += 1;
            if *rounds > MOST_REPEATS {
                bail!("the repair \"{description}\" does not hold, because another undoes it; pass --ignore {rule}");
            }
        }
        changes.extend(made);
    }
}

fn repair_once(subject: &mut Subject, engine: &Engine, input: &str) -> Result<Vec<Change>> {
    let found = engine.run(&engine.context(subject), input);
    let mut changes = Vec::new();
    let mut touched = HashSet::new();
    let mut secrets = Vec::new();
    for (finding, repair) in found {
        let Some(repair) = repair.filter(|repair| repair.is_safe || engine.wishes.opts_into(&finding.rule)) else {
            continue;
        };
        // Each repair was worked out from the values before this round, so a second one for the same thing waits.
        if repair.edits.iter().filter_map(Edit::exclusive_target).any(|target| touched.contains(target)) {
            continue;
        }
        let mut has_changed = false;
        for edit in &repair.edits {
            match edit {
                // All secrets go in one pass over the metadata.
                Edit::Redact(matches) => {
                    secrets.extend(matches.iter().cloned());
                    has_changed = true;
                }
                other => has_changed |= other.apply(subject)?,
            }
        }
        if has_changed {
            touched.extend(repair.edits.iter().filter_map(Edit::target).map(str::to_owned));
            changes.push(Change { rule: Some(finding.rule), description: repair.description });
        }
    }
    if !secrets.is_empty() {
        Edit::Redact(secrets).apply(subject)?;
    }
    Ok(changes)
}

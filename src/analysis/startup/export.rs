//! One assignment in an Env script that reaches the process.

use std::path::{Path, PathBuf};

use crate::formats::shell::word::Word;
use crate::image::launcher::paths::USER_ENV;

/// A script's counterpart of an entry of Env.
#[derive(Clone, Debug)]
pub struct Export {
    pub name: String,
    pub script: PathBuf,
    /// The app whose script it is.
    pub app: Option<String>,
    /// `NAME=value`, as the script has it.
    pub typed: String,
    /// Nothing where only running the script would tell.
    pub value: Option<String>,
    /// Its value as a search path.
    pub elements: Vec<TypedElement>,
    pub is_conditional: bool,
    /// A later line gives the variable another value, or one that is not known.
    pub is_replaced: bool,
    /// Where other lines read the variable, so that it must stay until the end of this script.
    pub needed_until: Option<PathBuf>,
    /// A line that is added to its script may never be reached.
    pub script_may_end_early: bool,
    /// Why it cannot be edited, such as "through `eval`".
    pub obstacle: Option<String>,
}

/// What a script has between two colons.
#[derive(Clone, Debug)]
pub struct TypedElement {
    pub word: Word,
    /// Nothing where it is not known, and where it holds several elements, which an earlier line is answerable for.
    pub value: Option<String>,
}

impl Export {
    /// Its script, with the section that people know it by.
    pub fn place(&self) -> String {
        let script = self.script.display();
        match &self.app {
            Some(app) if self.script.is_absolute() => format!("%appenv {app} ({script})"),
            None if self.script == Path::new(USER_ENV) => format!("%environment ({script})"),
            _ => script.to_string(),
        }
    }

    /// Nothing where it can be edited.
    pub fn why_it_stays(&self) -> Option<String> {
        let obstacle = self.obstacle.as_ref()?;
        let place = self.place();
        Some(format!(
            "{place} sets `{}` {obstacle}, which is too dynamic to edit",
            self.name
        ))
    }
}

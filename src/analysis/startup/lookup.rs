//! Finds a program on the image's PATH.

use std::path::PathBuf;

use super::environment::Environment;
use crate::analysis::context::Context;
use crate::analysis::mounts::Mounts;
use crate::analysis::shell::evaluator::{Evaluator, Purpose};

/// The file that a shell in the container would start for a command, with WORKDIR as the current folder.
pub fn find_program(context: &Context, word: &str) -> Option<PathBuf> {
    let state = Environment::of(context).state.clone();
    Evaluator::new(Mounts::of(context), Purpose::Programs, state).find_program(word)
}

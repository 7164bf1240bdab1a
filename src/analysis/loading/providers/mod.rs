//! Everything in an image that can be started or opened, as launches for the loader.

mod command;
mod java;
mod programs;
mod python;
mod r;

use super::unit::Launch;
use crate::analysis::context::Context;

/// Collects the launches of all providers.
/// Each provider knows one way in which programs are started. Of two equal demands, the earlier one is named first.
pub fn launches<'a>(context: &'a Context<'a>) -> Vec<Launch<'a>> {
    let mut launches = command::launches(context);
    launches.extend(python::launches(context));
    launches.extend(r::launches(context));
    launches.extend(java::launches(context));
    launches.extend(programs::launches(context));
    launches
}

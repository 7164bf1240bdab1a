//! The files that an image's start-up writes to.

use std::path::Path;

use super::commands::StartupWrite;
use super::table::TABLE;
use crate::analysis::context::Context;
use crate::analysis::mounts::{Location, Mounts};
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::invocation::Invocation;
use crate::analysis::startup::trace::Startup;

const S6_INIT: &str = "/init";

impl StartupWrite {
    /// The writes into the image. The certain ones come first.
    pub fn all<'c>(context: &'c Context) -> &'c [Self] {
        context.remember(Self::find).as_slice()
    }

    fn find(context: &Context) -> Vec<Self> {
        let environment = Environment::of(context);
        let mut writes = Startup::of(context).writes.clone();
        writes.extend_from_slice(&environment.writes);
        for (_, of_app) in &environment.apps {
            writes.extend(of_app.writes.iter().map(Self::uncertain));
        }

        let mounts = Mounts::of(context);
        writes.retain_mut(|write| {
            let location = mounts.location(&write.target);
            write.is_certain &= location == Location::Image;
            location != Location::Host
        });
        writes.sort_by_key(|write| !write.is_certain);
        writes
    }
}

/// The start of s6-overlay's `/init`, where the job has one.
pub fn s6_init<'c>(context: &'c Context) -> Option<&'c Invocation> {
    if !TABLE
        .s6
        .names
        .iter()
        .any(|path| context.rootfs.exists(path))
    {
        return None;
    }
    let startup = Startup::of(context);
    let mut starts = startup
        .invocations
        .iter()
        .filter(|start| start.is_job || startup.job_needs_entrypoint);
    starts.find(|start| start.program == Path::new(S6_INIT))
}

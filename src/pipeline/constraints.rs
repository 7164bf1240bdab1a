//! `constraints` from start to end.

use std::path::Path;

use super::job::{Job, input_label};
use super::mend::add_and_mend;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::pins::{pin_lines, pins};
use crate::common::error::{Result, ResultExt, bail};

/// The packages of the Python that the image uses, one `NAME==VERSION` a line.
pub fn constraints(job: &Job, input: &Path) -> Result<String> {
    let additions = job.plan_additions(None)?;
    let opened = job.open(input, true)?;
    let mut image = job.read(opened, None).with_context(|| input_label(input))?;
    add_and_mend(
        job,
        additions,
        &mut image,
        &mut job.permission(),
        input,
        &mut |_| Ok(()),
    )?;
    let context = job.engine.context(&image, None);
    let Some(python) = Python::all(&context).first() else {
        bail!("{}: it has no Python", input_label(input))
    };
    let lines = pin_lines(&pins(&context, python));
    Ok(lines.into_iter().map(|line| line + "\n").collect())
}

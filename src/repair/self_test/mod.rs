//! The test that `apptainer test` runs, for a SIF that has none of its own. It sees what reading cannot.

use std::collections::BTreeSet;
use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::{Package, Packages};
use crate::analysis::r;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::invocation::library_path_in;
use crate::analysis::startup::trace::Startup;
use crate::common::error::Result;
use crate::formats::shell::quote::quote_portably;
use crate::formats::shell::statement::statements;
use crate::image::launcher::paths::SELF_TEST_PYTHON;
use crate::image::rootfs::tree::Rootfs;

const TEST: &str = "/.singularity.d/test";
const SCRIPT: &str = include_str!("test.sh");
const PYTHON_SOURCE: &str = include_str!("sifready_test.py");
/// The line of the script after which the checks go.
const CHECKS_HEADING: &str = "# The checks for this image.\n";

/// Whether the image has this test already.
pub fn is_installed(rootfs: &Rootfs) -> bool {
    rootfs
        .text(TEST)
        .is_some_and(|text| text.contains("# Written by sifready") && text.contains(CHECKS_HEADING))
}

/// False where the image has a test of its own, or no shell to run one.
pub fn can_be_installed(rootfs: &Rootfs) -> bool {
    let does_nothing = |text: &str| statements(text).is_ok_and(|statements| statements.is_empty());
    let is_free = rootfs.get_link(TEST).is_none()
        || rootfs.text(TEST).is_some_and(|text| does_nothing(&text));
    rootfs.is_file("/bin/sh") && (is_free || is_installed(rootfs))
}

/// How many distributions the scan found for this Python. The test fails if Python itself finds fewer.
fn expected_packages(context: &Context, python: &Python) -> usize {
    let visible = Packages::of(context)
        .visible_to(python)
        .map(|(_, package)| package);
    let has_metadata = |package: &&Package| {
        package
            .metadata
            .as_ref()
            .is_some_and(|folder| context.rootfs.is_file(folder.join("METADATA")))
    };
    BTreeSet::from_iter(visible.filter(has_metadata).map(|package| &package.name)).len()
}

/// The script for this image. `None` where the image's test stays as it is.
pub fn script(context: &Context) -> Option<String> {
    if !can_be_installed(context.rootfs) {
        return None;
    }
    let mut checks = program_checks(context);
    // An earlier `fix` may have been told the job, and this one is not.
    if is_installed(context.rootfs) && context.workload.commands.is_empty() {
        let earlier = context.rootfs.text(TEST).unwrap_or_default();
        checks.extend(
            earlier
                .split_inclusive('\n')
                .filter(|line| line.starts_with("program '"))
                .map(String::from),
        );
    }
    for python in Python::all(context) {
        if python.is_used && python.interpreter.is_some() {
            let count = expected_packages(context, python).to_string();
            checks.extend(call("packages", &[&python.command, Path::new(&count)]));
        }
    }
    let lines: String = checks.into_iter().collect();
    Some(SCRIPT.replace(CHECKS_HEADING, &format!("{CHECKS_HEADING}{lines}")))
}

pub fn install(rootfs: &mut Rootfs, script: String) -> Result<()> {
    rootfs.put_file(TEST, 0o755, script)?;
    rootfs.put_file(SELF_TEST_PYTHON, 0o644, PYTHON_SOURCE)?;
    Ok(())
}

/// One line for each dynamically linked program that the job certainly starts.
fn program_checks(context: &Context) -> BTreeSet<String> {
    let usual_path = library_path_in(&Environment::of(context).state);
    let mut checks = BTreeSet::new();
    for start in &Startup::of(context).invocations {
        let real = context.rootfs.canonical(&start.program).unwrap_or_default();
        if start.is_job
            && start.is_certain
            && start.library_path.is_complete
            && !r::is_interpreter(&real)
        {
            let own_path = if start.library_path == usual_path {
                ""
            } else {
                &start.library_path.folders
            };
            checks.extend(program_check(context, &real, own_path));
        }
    }
    for r in r::Installation::all(context)
        .iter()
        .filter(|r| r.is_command)
    {
        checks.extend(program_check(
            context,
            &r.interpreter.path,
            &r.library_path(context).folders,
        ));
    }
    checks
}

fn program_check(context: &Context, program: &Path, library_path: &str) -> Option<String> {
    let loader = context.rootfs.get(program)?.elf()?.interpreter.as_ref()?;
    call(
        "program",
        &[Path::new(loader), program, Path::new(library_path)],
    )
}

/// `None` where a name holds a control character, which not every shell can quote.
fn call(function: &str, arguments: &[&Path]) -> Option<String> {
    let mut line = function.to_owned();
    for argument in arguments {
        line += &format!(" {}", quote_portably(argument.as_os_str())?);
    }
    Some(line + "\n")
}

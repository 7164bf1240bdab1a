use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::python::interpreters::Python;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::variable::Variable;
use crate::image::launcher::paths::HOST_LIBRARIES;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "file-variable-target",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Files),
    summary: "A variable names a library that is not in the image",
    docs: "\
`PJRT_NAMES_AND_LIBRARY_PATHS`, `LD_PRELOAD`, `PYTHONHOME` and
any variable whose value is the path of a `.so` file are
followed through their links. A common cause is Bazel's `bazel-bin`, a link into a cache that the image does not
have. A `PYTHONHOME` without a standard library for the job's Python is an error. Paths under a folder that the site binds are not judged.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let environment = Environment::of(context);
    let mut named = environment.named_libraries();
    let mut faults = Vec::from_iter(wrong_python_home(context));
    if faults.is_empty()
        && let Some(prefix) = python_home(environment)
    {
        named.push(("PYTHONHOME", prefix));
    }
    for (variable, path) in named {
        if !context.rootfs.exists(path) && !comes_from_the_host(context, path) {
            faults.push(fault(context, variable, path));
        }
    }
    // LD_PRELOAD also takes bare names, which the loader searches for.
    let preloaded = environment.get("LD_PRELOAD").unwrap_or_default();
    for name in preloaded.split([':', ' ']) {
        if name.starts_with("lib") && Index::of(context).copies_of(name).is_empty() {
            faults.push(fault(context, "LD_PRELOAD", name));
        }
    }
    faults
}

/// Returns the prefix that PYTHONHOME names, if it is absolute. The value is `prefix` or `prefix:exec_prefix`.
fn python_home(environment: &Environment) -> Option<&str> {
    let prefix = environment.get("PYTHONHOME")?.split(':').next()?;
    prefix.starts_with('/').then_some(prefix)
}

/// Returns the fault of a PYTHONHOME in which the job's Python finds no standard library, if there is one.
fn wrong_python_home(context: &Context) -> Option<Fault> {
    let home =
        python_home(Environment::of(context)).filter(|home| !comes_from_the_host(context, home))?;
    let python = Python::of_the_job(context).filter(|python| python.is_used)?;
    let has_library = |prefix: &Path| python.has_standard_library_in(context.rootfs, prefix);
    if has_library(Path::new(home)) || !has_library(&python.base_prefix) {
        return None;
    }
    let variable = Variable::all(context)
        .iter()
        .find(|variable| variable.name == "PYTHONHOME")?;
    let message = format!(
        "PYTHONHOME names {home}, which has no standard library for Python {}",
        python.version_text()?
    );
    let fault = Fault::about(variable, message)
        .severity(context.unless_built_further(Severity::Error))
        .effect(format!(
            "{} stops with \"No module named 'encodings'\"",
            python.command.display()
        ))
        .drop_everywhere(variable)
        .opt_in_if(true);
    Some(fault)
}

fn comes_from_the_host(context: &Context, path: &str) -> bool {
    let path = Path::new(path);
    let binds = &context.site.binds;
    path.starts_with(HOST_LIBRARIES) || binds.iter().any(|folder| path.starts_with(folder))
}

fn fault(context: &Context, variable: &str, path: &str) -> Fault {
    let message = format!("{variable} names {path}, which is not in the image");
    let mut fault = Fault::in_variable(variable, message)
        .advice("copy the file into the image, or drop the variable with --drop-env");
    if let Some(resolved) = context.rootfs.resolve(path)
        && resolved.path != Path::new(path)
    {
        fault = fault.detail(format!("its links lead to {}", resolved.path.display()));
    }
    match variable {
        "PJRT_NAMES_AND_LIBRARY_PATHS" => fault
            .severity(context.unless_built_further(Severity::Error))
            .effect("JAX cannot open that plugin"),
        _ => fault
            .severity(context.unless_built_further(Severity::Warning))
            .effect("whatever reads the variable fails to load it"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn follows_links_to_the_library() {
        let case = || {
            Case::new()
                .env(&["PJRT_NAMES_AND_LIBRARY_PATHS=cpu:/work/bazel-bin/cpu.so"])
                .files(Tar::new().symlink("work/bazel-bin", "/out"))
        };
        case().hits(&RULE, Error, "/out/cpu.so");
        case()
            .files(Tar::new().file("out/cpu.so", ""))
            .spares(&RULE);
        for entry in [
            "LD_PRELOAD=/lib/libx.so.1",
            "LD_PRELOAD=libx.so.1",
            "PYTHONHOME=/gone",
        ] {
            Case::new()
                .env(&[entry])
                .hits(&RULE, Warning, "not in the image");
        }
        assert_snapshot(&RULE);
    }

    #[test]
    fn python_home_must_hold_the_standard_library() {
        let files = Tar::new()
            .file("usr/lib/python3.11/os.py", "")
            .file("opt/old/lib/python3.8/os.py", "");
        let case = |home| Case::new().python().files(files.clone()).env(&[home]);
        case("PYTHONHOME=/opt/old").hits(&RULE, Error, "no standard library for Python 3.11");
        case("PYTHONHOME=/usr").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

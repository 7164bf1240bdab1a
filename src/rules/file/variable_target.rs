use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::startup::environment::Environment;
use crate::image::launcher::paths::HOST_LIBRARIES;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "file-variable-target",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Files,
    summary: "A variable names a library that is not in the image",
    docs: "\
`PJRT_NAMES_AND_LIBRARY_PATHS`, `LD_PRELOAD`, `PYTHONHOME` and
any variable whose value is the path of a `.so` file are
followed through their links. A common cause is Bazel's `bazel-bin`, a link into a cache that the image does not
have. Paths under a folder that the site binds are not judged.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let environment = Environment::of(context);
    let mut named = environment.named_libraries();
    if let Some(prefix) = python_home(environment) {
        named.push(("PYTHONHOME", prefix));
    }

    let mut faults = Vec::new();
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

/// The prefix that PYTHONHOME names, if it is absolute. The value is `prefix` or `prefix:exec_prefix`.
fn python_home(environment: &Environment) -> Option<&str> {
    let prefix = environment.get("PYTHONHOME")?.split(':').next()?;
    prefix.starts_with('/').then_some(prefix)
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
            .severity(Severity::Error)
            .effect("JAX cannot open that plugin"),
        _ => fault.effect("whatever reads the variable fails to load it"),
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
}

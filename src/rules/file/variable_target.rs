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
    let is_bound = |path: &str| {
        context
            .site
            .binds
            .iter()
            .map(String::as_str)
            .chain([HOST_LIBRARIES])
            .any(|folder| Path::new(path).starts_with(folder))
    };
    let fault = |(name, path): (&str, &str)| {
        let leads_to = context
            .rootfs
            .resolve(path)
            .map(|found| found.path)
            .filter(|real| real != Path::new(path));
        let fault = Fault::in_variable(
            name,
            format!("{name} names {path}, which is not in the image"),
        )
        .details(leads_to.map(|real| format!("its links lead to {}", real.display())))
        .advice("copy the file into the image, or drop the variable with --drop-env");
        match name {
            "PJRT_NAMES_AND_LIBRARY_PATHS" => fault
                .severity(Severity::Error)
                .effect("JAX cannot open that plugin"),
            _ => fault.effect("whatever reads the variable fails to load it"),
        }
    };
    let environment = Environment::of(context);
    let home = environment
        .get("PYTHONHOME")
        .and_then(|value| value.split(':').next())
        .filter(|path| path.starts_with('/'))
        .map(|path| ("PYTHONHOME", path));
    let absent = environment
        .named_libraries()
        .into_iter()
        .chain(home)
        .filter(|(_, path)| !context.rootfs.exists(path) && !is_bound(path));
    let by_name = environment
        .get("LD_PRELOAD")
        .unwrap_or_default()
        .split([':', ' '])
        .filter(|name| name.starts_with("lib") && Index::of(context).copies_of(name).is_empty());
    absent
        .chain(by_name.map(|name| ("LD_PRELOAD", name)))
        .map(fault)
        .collect()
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

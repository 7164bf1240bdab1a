use std::collections::HashSet;

use indexmap::IndexMap;

use super::explanation::{Explanation, package_of};
use crate::analysis::context::Context;
use crate::analysis::python::failure::Cause;
use crate::analysis::python::imports::{FailedImport, Imports};
use crate::analysis::python::packages::Package;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "python-import-fails",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "Importing a package, or the command's own code, raises an exception",
    docs: "\
The import of each installed package is followed through its source without running it, and so is the script or
module that the command starts. It finds a module that is absent, a name or keyword that another package has
removed, syntax that is newer than the image's Python, code from an old protoc under protobuf 4, and a package that
refuses to start. Only what certainly runs counts: what is in a `try` that catches it, in a function that is not
called, or under a condition that cannot be known is passed over.

It is a warning for a Python that neither the command nor PATH leads to. It is a note for a dependency that lacks
a module of its own, if no other import needs it. With `--run` each package is really imported, and so is what the command's code imports at its top level. That decides.
Where a rule for the loader, NumPy or JAX finds the same cause, that rule reports it.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut by_cause: IndexMap<(usize, String), (Explanation, Vec<&FailedImport>)> =
        IndexMap::new();
    for failed in &Imports::of(context).failed {
        let explanation = Explanation::of(context, failed);
        // A crash says nothing of its cause, so each package's is a finding of its own.
        let crashed =
            matches!(failed.failure.cause, Cause::Crashed { .. }).then_some(&failed.typed);
        let key = (
            failed.python,
            format!("{} {crashed:?}", explanation.problem),
        );
        by_cause
            .entry(key)
            .or_insert((explanation, Vec::new()))
            .1
            .push(failed);
    }
    by_cause
        .into_values()
        .map(|(explanation, failed)| fault(context, explanation, &failed))
        .collect()
}

/// The fault for some failed imports. They all have this cause, and the one that matters most comes first.
fn fault(context: &Context, explanation: Explanation, failed: &[&FailedImport]) -> Fault {
    let first = failed[0];
    let culprit = package_of(context, first, &first.failure.module);
    let (subject, title) = match (culprit, &first.failure.place) {
        (Some(package), _) => (package.name.clone(), package.title()),
        (None, Some((file, _))) => (file.display().to_string(), file.display().to_string()),
        (None, None) => ("command".into(), "the command".into()),
    };
    let mut fault = Fault::new(subject, format!("{title} {}", explanation.problem))
        .severity(context.unless_built_further(first.demand.severity()))
        .effect(format!(
            "`{}` fails with \"{}\"",
            first.typed, explanation.exception
        ))
        .cured_by(context, Some(first.python), explanation.remedies);
    fault.advice = fault.advice.or(explanation.advice);
    fault = match explanation.shared {
        Some(casualty) => fault.unless_explained(casualty),
        None => {
            let broken = failed
                .iter()
                .filter_map(|failed| failed.package)
                .map(|index| &Package::all(context)[index]);
            broken.fold(fault, |fault, package| {
                fault.breaking_package(&package.name)
            })
        }
    };
    if let Some((file, line)) = &first.failure.place {
        fault = fault
            .brought_by(file)
            .detail(format!("at {}:{line}", file.display()));
    }
    let mut seen = HashSet::from([&first.typed]);
    let others: Vec<String> = failed
        .iter()
        .filter(|other| seen.insert(&other.typed))
        .map(|other| format!("`{}`", other.typed))
        .collect();
    if !others.is_empty() {
        fault = fault.detail(format!("also failing: {}", list(&others, 8)));
    }
    fault
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::imports::{import_cases, standard_library};
    use crate::testing::*;

    fn python() -> Case {
        Case::new().python().files(standard_library())
    }

    fn app(source: &str) -> Dist {
        Dist::new("app", "1").text("app/__init__.py", source)
    }

    #[test]
    fn each_case_has_its_one_error_or_nothing() {
        let mut wrong = Vec::new();
        for case in import_cases() {
            let mut findings = python().files(case.installed_in(SITE)).findings();
            findings.retain(|finding| finding.severity != Note);
            let is_right = match (&case.finding, findings.as_slice()) {
                (None, []) => true,
                (Some(words), [finding]) => {
                    let text = format!("{} {:?}", finding.message, finding.effect);
                    finding.severity == Error && text.contains(&case.with_own_names(words))
                }
                _ => false,
            };
            if !is_right {
                wrong.push(format!("{}: {findings:?}", case.name));
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }

    #[test]
    fn one_cause_is_one_finding_with_advice_to_paste() {
        let tool = Dist::new("tool", "2").text("tool.py", "import app");
        python()
            .package(app("import pkg_resources"))
            .package(tool)
            .hits(&RULE, Error, "`--pip 'setuptools<81'`");
        python()
            .package(app("import six").requires("six>=1.5"))
            .hits(&RULE, Error, "`--pip 'six>=1.5'`");
        let numpy = Dist::new("numpy", "2.2.6").text("numpy/__init__.py", "");
        python()
            .package(app("from numpy import NaN"))
            .package(numpy)
            .hits(&RULE, Error, "`--mend`, which looks for an older numpy");
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_dependency_that_nothing_imports_is_a_note() {
        let case = |source| {
            let compiler =
                Dist::new("compiler", "1").text("compiler/__init__.py", "import setuptools");
            python()
                .package(app(source).requires("compiler"))
                .package(compiler)
        };
        case("").hits(&RULE, Note, "setuptools");
        case("import compiler").hits(&RULE, Error, "`import app` fails");
    }

    #[test]
    fn only_the_main_module_of_a_distribution_is_imported() {
        let dist = |main: &str| {
            Dist::new("py-yam", "1")
                .text("yam/__init__.py", main)
                .text("_yam.py", "import gone")
                .text("tests/__init__.py", "import gone")
        };
        python().package(dist("")).spares(&RULE);
        python()
            .package(dist("import gone"))
            .hits(&RULE, Error, "`import yam`");
        let in_namespace = Dist::new("orb-check", "1").text("orb/check/__init__.py", "import gone");
        python()
            .package(in_namespace)
            .hits(&RULE, Error, "`import orb.check`");
    }

    #[test]
    fn an_editable_install_is_followed() {
        let files = Tar::new()
            .file(&format!("{SITE}/__editable__.app-1.pth"), "/src\n")
            .file("src/app/__init__.py", "import gone");
        python().package(Dist::new("app", "1")).files(files).hits(
            &RULE,
            Error,
            "at /src/app/__init__.py:1",
        );
    }

    #[test]
    fn the_command_is_followed() {
        let case = |command: serde_json::Value, source: &str| {
            let files = Tar::new()
                .program("app/main.py", format!("#!/usr/bin/python3\n{source}"))
                .file("app/beside.py", "");
            python().files(files).config("Cmd", command)
        };
        let script = || json!(["/usr/bin/python3", "-u", "/app/main.py"]);
        case(
            script(),
            "def main():\n  import gone\nif __name__ == '__main__':\n  main()",
        )
        .hits(&RULE, Error, "main.py:3");
        case(json!(["/app/main.py"]), "import gone").hits(&RULE, Error, "`gone`");
        case(script(), "import beside, sys\nsys.exit('usage')").spares(&RULE);
        // The user's own folder may have it.
        case(json!(["/usr/bin/python3", "-c", "import gone"]), "").hits(&RULE, Warning, "`gone`");
        let tool = app("")
            .text("app/__main__.py", "from . import core")
            .text("app/core.py", "import gone");
        case(json!(["/usr/bin/python3", "-m", "app"]), "")
            .package(tool)
            .hits(&RULE, Error, "core.py:1");
        assert_snapshot(&RULE);
    }

    #[test]
    fn old_protobuf_code_fails_under_the_native_implementation() {
        let case = || {
            let protobuf = Dist::new("protobuf", "4.25.3")
                .text("google/protobuf/__init__.py", "")
                .text(
                    "google/protobuf/descriptor.py",
                    "class FieldDescriptor: pass",
                )
                .binary("google/_upb/_message.abi3.so", &ElfFile::module());
            let generated = "from google.protobuf import descriptor as _descriptor\n_descriptor.FieldDescriptor(name='a')";
            python().package(app(generated)).package(protobuf)
        };
        case().hits(&RULE, Error, "'protobuf<3.21'");
        case()
            .env(&[
                "PATH=/usr/bin:/bin",
                "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python",
            ])
            .spares(&RULE);
    }

    #[test]
    fn a_python_that_was_built_without_a_module() {
        let case = |native: &str| {
            let files = Tar::new()
                .file("usr/lib/python3.11/lzma.py", "from _lzma import *")
                .file(
                    &format!("usr/lib/python3.11/lib-dynload/{native}.so"),
                    ElfFile::module().bytes(),
                );
            python().files(files).package(app("import lzma"))
        };
        case("_struct").hits(&RULE, Error, "built without it");
        // This build has most modules inside the interpreter.
        case("_json").spares(&RULE);
    }

    #[test]
    fn the_advice_for_an_absent_module_suits_its_kind() {
        let importing = |module| python().package(app(&format!("import {module}")));
        importing("tkinter").hits(&RULE, Error, "python3.11-tk");
        importing("imp").hits(&RULE, Error, "Python no longer has `imp`");
        importing("torch").hits(&RULE, Error, "the build for your GPUs");
        importing("impy").hits(&RULE, Error, "add that with --pip");
    }

    #[test]
    fn endless_code_is_given_up() {
        let nested: String = (0..40)
            .map(|depth| format!("{}for x in y:\n", " ".repeat(depth)))
            .collect();
        python()
            .package(app(&format!("{nested}{}pass\nimport gone", " ".repeat(40))))
            .spares(&RULE);
        python()
            .package(app(
                "def f(x):\n  return f([x]) + f([x])\nf(1)\nimport gone",
            ))
            .hits(&RULE, Error, "`gone`");
    }
}

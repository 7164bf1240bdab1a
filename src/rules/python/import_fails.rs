use std::collections::HashSet;
use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::python::failure::Cause;
use crate::analysis::python::imports::{FailedImport, Imports};
use crate::analysis::python::jax::installations;
use crate::analysis::python::packages::Package;
use crate::analysis::python::requirements::{pip_install, unmet};
use crate::common::table::table;
use crate::common::text::{list, shorten};
use crate::common::version::Version;
use crate::formats::shell::quote::quote_if_needed;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "python-import-fails",
    severity: Severity::Error,
    reads: Reads::Files,
    phase: Phase::Startup,
    summary: "Importing a package, or the command's own code, raises an exception",
    docs: "\
The import of each installed package is followed through its source without running it, and so is the script or
module that the command starts. It finds a module that is absent, a name or keyword that another package has
removed, syntax that is newer than the image's Python, code from an old protoc under protobuf 4, and a package that
refuses to start. Only what certainly runs counts: what is in a `try` that catches it, in a function that is not
called, or under a condition that cannot be known is passed over.

It is a warning for a Python that neither the command nor PATH leads to. It is a note for a dependency that lacks
a module of its own, if no other import needs it. A library that does not load is reported by the `loader` rules.",
    check,
};

/// What a finding says of one cause.
struct Explanation {
    /// A clause without its subject, such as "imports `six`, which is not installed".
    deed: String,
    /// The exception as Python prints it.
    exception: String,
    advice: String,
}

fn check(context: &Context) -> Vec<Fault> {
    let has_jax_fault = installations(context).iter().any(|jax| jax.is_mismatched());
    let mut by_cause: IndexMap<(usize, String), (Explanation, Vec<&FailedImport>)> =
        IndexMap::new();
    for failed in &Imports::of(context).failed {
        // The `jax` rules say that more exactly.
        if has_jax_fault && failed.failure.module.split('.').next() == Some("jax") {
            continue;
        }
        if let Some(explanation) = explain(context, failed) {
            let key = (failed.python, explanation.deed.clone());
            by_cause
                .entry(key)
                .or_insert((explanation, Vec::new()))
                .1
                .push(failed);
        }
    }
    by_cause
        .into_values()
        .map(|(explanation, failed)| fault(context, explanation, &failed))
        .collect()
}

/// `failed` all have this cause, and the one that matters most comes first.
fn fault(context: &Context, explanation: Explanation, failed: &[&FailedImport]) -> Fault {
    let first = failed[0];
    let culprit = package_of(context, first, &first.failure.module);
    let (subject, title) = match (culprit, &first.failure.place) {
        (Some(package), _) => (package.name.clone(), package.title()),
        (None, Some((file, _))) => (file.display().to_string(), file.display().to_string()),
        (None, None) => ("command".into(), "the command".into()),
    };
    let mut fault = Fault::new(subject, format!("{title} {}", explanation.deed))
        .severity(context.unless_built_further(first.demand.severity()))
        .effect(format!(
            "`{}` fails with \"{}\"",
            first.typed, explanation.exception
        ))
        .advice(explanation.advice);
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

fn package_of<'c>(
    context: &'c Context,
    failed: &FailedImport,
    module: &str,
) -> Option<&'c Package> {
    Some(&Package::all(context)[Imports::of(context).owner(failed.python, module)?])
}

/// Nothing for a cause that another rule reports.
fn explain(context: &Context, failed: &FailedImport) -> Option<Explanation> {
    let culprit = package_of(context, failed, &failed.failure.module);
    let upgrade = match culprit {
        Some(package) => format!(
            "upgrade it with `pip install -U {}`",
            quote_if_needed(&package.name)
        ),
        None => "change that line".into(),
    };
    let gone_from = |module: &str, what: String, exception: String| {
        let provider = package_of(context, failed, module);
        Explanation {
            deed: format!(
                "{what}, which {} does not have",
                provider.map_or("this Python".into(), Package::title)
            ),
            exception,
            advice: advice_on_versions(context, culprit, provider, &upgrade),
        }
    };
    Some(match &failed.failure.cause {
        Cause::NoModule(module) => {
            let exception = format!("No module named '{module}'");
            if package_of(context, failed, module).is_some() {
                gone_from(module, format!("imports `{module}`"), exception)
            } else {
                Explanation {
                    deed: format!("imports `{module}`, which is not installed"),
                    exception,
                    advice: advice_on_module(context, culprit, module),
                }
            }
        }
        Cause::NoName { module, name } => gone_from(
            module,
            format!("uses `{module}.{name}`"),
            format!("module '{module}' has no attribute '{name}'"),
        ),
        Cause::NoImportedName { module, name } => gone_from(
            module,
            format!("uses `{module}.{name}`"),
            format!("cannot import name '{name}' from '{module}'"),
        ),
        Cause::NoKeyword {
            module,
            function,
            keyword,
        } => gone_from(
            module,
            format!("uses `{function}({keyword}=…)`"),
            format!("{function}() got an unexpected keyword argument '{keyword}'"),
        ),
        Cause::NoDistribution(name) => Explanation {
            deed: format!("asks for the version of {name}, which is not installed"),
            exception: format!("No package metadata was found for {name}"),
            advice: pip_install(name),
        },
        Cause::OldProtobufCode => Explanation {
            deed: "has code from an old protoc, which protobuf 4 and later refuse".into(),
            exception: "Descriptors cannot be created directly".into(),
            advice: format!("{}, or {upgrade}", pip_install("protobuf<3.21")),
        },
        Cause::Syntax(message) => Explanation {
            deed: format!("is not valid for this Python: {}", shorten(message, 120)),
            exception: "SyntaxError".into(),
            advice: "use the Python that it was written for".into(),
        },
        Cause::Raised { class, message } => Explanation {
            deed: format!("raises {class} as it is imported"),
            exception: shorten(message.as_deref().unwrap_or(class).trim(), 160),
            advice: format!("do what its message says, or {upgrade}"),
        },
        Cause::Unloadable(_) | Cause::NoLibrary(_) | Cause::BuiltForNumpy1(_) => return None,
    })
}

/// Where one package uses what another lacks, either may be the one to change.
fn advice_on_versions(
    context: &Context,
    culprit: Option<&Package>,
    provider: Option<&Package>,
    upgrade: &str,
) -> String {
    let Some(provider) = provider else {
        return format!("{upgrade}, or use an older Python");
    };
    if culprit.is_some_and(|culprit| culprit.name == provider.name) {
        return format!(
            "its files do not fit together: `pip install --force-reinstall {}`",
            quote_if_needed(&provider.name)
        );
    }
    let mut broken = culprit.iter().flat_map(|culprit| unmet(context, culprit));
    if let Some(requirement) = broken.find(|requirement| requirement.name == provider.name) {
        return pip_install(&requirement.text());
    }
    // Names go at a change of the major version, or of the minor one while that is 0.
    let bound = match Version::leading(&provider.version).map(|version| version.major_minor()) {
        Some((major, _)) if major > 1 => major.to_string(),
        Some((major, minor)) => format!("{major}.{minor}"),
        None => return upgrade.into(),
    };
    format!(
        "{upgrade}, or try an older {}: {}",
        provider.name,
        pip_install(&format!("{}<{bound}", provider.name))
    )
}

#[derive(Deserialize)]
struct ModuleTable {
    module: Vec<KnownModule>,
}

#[derive(Deserialize)]
struct KnownModule {
    name: String,
    requirement: String,
}

static MODULES: LazyLock<ModuleTable> = table!("python_modules.toml");

/// A module's name is given to pip only where something says that it is a distribution's: a stranger may own it.
fn advice_on_module(context: &Context, culprit: Option<&Package>, module: &str) -> String {
    if let Some(known) = MODULES.module.iter().find(|known| known.name == module) {
        return pip_install(&known.requirement);
    }
    let mut absent = culprit.iter().flat_map(|culprit| unmet(context, culprit));
    if let Some(requirement) = absent.find(|requirement| requirement.installed.is_none()) {
        return pip_install(&requirement.text());
    }
    if module.starts_with('_') && culprit.is_none() {
        return "this Python was built without it: install its library's headers, and build Python again".into();
    }
    format!("install the package that provides `{module}`, with pip or with `fix --pip`")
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
            .hits(&RULE, Error, "`pip install 'setuptools<81'`");
        python()
            .package(app("import six").requires("six>=1.5"))
            .hits(&RULE, Error, "`pip install 'six>=1.5'`");
        let numpy = Dist::new("numpy", "2.2.6").text("numpy/__init__.py", "");
        python()
            .package(app("from numpy import NaN"))
            .package(numpy)
            .hits(&RULE, Error, "`pip install 'numpy<2'`");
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

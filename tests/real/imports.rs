//! What sifready says of imports, against CPython.

use serde_json::Value;

use crate::support::environments::{Recipe, run_in};
use crate::support::images::Tar;
use crate::support::imports::import_cases;
use crate::support::peers::peer;
use crate::support::python::Dist;
use crate::support::workspace::Workspace;

const DEBIANS_SITE: &str = "usr/local/lib/python3.11/dist-packages";

fn errors_and_warnings(report: &Value) -> Vec<String> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .filter(|finding| finding["severity"] != "note")
        .map(Value::to_string)
        .collect()
}

#[test]
fn the_cases_that_have_a_finding_are_those_that_fail() {
    let cases = import_cases();
    let work = Workspace::new();
    work.shell(&format!(
        "mkdir root; tar -C root -xf {}",
        peer("debian12.tar").display()
    ))
    .exits(0);
    let packages = cases.iter().fold(Tar::new(), |layer, case| {
        layer.then(case.installed_in(DEBIANS_SITE))
    });
    work.unpack("root", &packages.bytes());
    work.shell(
        "mkdir -p root/.singularity.d/env; chmod -R a+rX root/usr/local root/.singularity.d",
    )
    .exits(0);

    let modules: Vec<String> = cases
        .iter()
        .map(|case| case.with_own_names("APP"))
        .collect();
    let script = format!(
        "for name in {}; do python3 -c \"import $name\" || echo $name; done",
        modules.join(" ")
    );
    let failing = run_in(&work.path("root"), &script).stdout;
    let findings = errors_and_warnings(&work.report("check root")).concat();
    for (case, module) in cases.iter().zip(&modules) {
        let fails = failing.lines().any(|line| line == module);
        assert_eq!(fails, case.finding.is_some(), "{}", case.name);
        assert_eq!(
            findings.contains(&format!("`import {module}`")),
            fails,
            "{}: {findings}",
            case.name
        );
    }
}

/// Real packages with a fault of each kind: what to install, what to import, the real error, and the finding's words.
const BROKEN: [[&str; 4]; 5] = [
    [
        "h5py==3.9.0 numpy==2.2.6",
        "h5py",
        "dtype size changed",
        "numpy<2",
    ],
    [
        "tensorboardX==2.2 protobuf==4.25.3 numpy==2.2.6 six",
        "tensorboardX",
        "Descriptors cannot",
        "protobuf<3.21",
    ],
    [
        "python-magic==0.4.27",
        "magic",
        "failed to find libmagic",
        "libmagic.so.1",
    ],
    [
        "flask==2.1.3 werkzeug==3.0.3",
        "flask",
        "url_quote",
        "werkzeug.urls.url_quote",
    ],
    [
        "nibabel==5.0.1 numpy==2.2.6 setuptools==84.2.1",
        "nibabel",
        "sctypes",
        "numpy.sctypes",
    ],
];

#[test]
fn real_packages_fail_for_the_cause_that_is_named() {
    for [pins, module, symptom, words] in BROKEN {
        let sandbox = Recipe::Venv(pins.into()).sandbox().unwrap();
        let run = run_in(&sandbox, &format!("python -c 'import {module}'"));
        assert!(run.stderr.contains(symptom), "{pins}: {}", run.stderr);
        let findings =
            errors_and_warnings(&Workspace::new().report(&format!("check {}", sandbox.display())));
        assert!(
            findings.len() == 1 && findings[0].contains(words),
            "{pins}: {findings:?}"
        );
    }
}

#[test]
fn real_packages_that_import_are_ready() {
    let sandbox = Recipe::Venv("numba==0.61.2 numpy==2.2.6 flask==3.0.3 setuptools==75.1.0".into())
        .sandbox()
        .unwrap();
    run_in(&sandbox, "python -c 'import numba, flask, setuptools'").exits(0);
    let report = Workspace::new().report(&format!("check {}", sandbox.display()));
    assert_eq!(errors_and_warnings(&report), [""; 0]);
}

/// Returns a workspace whose sandbox `root` has a Python of this version.
fn with_python(version: &str) -> Workspace {
    let recipe = Recipe::Pip {
        python: version.into(),
        arguments: "six==1.17.0".into(),
    };
    let work = Workspace::new();
    let copy = format!("cp -al {} root", recipe.sandbox().unwrap().display());
    work.shell(&copy).exits(0);
    work
}

/// Installs a distribution of one module in that sandbox.
fn install(work: &Workspace, python: &str, name: &str, source: &str) {
    let site = format!("opt/python/lib/python{python}/site-packages");
    let dist = Dist::new(name, "1").text(&format!("{name}.py"), source);
    work.unpack("root", &dist.installed_in(&site).bytes());
}

/// Prints, for each public module of the standard library, a line that imports all of its names.
const NAMES_OF_THE_STANDARD_LIBRARY: &str = "
import importlib, json, keyword, os, pkgutil, sys
found = pkgutil.iter_modules([os.path.dirname(os.__file__)])
for name in {module.name for module in found if module.name[0] != '_'} - {'antigravity', 'this'}:
    try:
        importlib.import_module(name)
    except ImportError:
        pass
def is_plain(name):
    return name.isidentifier() and not name.startswith('_') and not keyword.iskeyword(name)
sources = {}
for dotted, module in list(sys.modules.items()):
    parts, names = dotted.split('.'), list(filter(is_plain, vars(module)))
    if names and all(map(is_plain, parts)):
        sources[dotted] = f'import {parts[0]}; from {dotted} import ' + ', '.join(names)
json.dump(sources, sys.stdout)
";

#[test]
fn no_name_that_the_standard_library_has_is_called_absent() {
    for python in ["3.8", "3.13", "3.15"] {
        let work = with_python(python);
        let script = format!("python - <<'END'{NAMES_OF_THE_STANDARD_LIBRARY}END");
        let mut sources = run_in(&work.path("root"), &script).exits(0).json();
        sources["control"] = "from json import gone".into();
        let sources = sources.as_object().unwrap();
        assert!(sources.len() > 150);
        for (number, source) in sources.values().enumerate() {
            install(
                &work,
                python,
                &format!("user{number}"),
                source.as_str().unwrap(),
            );
        }
        let findings = errors_and_warnings(&work.report("check root"));
        assert!(
            findings.len() == 1 && findings[0].contains("json.gone"),
            "{python}: {findings:#?}"
        );
    }
}

#[test]
fn a_lazy_import_fails_only_where_python_runs_it() {
    let work = with_python("3.15");
    let cases = [
        (
            "keyword",
            "lazy import gone\nlazy from gone.too import name",
            true,
        ),
        (
            "listed",
            "__lazy_modules__ = ['gone']\nimport gone\nfrom gone import name",
            true,
        ),
        ("eager", "lazy import json\nimport gone", false),
        (
            "unlisted",
            "__lazy_modules__ = ['json']\nimport gone",
            false,
        ),
    ];
    for (name, source, _) in cases {
        install(&work, "3.15", &format!("is_{name}"), source);
    }
    let findings = errors_and_warnings(&work.report("check root")).concat();
    for (name, _, works) in cases {
        let run = run_in(&work.path("root"), &format!("python -c 'import is_{name}'"));
        assert_eq!(run.status == Some(0), works, "{name}: {}", run.stderr);
        assert_eq!(
            findings.contains(&format!("`import is_{name}`")),
            !works,
            "{name}: {findings}"
        );
    }
}

#[test]
fn the_folders_of_packages_are_those_that_site_finds() {
    let work = Workspace::new();
    work.shell(&format!(
        "mkdir root; tar -C root -xf {}; mkdir -p root/.singularity.d/env",
        peer("debian12.tar").display()
    ))
    .exits(0);
    work.shell(
        "chroot root python3 -m venv --without-pip --copies --system-site-packages /opt/venv",
    )
    .exits(0);
    let install = |site: &str, name: &str, source: &str| {
        let dist = Dist::new(name, "1").text(&format!("{name}.py"), source);
        work.unpack("root", &dist.installed_in(site).bytes());
    };
    install(DEBIANS_SITE, "shared", "");
    install("usr/local/lib/python3.11/site-packages", "unread", "");
    install(
        "opt/venv/lib/python3.11/site-packages",
        "good",
        "import shared",
    );
    install(DEBIANS_SITE, "bad", "import unread");
    work.shell("chroot root /opt/venv/bin/python -c 'import good'")
        .exits(0);
    work.shell("chroot root python3 -c 'import bad'").exits(1);
    let findings = errors_and_warnings(&work.report("check root --select python-import-fails"));
    assert!(
        findings.len() == 1 && findings[0].contains("`import bad`"),
        "{findings:?}"
    );
}

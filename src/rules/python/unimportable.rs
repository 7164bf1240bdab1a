use std::collections::BTreeSet;
use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::common::text::count;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "python-unimportable",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Startup,
    summary: "Installed packages have no Python that can import them",
    docs: "\
A venv or a `site-packages` folder was copied from another build stage, and the Python that it belongs to was
not; or an editable install points to a folder that is not in the image. An editable target that is bound at run
time is fine, and one under a folder that the site binds is not reported.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let with_interpreter = Python::all(context)
        .iter()
        .filter(|python| python.interpreter.is_some());
    let versions: BTreeSet<_> = with_interpreter.map(|python| python.version).collect();
    Python::all(context)
        .iter()
        .flat_map(|python| {
            orphan(context, python, &versions)
                .into_iter()
                .chain(absent_target(context, python))
        })
        .collect()
}

fn orphan(
    context: &Context,
    python: &Python,
    versions: &BTreeSet<Option<(u32, u32)>>,
) -> Option<Fault> {
    let (rootfs, site) = (
        context.rootfs,
        python
            .sites
            .first()
            .filter(|_| python.interpreter.is_none())?,
    );
    let is_venv = site
        .ancestors()
        .nth(3)
        .is_some_and(|prefix| rootfs.exists(prefix.join("pyvenv.cfg")));

    let is_stranded = site.starts_with("/usr/local/lib")
        && !versions.is_empty()
        && !versions.contains(&python.version);
    let packages = rootfs
        .names_in(site)
        .filter(|name| name.ends_with(".dist-info"))
        .count();
    let fault = Fault::in_file(
        site,
        format!(
            "{} holds {} for Python {}, which is not in the image",
            site.display(),
            count(packages, "package"),
            python.version_text()?
        ),
    );
    ((is_venv || is_stranded) && packages > 0).then(|| {
        fault
            .effect("importing them fails with ModuleNotFoundError")
            .advice("use the same Python in every build stage")
    })
}

fn absent_target(context: &Context, python: &Python) -> Option<Fault> {
    let is_editable = |file: &Path| {
        file.file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with("__editable__"))
            || file.extension().is_some_and(|end| end == "egg-link")
    };
    let is_absent = |folder: &Path| {
        !context.rootfs.exists(folder)
            && !context.rootfs.exists(folder.with_extension("py"))
            && !context
                .site
                .binds
                .iter()
                .any(|bound| folder.starts_with(bound))
    };
    let (folder, file) = python
        .linked
        .iter()
        .find(|(folder, file)| is_editable(file) && is_absent(folder))?;
    let fault = Fault::in_file(
        file,
        format!(
            "an editable install points to {}, which is not in the image",
            folder.display()
        ),
    );
    Some(
        fault
            .details([file.display()])
            .effect("importing it fails with ModuleNotFoundError")
            .advice("install it without -e, or bind that folder"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn packages_without_their_python() {
        let case = |site: &str| {
            Case::new().python().files(
                Tar::new()
                    .file(&format!("{site}/a-1.dist-info/METADATA"), "")
                    .file("venv/pyvenv.cfg", ""),
            )
        };
        case("usr/local/lib/python3.10/site-packages").hits(&RULE, Warning, "for Python 3.10");
        case("venv/lib/python3.10/site-packages").hits(&RULE, Warning, "/venv/");
        case(SITE).spares(&RULE);
        case("opt/tool/lib/python3.10/site-packages").spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn an_editable_install_without_its_source() {
        let case = || {
            Case::new()
                .python()
                .files(Tar::new().file(&format!("{SITE}/__editable__.a-1.pth"), "/work/a\n"))
        };
        case().hits(&RULE, Warning, "/work/a");
        case().files(Tar::new().folder("work/a")).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

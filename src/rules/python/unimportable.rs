use std::collections::BTreeSet;
use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::common::text::count;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "python-unimportable",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "Installed packages have no Python that can import them",
    docs: "\
A venv or a `site-packages` folder was copied from another build stage, and the Python that it belongs to was
not; or an editable install points to a folder that is not in the image. An editable target that is bound at run
time is fine, and one under a folder that the site binds is not reported.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let pythons = Python::all(context);
    let with_interpreter = pythons.iter().filter(|python| python.interpreter.is_some());
    let versions: BTreeSet<_> = with_interpreter.map(|python| python.version).collect();
    let mut faults = Vec::new();
    for python in pythons {
        if python.interpreter.is_none() {
            faults.extend(orphan(context, python, &versions));
        }
        faults.extend(absent_target(context, python));
    }
    faults
}

/// `versions` are those of the image's interpreters.
fn orphan(
    context: &Context,
    python: &Python,
    versions: &BTreeSet<Option<(u32, u32)>>,
) -> Option<Fault> {
    let rootfs = context.rootfs;
    let site = python.sites.first()?;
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
    if packages == 0 || !(is_venv || is_stranded) {
        return None;
    }
    let message = format!(
        "{} holds {} for Python {}, which is not in the image",
        site.display(),
        count(packages, "package"),
        python.version_text()?
    );
    let fault = Fault::in_file(site, message)
        .effect("importing them fails with ModuleNotFoundError")
        .advice("use the same Python in every build stage");
    Some(fault)
}

fn absent_target(context: &Context, python: &Python) -> Option<Fault> {
    let mut editable = python.linked.iter().filter(|(_, file)| is_editable(file));
    let (folder, file) = editable.find(|(folder, _)| is_absent(context, folder))?;
    let message = format!(
        "an editable install points to {}, which is not in the image",
        folder.display()
    );
    let fault = Fault::in_file(file, message)
        .details([file.display()])
        .effect("importing it fails with ModuleNotFoundError")
        .advice("install it without -e, or bind that folder");
    Some(fault)
}

fn is_editable(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("__editable__") || name.ends_with(".egg-link")
}

fn is_absent(context: &Context, target: &Path) -> bool {
    let is_in_image =
        context.rootfs.exists(target) || context.rootfs.exists(target.with_extension("py"));
    let is_bound = context
        .site
        .binds
        .iter()
        .any(|bound| target.starts_with(bound));
    !is_in_image && !is_bound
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

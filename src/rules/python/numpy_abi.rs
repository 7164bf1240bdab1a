use crate::analysis::context::Context;
use crate::analysis::python::failure::Cause;
use crate::analysis::python::imports::{FailedImport, Imports};
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::{Package, Packages};
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::fault::{Casualty, Fault};
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "python-numpy-abi",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "An extension module is built for NumPy 1, and NumPy 2 is installed",
    docs: "\
NumPy 2 refuses modules that were compiled against NumPy 1. Packages from before June 2024 rarely exclude it, so pip
installs the pair and `pip check` passes. It is an error where the plain import of a package loads such a module, and
otherwise a warning.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    (0..Python::all(context).len())
        .filter_map(|python| fault(context, python))
        .collect()
}

fn fault(context: &Context, index: usize) -> Option<Fault> {
    let python = &Python::all(context)[index];
    let imports = Imports::of(context);
    if !imports.pythons[index].observed.has_numpy_2 {
        return None;
    }
    let old_module = |package: &'_ Package| {
        package
            .binaries
            .iter()
            .find(|binary| binary.elf.needs_numpy_1)
            .cloned()
    };
    let mut old: Vec<&Package> = Packages::judged_for(context, index)
        .map(|(_, package)| package)
        .collect();
    old.retain(|package| package.name != "numpy" && old_module(package).is_some());
    let is_this_cause = |failed: &&FailedImport| {
        failed.python == index && matches!(failed.failure.cause, Cause::BuiltForNumpy1(_))
    };
    let failed = imports.failed.iter().find(is_this_cause);
    let module = match failed.map(|failed| &failed.failure.cause) {
        Some(Cause::BuiltForNumpy1(module)) => module.clone(),
        _ => old_module(old.first()?)?,
    };
    // The package on which the import fails comes first.
    old.sort_by_key(|package| package.binaries.iter().all(|binary| binary.id != module.id));

    let mut titles: Vec<String> = old.iter().map(|package| package.title()).collect();
    if titles.is_empty() {
        titles.push(module.path.display().to_string());
    }
    let verb = if titles.len() == 1 { "is" } else { "are" };
    let numpy = Packages::of(context)
        .installed(python, "numpy")
        .map_or("numpy 2".into(), Package::title);
    let message = format!(
        "{} {verb} built for NumPy 1, but {numpy} is installed",
        list(&titles, 3)
    );
    let (severity, who) = match failed {
        Some(failed) => (
            failed.demand.severity(),
            format!("`{}` fails", failed.typed),
        ),
        None => (Severity::Warning, "its compiled modules fail".into()),
    };
    let names: Vec<String> = old.iter().map(|package| package.name.clone()).collect();
    let upgrade = (!names.is_empty()).then(|| Remedy::Upgrade(names.clone()));
    let mut fault = Fault::new(
        old.first().map_or("numpy", |package| &package.name),
        message,
    )
    .severity(context.unless_built_further(severity))
    .brought_by(&module.path)
    .effect(format!(
        "{who} with \"numpy.dtype size changed\" or \"_ARRAY_API not found\""
    ))
    .detail(module.path.display())
    .cured_by(
        context,
        Some(index),
        [Remedy::require("numpy<2")].into_iter().chain(upgrade),
    );
    fault.breaks = names.into_iter().map(Casualty::Package).collect();
    Some(fault)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    const OLD: &[u8] = b"numpy.core._multiarray_umath\0";
    const NEW: &[u8] = b"numpy._core._multiarray_umath\0numpy.core._multiarray_umath\0";

    fn case(numpy_core: &str, names: &[u8], source: &str) -> Case {
        let numpy = Dist::new("numpy", "2.2.6")
            .text("numpy/__init__.py", "")
            .binary(
                &format!("numpy/{numpy_core}/_multiarray_umath.so"),
                &ElfFile::module().payload(OLD),
            );
        let frames = Dist::new("frames", "2.0")
            .text("frames/__init__.py", source)
            .binary("frames/_libs.so", &ElfFile::module().payload(names));
        Case::new().python().package(numpy).package(frames)
    }

    #[test]
    fn needs_an_old_module_and_the_new_numpy() {
        case("_core", OLD, "from . import _libs").hits(&RULE, Error, "`import frames` fails");
        case("_core", OLD, "").hits(&RULE, Warning, "'numpy<2'");
        case("_core", NEW, "from . import _libs").spares(&RULE);
        case("core", OLD, "from . import _libs").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

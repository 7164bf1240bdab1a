use std::collections::BTreeSet;

use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::{Package, Packages};
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "wheel-python-abi",
    severity: Severity::Error,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "A package is built for another Python version",
    docs: "\
Its extension modules are for an ABI that the Python which reads its folder does not have, as happens when
packages are copied from another build stage. `abi3` and pure wheels fit any later Python.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let fault = |package: &Package| {
        let readers = &Packages::of(context).sites.get(package.location())?.readers;
        let versions: BTreeSet<(u32, u32)> = readers
            .iter()
            .filter_map(|&reader| Python::all(context)[reader].version)
            .collect();
        let (&(major, minor), built_for) = (versions.first()?, built_for(package));
        let fits = |(wanted, or_later): &(u32, bool)| {
            versions
                .iter()
                .any(|&(_, minor)| minor == *wanted || (*or_later && minor > *wanted))
        };
        let (wanted, _) = built_for.first().filter(|_| !built_for.iter().any(fits))?;
        let fault = Fault::new(
            &package.name,
            format!(
                "{} is built for Python 3.{wanted} (cp3{wanted}), and installed for Python {major}.{minor}",
                package.title()
            ),
        );
        let fault = fault
            .brought_by(&package.binaries.first()?.path)
            .effect("the import fails with ModuleNotFoundError or an undefined symbol");
        Some(fault.advice("install it with the image's own pip"))
    };
    Package::all(context)
        .iter()
        .filter(|package| package.python().is_some())
        .filter_map(fault)
        .collect()
}

/// Minor versions of Python 3, and whether later ones fit too. The modules' names count before the wheel's tags.
fn built_for(package: &Package) -> Vec<(u32, bool)> {
    let minor = |text: &str| {
        text.strip_prefix('3')?
            .split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    };
    let modules = package.entry_points();
    let names = modules
        .iter()
        .filter_map(|binary| binary.path.file_name()?.to_str());
    let named: Vec<_> = names
        .filter_map(|name| Some((minor(name.split_once(".cpython-")?.1)?, false)))
        .collect();
    let tagged = package
        .tags
        .iter()
        .filter(|tag| tag.has_abi())
        .filter_map(|tag| Some((minor(tag.python.strip_prefix("cp")?)?, tag.is_stable_abi())));
    if named.is_empty() {
        tagged.collect()
    } else {
        named
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn goes_by_module_names_then_tags() {
        let case = |file, tag| {
            Case::new().python().package(
                Dist::new("np", "1")
                    .python(tag)
                    .binary(file, &ElfFile::module()),
            )
        };
        case("np/a.cpython-312-x86_64-linux-gnu.so", "cp311-cp311").hits(
            &RULE,
            Error,
            "Python 3.12",
        );
        case("np/a.so", "cp39-cp39").hits(&RULE, Error, "cp39");
        case("np/a.abi3.so", "cp38-abi3").spares(&RULE);
        case("np/a.cpython-311-x86_64-linux-gnu.so", "cp311-cp311").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

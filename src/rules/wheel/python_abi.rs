use crate::analysis::context::Context;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::{Package, Packages};
use crate::formats::wheel_tag::{Abi, Tag};
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "wheel-python-abi",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "A package is built for another Python version",
    docs: "\
Its extension modules are for an ABI that the Python which reads its folder does not have, as happens when
packages are copied from another build stage. `abi3` and pure wheels fit any later Python.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    Package::all(context)
        .iter()
        .filter(|package| package.python().is_some())
        .filter_map(|package| fault(context, package))
        .collect()
}

fn fault(context: &Context, package: &Package) -> Option<Fault> {
    let site = Packages::of(context).sites.get(package.location())?;
    let readers: Vec<Abi> = site
        .readers
        .iter()
        .filter_map(|&reader| Python::all(context)[reader].abi())
        .collect();
    let abis = abis(package);
    if readers
        .iter()
        .any(|&reader| abis.iter().any(|abi| abi.loads_in(reader)))
    {
        return None;
    }

    let title = |abi: &Abi| format!("{}{}", abi.minor, abi.threading_suffix());
    let wanted = title(abis.first()?);
    let message = format!(
        "{} is built for Python 3.{wanted} (cp3{wanted}), and installed for Python 3.{}",
        package.title(),
        title(readers.first()?)
    );
    let fault = Fault::new(&package.name, message)
        .brought_by(&package.binaries.first()?.path)
        .effect("the import fails with ModuleNotFoundError or \"undefined symbol\"")
        .breaking_package(&package.name)
        .cured_by(
            context,
            package.python(),
            [Remedy::Reinstall(format!(
                "{}=={}",
                package.name, package.version
            ))],
        );
    Some(fault)
}

/// Returns the ABIs that a package is built for, or an empty list if any Python fits.
/// The modules' names count before the wheel's tags.
fn abis(package: &Package) -> Vec<Abi> {
    let mut abis = Vec::new();
    for module in package.entry_points() {
        abis.extend(Abi::of_module(
            &module
                .path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy(),
        ));
    }
    // A library that is opened by ctypes fits any Python, whatever its wheel says.
    if package.entry_points().is_empty() {
        return abis;
    }
    // A wheel for any platform works without the modules that were left in it.
    if package.tags.iter().any(|tag| tag.platform == "any") {
        return Vec::new();
    }
    let has_named_modules = !abis.is_empty();
    let of_tags = package.tags.iter().filter_map(Tag::cpython_abi);
    // A wheel for the stable ABI may hold a stray module with its builder's version in the name.
    abis.extend(of_tags.filter(|abi| abi.is_stable || !has_named_modules));
    abis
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
        case("np/a.cpython-311t-x86_64-linux-gnu.so", "cp311-cp311t").hits(&RULE, Error, "cp311t");
        let by_ctypes = Dist::new("boost", "1")
            .python("cp310-cp310")
            .binary("boost/libboost.so", &ElfFile::library("libboost.so"));
        Case::new().python().package(by_ctypes).spares(&RULE);
        case("np/a.abi3.so", "cp38-abi3").spares(&RULE);
        case("np/a.cpython-311-x86_64-linux-gnu.so", "cp311-cp311").spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_stray_module_does_not_count_against_a_pure_wheel() {
        let package = Dist::new("a", "1")
            .python("py3-none")
            .platform("any")
            .binary("a/fast.cpython-35m-x86_64-linux-gnu.so", &ElfFile::module());
        Case::new().python().package(package).spares(&RULE);
    }

    #[test]
    fn a_stray_module_does_not_count_against_the_stable_abi() {
        let with_tags = |tags| {
            let stray = "a/version.cpython-39-x86_64-linux-gnu.so";
            let package = Dist::new("a", "1")
                .python(tags)
                .binary(stray, &ElfFile::module());
            Case::new().python().package(package)
        };
        with_tags("cp39-abi3").spares(&RULE);
        with_tags("cp39-cp39").hits(&RULE, Error, "cp39");
    }
}

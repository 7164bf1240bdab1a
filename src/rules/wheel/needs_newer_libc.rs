use std::collections::BTreeSet;

use super::wording::system_library_title;
use crate::analysis::context::Context;
use crate::analysis::linker::libc::highest_defined;
use crate::analysis::loading::{Loading, Owner, UnmetVersion};
use crate::analysis::python::packages::Package;
use crate::common::text::{count, list};
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "wheel-needs-newer-libc",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "An installed package needs a newer C or C++ library than the image has",
    docs: "\
Inside a container a package runs against the image's libc, libm, libstdc++ and libgcc, and the cluster's glibc
plays no part. Each version that a binary needs is looked up in the library that would really be loaded. It is a
warning where only a library that nothing is known to load is affected.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for outcome in &Loading::of(context).outcomes {
        let Owner::Package(index) = outcome.owner else {
            continue;
        };
        let too_new: Vec<&UnmetVersion> = outcome
            .unmet
            .iter()
            .filter(|unmet| unmet.is_runtime_too_old(context))
            .collect();
        faults.extend(fault(&Package::all(context)[index], &too_new));
    }
    faults
}

/// Makes one fault for the worst of a package's needs, or returns `None` if there are none.
fn fault(package: &Package, too_new: &[&UnmetVersion]) -> Option<Fault> {
    let worst = too_new
        .iter()
        .max_by_key(|unmet| (unmet.demand(), unmet.rank()))?;
    let need = worst.need();
    let family = worst.family();
    let shortfall = match highest_defined(&worst.version.provider.elf, family) {
        Some(highest) => format!("stops at {family}_{highest}"),
        None => "lacks that".into(),
    };
    let message = format!(
        "{} needs a newer {} than the image has: it asks for {}, and {} {shortfall}",
        package.title(),
        system_library_title(&need.version),
        need.version,
        need.library
    );
    let effect = format!(
        "{} with \"version `{}' not found\"",
        worst.affected.impact.effect, need.version
    );
    let fault = Fault::new(&package.name, message)
        .brought_by(&worst.version.needed_by.path)
        .effect(effect)
        .breaking_package(&package.name)
        .details(details(package, worst, too_new))
        .advice("use a newer base image, or a wheel built for an older one");
    Some(fault.severity(worst.demand().severity()))
}

fn details(package: &Package, worst: &UnmetVersion, too_new: &[&UnmetVersion]) -> Vec<String> {
    let need = worst.need();
    let mut files = BTreeSet::new();
    let mut other_versions = BTreeSet::new();
    for unmet in too_new {
        files.insert(&unmet.version.needed_by.path);
        other_versions.insert(&unmet.need().version);
    }
    other_versions.remove(&need.version);

    let file = package.short_path(&worst.version.needed_by.path);
    let files = count(files.len(), "file");
    let mut details = vec![format!("file: {file} (worst of {files})")];
    if !need.symbols.is_empty() {
        details.push(format!("needed for: {}", need.symbols.join(", ")));
    }
    if !other_versions.is_empty() {
        details.push(format!("also missing: {}", list(other_versions, 6)));
    }
    details
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn each_library_answers_for_itself() {
        // The image's libc goes to 2.28 and its libm to 2.27.
        Case::new()
            .python()
            .package(needing("libm.so.6", "GLIBC_2.28"))
            .hits(&RULE, Error, "libm.so.6 stops at GLIBC_2.27");
        Case::new()
            .python()
            .package(needing("libstdc++.so.6", "GLIBCXX_3.4.26"))
            .hits(&RULE, Error, "needed for: symbol");
        Case::new()
            .python()
            .package(needing("libc.so.6", "GLIBC_2.28"))
            .site("glibc = '2.17'")
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_module_that_the_plain_import_does_not_load_is_a_warning() {
        let module = ElfFile::module().needs_version("libm.so.6", "GLIBC_2.29", "exp");
        let package = Dist::new("np", "1")
            .text("np/__init__.py", "from . import core")
            .binary("np/core.so", &ElfFile::module())
            .binary("np/linalg.so", &module);
        Case::new()
            .python()
            .package(package)
            .hits(&RULE, Warning, "GLIBC_2.29");
    }
}

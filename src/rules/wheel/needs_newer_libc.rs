use std::collections::BTreeSet;

use crate::analysis::context::Context;
use crate::analysis::linker::libc::highest_defined;
use crate::analysis::loading::{LoadOutcome, Loading, Owner, UnmetVersion};
use crate::analysis::python::packages::Package;
use crate::common::text::{count, list};
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "wheel-needs-newer-libc",
    severity: Severity::Error,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "An installed package needs a newer C or C++ runtime than the image has",
    docs: "\
Inside a container a package runs against the image's libc, libm, libstdc++ and libgcc, and the cluster's glibc
plays no part. Each version that a binary needs is looked up in the library that would really be loaded. It is a
warning where only a library that nothing is known to load is affected.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let fault = |outcome: &LoadOutcome| {
        let Owner::Package(index) = outcome.owner else {
            return None;
        };
        let package = &Package::all(context)[index];
        let unmet: Vec<&UnmetVersion> = outcome
            .unmet
            .iter()
            .filter(|unmet| unmet.is_runtime_too_old(context))
            .collect();
        let worst = unmet
            .iter()
            .max_by_key(|unmet| (unmet.is_certain, unmet.rank()))?;
        let (need, family) = (worst.need(), worst.family());
        let present = highest_defined(&worst.version.provider.elf, family)
            .map_or("does not define it".into(), |version| {
                format!("stops at {family}_{version}")
            });
        let files: BTreeSet<_> = unmet
            .iter()
            .map(|unmet| &unmet.version.needed_by.path)
            .collect();
        let others: BTreeSet<_> = unmet
            .iter()
            .map(|unmet| &unmet.need().version)
            .filter(|version| **version != need.version)
            .collect();
        let fault = Fault::new(
            &package.name,
            format!(
                "{} needs {}, and the image's {} {present}",
                package.title(),
                need.version,
                need.library
            ),
        )
        .brought_by(&worst.version.needed_by.path)
        .effect(format!(
            "the import fails with \"version `{}' not found\"",
            need.version
        ))
        .details([format!(
            "file: {} (worst of {})",
            package.short_path(&worst.version.needed_by.path),
            count(files.len(), "file")
        )])
        .details(
            (!need.symbols.is_empty()).then(|| format!("symbols: {}", need.symbols.join(", "))),
        )
        .details((!others.is_empty()).then(|| format!("also missing: {}", list(&others, 6))))
        .advice("use a newer base image, or a wheel built for an older one");
        Some(fault.only(Severity::Warning, !worst.is_certain))
    };
    Loading::of(context)
        .outcomes
        .iter()
        .filter_map(fault)
        .collect()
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
            .hits(&RULE, Error, "symbols: symbol");
        Case::new()
            .python()
            .package(needing("libc.so.6", "GLIBC_2.28"))
            .site("glibc = '2.17'")
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}

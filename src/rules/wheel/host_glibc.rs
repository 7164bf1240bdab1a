use std::collections::BTreeSet;

use crate::analysis::context::Context;
use crate::analysis::linker::libc::Flavour;
use crate::analysis::python::manylinux::{
    PlatformTag, glibc_needed, highest_of_each, needs_beyond,
};
use crate::analysis::python::packages::Package;
use crate::common::text::{count, list};
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "wheel-host-glibc",
    severity: Severity::Error,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "A wheel needs a newer glibc than the cluster has",
    docs: "\
This is the verdict for wheels that are installed on the cluster itself, against `--glibc` or the site's. The
versions that the binaries need decide, never the tag. A need on libstdc++ beyond what such a system has is a
warning, since a compiler module may supply it.

For a `.whl` file lying in an image it is a warning. For installed packages it is a note that says whether they
could be used outside the container; inside, the host's glibc is irrelevant.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let Some(glibc) = &context.site.glibc else {
        return Vec::new();
    };
    let binary_packages = Package::all(context)
        .iter()
        .filter(|package| !package.binaries.is_empty() && package.flavour() != Some(Flavour::Musl));
    let (installed, files): (Vec<&Package>, Vec<&Package>) =
        binary_packages.partition(|package| package.python().is_some());
    files
        .into_iter()
        .filter_map(|package| wheel_file(context, package, glibc))
        .chain(outside_the_container(&installed, glibc))
        .collect()
}

fn wheel_file(
    context: &Context,
    package: &Package,
    glibc: &crate::common::version::Version,
) -> Option<Fault> {
    let (title, site, beyond) = (
        package.title(),
        context.site.title(),
        needs_beyond(package, glibc),
    );
    let Some((binary, need)) = beyond.last() else {
        let tag = PlatformTag::lowest_of(package).filter(|tag| tag.version > *glibc)?;
        let message = format!(
            "{title} would load with glibc {glibc}, but pip refuses its tag {} there",
            tag.text
        );
        return Some(Fault::new(&package.name, message).severity(Severity::Note));
    };
    let files: BTreeSet<_> = beyond.iter().map(|(binary, _)| &binary.path).collect();
    let fault = Fault::new(
        &package.name,
        format!(
            "{title} needs {} from {}, and {site} has glibc {glibc}",
            need.version, need.library
        ),
    )
    .brought_by(package.location())
    .effect(format!(
        "outside a container, the import fails with \"version `{}' not found\"",
        need.version
    ))
    .details([format!(
        "file: {} (worst of {}) in {}",
        binary.path.display(),
        count(files.len(), "file"),
        package.location().file_name()?.display()
    )])
    .details((!need.symbols.is_empty()).then(|| format!("symbols: {}", need.symbols.join(", "))))
    .details([format!("needs: {}", highest_of_each(&beyond).join(", "))])
    .advice("run it in a container with a newer base image, or find an older build");
    Some(fault.only(
        Severity::Warning,
        glibc_needed(need).is_none() || !context.image.is_wheels(),
    ))
}

fn outside_the_container(
    installed: &[&Package],
    glibc: &crate::common::version::Version,
) -> Option<Fault> {
    let describe = |package: &&Package| {
        Some(format!(
            "{} ({})",
            package.title(),
            needs_beyond(package, glibc).last()?.1.version
        ))
    };
    let too_new: Vec<String> = installed.iter().filter_map(describe).collect();
    let message = match too_new.is_empty() {
        true => format!(
            "the installed binary packages would also load outside the container, with glibc {glibc}"
        ),
        false => format!(
            "usable in the container only, not with the host's glibc {glibc}: {}",
            list(&too_new, 3)
        ),
    };
    (!installed.is_empty()).then(|| {
        Fault::new("glibc", message)
            .severity(Severity::Note)
            .details(too_new.iter().filter(|_| too_new.len() > 4))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn the_verdict_depends_on_where_the_wheel_is() {
        let dist = || needing("libm.so.6", "GLIBC_2.29");
        Case::wheel(dist())
            .site("glibc = '2.28'")
            .hits(&RULE, Error, "GLIBC_2.29 from libm.so.6");
        Case::new()
            .files(Tar::new().file(&dist().file_name(), dist().wheel()))
            .site("glibc = '2.28'")
            .hits(&RULE, Warning, "GLIBC_2.29");
        Case::new()
            .python()
            .package(dist())
            .site("glibc = '2.28'")
            .hits(&RULE, Note, "in the container only");
        Case::wheel(needing("libstdc++.so.6", "GLIBCXX_3.4.26"))
            .site("glibc = '2.28'")
            .hits(&RULE, Warning, "GLIBCXX_3.4.26");
        Case::wheel(dist()).site("glibc = '2.29'").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

use std::collections::BTreeSet;

use super::wording::system_library_title;
use crate::analysis::context::Context;
use crate::analysis::python::manylinux::{glibc_needed, highest_of_each, needs_beyond};
use crate::analysis::python::packages::Package;
use crate::common::text::{count, list};
use crate::common::version::Version;
use crate::formats::libc::Flavour;
use crate::formats::wheel_tag::PlatformTag;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "wheel-host-glibc",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "Whether wheels also run outside a container, on the cluster's glibc",
    docs: "\
This is the verdict for wheels that are installed on the cluster itself, against `--glibc` or the site's. The
versions that the binaries need decide, never the tag. A need on libstdc++ beyond what such a system has is a
warning, since a compiler module may supply it.

For a `.whl` file lying in an image it is a warning. For installed packages it is a note that says whether they
could be used outside the container; inside, the host's glibc is irrelevant.",
    check,
};

/// How many installed packages the note's message lists. `list` names one more rather than say "1 more".
const LISTED_PACKAGES: usize = 3;

fn check(context: &Context) -> Vec<Fault> {
    let Some(glibc) = &context.site.glibc else {
        return Vec::new();
    };
    let mut faults = Vec::new();
    let mut installed = Vec::new();
    for package in Package::all(context) {
        if package.binaries.is_empty() || package.flavour() == Some(Flavour::Musl) {
            continue;
        }
        if package.python().is_some() {
            installed.push(package);
        } else {
            faults.extend(check_wheel_file(context, package, glibc));
        }
    }
    if !installed.is_empty() {
        faults.push(outside_the_container(&installed, glibc));
    }
    faults
}

fn check_wheel_file(context: &Context, package: &Package, glibc: &Version) -> Option<Fault> {
    let too_new = needs_beyond(package, glibc);
    let Some((binary, need)) = too_new.last() else {
        return refused_by_pip(package, glibc);
    };

    let message = format!(
        "{} needs a newer {} than {} has with glibc {glibc}: it asks {} for {}",
        package.title(),
        system_library_title(&need.version),
        context.site.title(),
        need.library,
        need.version
    );
    let effect = format!(
        "outside a container, the import fails with \"version `{}' not found\"",
        need.version
    );
    let mut fault = Fault::new(&package.name, message)
        .brought_by(package.location())
        .effect(effect)
        .advice("run it in a container with a newer base image, or find an older build");

    let files: BTreeSet<_> = too_new.iter().map(|(binary, _)| &binary.path).collect();
    fault = fault.detail(format!(
        "file: {} (worst of {}) in {}",
        binary.path.display(),
        count(files.len(), "file"),
        package.location().file_name()?.display()
    ));
    if !need.symbols.is_empty() {
        fault = fault.detail(format!("needed for: {}", need.symbols.join(", ")));
    }
    fault = fault.detail(format!(
        "newest versions that it asks for: {}",
        highest_of_each(&too_new).join(", ")
    ));

    let may_come_from_a_compiler_module = glibc_needed(need).is_none();
    let lies_in_an_image = !context.image.is_wheels();
    if may_come_from_a_compiler_module || lies_in_an_image {
        fault = fault.severity(Severity::Warning);
    }
    Some(fault)
}

/// Makes a note for a wheel whose binaries would load, if its tag asks for a newer glibc than the host has.
fn refused_by_pip(package: &Package, glibc: &Version) -> Option<Fault> {
    let tag = PlatformTag::lowest_of(&package.tags)?;
    if tag.version <= *glibc {
        return None;
    }
    let message = format!(
        "{} would work with glibc {glibc}, but pip refuses to install it there, because its name says {}",
        package.title(),
        tag.text
    );
    Some(Fault::new(&package.name, message).severity(Severity::Note))
}

/// Makes the note that says whether the installed packages could be used on the host.
fn outside_the_container(installed: &[&Package], glibc: &Version) -> Fault {
    let mut too_new = Vec::new();
    for package in installed {
        if let Some((_, highest)) = needs_beyond(package, glibc).last() {
            too_new.push(format!("{} ({})", package.title(), highest.version));
        }
    }
    let message = if too_new.is_empty() {
        format!(
            "the cluster's C library (glibc {glibc}) is new enough for the image's compiled Python packages; that matters only if you copy them out of the container"
        )
    } else {
        let names = list(&too_new, LISTED_PACKAGES);
        format!(
            "keep these inside the container, since they need a newer system than the cluster's (glibc {glibc}): {names}"
        )
    };
    let mut fault = Fault::new("glibc", message).severity(Severity::Note);
    let message_leaves_some_out = too_new.len() > LISTED_PACKAGES + 1;
    if message_leaves_some_out {
        fault = fault.details(too_new);
    }
    fault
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
            .hits(&RULE, Error, "libm.so.6 for GLIBC_2.29");
        Case::new()
            .files(Tar::new().file(&dist().file_name(), dist().wheel()))
            .site("glibc = '2.28'")
            .hits(&RULE, Warning, "GLIBC_2.29");
        Case::new()
            .python()
            .package(dist())
            .site("glibc = '2.28'")
            .hits(&RULE, Note, "inside the container");
        Case::wheel(needing("libstdc++.so.6", "GLIBCXX_3.4.26"))
            .site("glibc = '2.28'")
            .hits(&RULE, Warning, "GLIBCXX_3.4.26");
        Case::wheel(dist()).site("glibc = '2.29'").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

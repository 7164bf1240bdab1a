use crate::analysis::context::Context;
use crate::analysis::index::Binary;
use crate::analysis::python::manylinux::{earned_tag, highest_of_each, needs_beyond};
use crate::analysis::python::packages::Package;
use crate::common::text::list;
use crate::formats::elf::file::VersionNeed;
use crate::formats::libc::Flavour;
use crate::formats::oci::platform::Architecture;
use crate::formats::wheel_tag::PlatformTag;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "wheel-false-tag",
    severity: Severity::Warning,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "A wheel claims to run on systems where it cannot",
    docs: "\
pip trusts the tag, so it installs such a wheel where it cannot load. The finding gives the tag that the
binaries would earn. With several tags, the lowest must hold. Needing ROCm, CUDA or other libraries from outside
the wheel is normal and does not count. For an installed package it is a note, since other rules say whether it
works in this image.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    Package::all(context).iter().filter_map(fault).collect()
}

fn fault(package: &Package) -> Option<Fault> {
    let tag = PlatformTag::lowest_of(&package.tags)?;
    let too_new = if tag.flavour == Flavour::Glibc {
        needs_beyond(package, &tag.version)
    } else {
        Vec::new()
    };
    let violation = violation(package, &tag, &too_new)?;

    let true_tag = match earned_tag(package) {
        Some(earned) => format!("its true tag is {earned}"),
        None => "no tag fits it".into(),
    };
    let message = format!(
        "{} claims to run on any {} system, but {violation}; {true_tag}",
        package.title(),
        tag.text
    );
    let mut fault = Fault::new(&package.name, message)
        .effect("pip installs it on systems where it cannot be imported");
    if let Some((binary, highest)) = too_new.last() {
        let file = package.short_path(&binary.path);
        let symbols = highest.symbols.join(", ");
        fault = fault.detail(format!("{file} needs them for {symbols}"));
    }
    let is_installed = package.python().is_some();
    if is_installed {
        fault = fault.severity(Severity::Note);
    }
    Some(fault)
}

/// Describes how the binaries break the tag's promise, or returns `None` if they keep it.
fn violation(
    package: &Package,
    tag: &PlatformTag,
    too_new: &[(&Binary, &VersionNeed)],
) -> Option<String> {
    if let Some(flavour) = package.flavour()
        && flavour != tag.flavour
    {
        return Some(format!("is built for {}", flavour.name()));
    }
    if let Some(tagged) = Architecture::named(tag.machine)
        && !package.is_built_for(tagged.elf_machine)
    {
        return Some("is built for another processor".into());
    }
    if too_new.is_empty() {
        return None;
    }
    Some(format!(
        "needs newer system libraries ({})",
        list(highest_of_each(too_new), 4)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn gives_the_earned_tag() {
        Case::wheel(needing("libm.so.6", "GLIBC_2.29")).hits(
            &RULE,
            Warning,
            "true tag is manylinux_2_31_x86_64",
        );
        Case::wheel(needing("libstdc++.so.6", "GLIBCXX_3.4.20")).hits(
            &RULE,
            Warning,
            "true tag is manylinux_2_24_x86_64",
        );
        Case::wheel(needing("libc.so.6", "GLIBC_2.17").platform("musllinux_1_2_x86_64")).hits(
            &RULE,
            Warning,
            "built for glibc",
        );
        Case::wheel(needing("libamdhip64.so.6", "hip_6.0")).spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_bundled_library_answers_for_its_own_versions() {
        let bundled = ElfFile::library("libstdc++.so.6").defines("GLIBCXX_3.4.30");
        Case::wheel(
            needing("libstdc++.so.6", "GLIBCXX_3.4.30").binary("np.libs/libstdc++.so.6", &bundled),
        )
        .spares(&RULE);
    }
}

use crate::analysis::context::Context;
use crate::analysis::image_libc::{image_libc, libc_of};
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Package;
use crate::formats::oci::platform::Architecture;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "wheel-wrong-architecture",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "A package's binaries are for another processor",
    docs: "\
An installed package is compared with the image's Python or C library, and a loose wheel with the site. The ELF
headers decide, not the tag. Helper files for other machines, which debuggers ship, do not count.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    Package::all(context)
        .iter()
        .filter_map(|package| fault(context, package))
        .collect()
}

fn fault(context: &Context, package: &Package) -> Option<Fault> {
    let is_loose_wheel = context.image.is_wheels();
    let (place, wanted) = if is_loose_wheel {
        (context.site.title(), context.site.architecture?)
    } else {
        ("the image", architecture_in_the_image(context, package)?)
    };
    if package.is_built_for(wanted.elf_machine) {
        return None;
    }

    let binary = *package.main_binaries().first()?;
    let built_for = Architecture::of_elf(binary.elf.machine)?;
    let title = package.title();
    let message = format!("{title} is built for {built_for}, and {place} is {wanted}");
    let mut fault = Fault::new(&package.name, message)
        .brought_by(&binary.path)
        .detail(format!("file: {}", package.short_path(&binary.path)))
        .effect("the import fails as if the file did not exist")
        .breaking_package(&package.name)
        .advice(format!("install the wheel for {}", wanted.machine));
    let lies_in_an_image = package.python().is_none() && !is_loose_wheel;
    if lies_in_an_image {
        fault = fault.severity(Severity::Warning);
    }
    Some(fault)
}

/// Returns the architecture of the C library that the package would run against, or else the one that
/// the config states.
fn architecture_in_the_image(
    context: &Context,
    package: &Package,
) -> Option<&'static Architecture> {
    let libc = match package.python() {
        Some(python) => libc_of(context, &Python::all(context)[python]),
        None => image_libc(context).cloned(),
    };
    let of_libc = libc.and_then(|libc| Architecture::of_elf(libc.library.elf.machine));
    of_libc.or(context.image.architecture())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_foreign_helper_is_not_the_package() {
        let native = ElfFile::module();
        let arm = ElfFile::module().machine(183);
        Case::new()
            .python()
            .package(Dist::new("np", "1").binary("np/a.so", &arm))
            .hits(&RULE, Error, "aarch64");
        Case::new()
            .python()
            .package(
                Dist::new("np", "1")
                    .binary("np/a.so", &native)
                    .binary("np/b.so", &arm),
            )
            .spares(&RULE);
        Case::wheel(Dist::new("np", "1").binary("np/a.so", &arm))
            .site("architecture = 'amd64'")
            .hits(&RULE, Error, "aarch64");
        Case::wheel(Dist::new("np", "1").binary("np/a.so", &arm)).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

use crate::analysis::context::Context;
use crate::analysis::image_libc::image_libc;
use crate::analysis::image_libc::libc_of;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Package;
use crate::formats::oci::platform::Architecture;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "wheel-wrong-architecture",
    severity: Severity::Error,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "A package's binaries are for another processor",
    docs: "\
An installed package is compared with the image's Python or C library, and a loose wheel with the site. The ELF
headers decide, not the tag. Helper files for other machines, which debuggers ship, do not count.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let fault = |package: &Package| {
        let in_image = || {
            let libc = package.python().map_or_else(
                || image_libc(context).cloned(),
                |python| libc_of(context, &Python::all(context)[python]),
            );
            libc.and_then(|libc| Architecture::of_elf(libc.library.elf.machine))
                .or(context.image.architecture())
        };
        let (place, wanted) = if context.image.is_wheels() {
            (context.site.title(), context.site.architecture?)
        } else {
            ("the image", in_image()?)
        };
        let binary = *package
            .main_binaries()
            .first()
            .filter(|_| !package.is_built_for(wanted.elf_machine))?;
        let message = format!(
            "{} is built for {}, and {place} is {wanted}",
            package.title(),
            Architecture::of_elf(binary.elf.machine)?
        );
        let fault = Fault::new(&package.name, message)
            .brought_by(&binary.path)
            .details([format!("file: {}", package.short_path(&binary.path))]);
        let fault = fault.only(
            Severity::Warning,
            package.python().is_none() && !context.image.is_wheels(),
        );
        Some(
            fault
                .effect("the import fails as if the file did not exist")
                .advice(format!("install the wheel for {}", wanted.machine)),
        )
    };
    Package::all(context).iter().filter_map(fault).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_foreign_helper_is_not_the_package() {
        let (native, arm) = (ElfFile::module(), ElfFile::module().machine(183));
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

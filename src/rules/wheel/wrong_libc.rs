use crate::analysis::context::Context;
use crate::analysis::image_libc::libc_of;
use crate::analysis::index::Index;
use crate::analysis::linker::libc::Flavour;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Package;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "wheel-wrong-libc",
    severity: Severity::Error,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "A package is built for musl in a glibc image, or the reverse",
    docs: "\
A musllinux wheel needs musl's loader, and a manylinux wheel needs glibc's symbols. Under musl the names
`libc.so.6` and `libm.so.6` do resolve, which does not make the wheel work. With Alpine's gcompat installed it
may, and the finding is a warning.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let fault = |package: &Package| {
        let (place, present) = match package.python() {
            Some(python) => (
                "the image",
                libc_of(context, &Python::all(context)[python])?.flavour,
            ),
            None => (
                context.site.title(),
                context.site.glibc.as_ref().map(|_| Flavour::Glibc)?,
            ),
        };
        let needed = package.flavour().filter(|needed| *needed != present)?;
        let may_work =
            needed == Flavour::Glibc && !Index::of(context).copies_of("libgcompat.so.0").is_empty();
        let binary = *package.main_binaries().first()?;
        let fault = Fault::new(
            &package.name,
            format!(
                "{} is built for {}, and {place} has {}",
                package.title(),
                needed.name(),
                present.name()
            ),
        )
        .brought_by(&binary.path)
        .details([format!("file: {}", package.short_path(&binary.path))])
        .effect("the import fails with a missing library or symbol");
        let advice = if needed == Flavour::Musl {
            "install the manylinux wheel"
        } else {
            "install the musllinux wheel, or use a glibc base image"
        };
        Some(fault.advice(advice).only(
            Severity::Warning,
            may_work || (package.python().is_none() && !context.image.is_wheels()),
        ))
    };
    Package::all(context).iter().filter_map(fault).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn compares_with_the_interpreters_libc() {
        let musl = || {
            Dist::new("np", "1")
                .binary("np/a.so", &ElfFile::module().needs("libc.musl-x86_64.so.1"))
        };
        Case::new()
            .python()
            .package(musl())
            .hits(&RULE, Error, "built for musl");
        Case::new()
            .musl_python()
            .package(needing("libc.so.6", "GLIBC_2.17"))
            .hits(&RULE, Error, "built for glibc");
        Case::wheel(musl())
            .site("glibc = '2.28'")
            .hits(&RULE, Error, "musl");
        Case::new().musl_python().package(musl()).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

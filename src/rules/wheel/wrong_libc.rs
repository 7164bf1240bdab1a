use crate::analysis::context::Context;
use crate::analysis::image_libc::libc_of;
use crate::analysis::index::Index;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Package;
use crate::formats::libc::Flavour;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "wheel-wrong-libc",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "A package is built for another C library (musl or glibc)",
    docs: "\
A musllinux wheel needs musl's loader, and a manylinux wheel needs glibc's symbols. Under musl the names
`libc.so.6` and `libm.so.6` do resolve, which does not make the wheel work. With Alpine's gcompat installed it
may, and the finding is a warning.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    Package::all(context)
        .iter()
        .filter_map(|package| fault(context, package))
        .collect()
}

fn fault(context: &Context, package: &Package) -> Option<Fault> {
    // An installed package meets its Python's C library, and a wheel file the site's.
    let (place, present) = match package.python() {
        Some(python) => {
            let libc = libc_of(context, &Python::all(context)[python])?;
            ("the image", libc.flavour)
        }
        None if context.site.glibc.is_some() => (context.site.title(), Flavour::Glibc),
        None => return None,
    };
    let needed = package.flavour()?;
    if needed == present {
        return None;
    }

    let binary = *package.main_binaries().first()?;
    let message = format!(
        "{} is built for {}, and {place} has another C library, {}",
        package.title(),
        needed.name(),
        present.name()
    );
    let advice = if needed == Flavour::Musl {
        "install the manylinux wheel"
    } else {
        "install the musllinux wheel, or use a glibc base image"
    };
    let mut fault = Fault::new(&package.name, message)
        .brought_by(&binary.path)
        .detail(format!("file: {}", package.short_path(&binary.path)))
        .effect("the import fails on a missing library or function")
        .breaking_package(&package.name)
        .advice(advice);

    let has_gcompat = !Index::of(context).copies_of("libgcompat.so.0").is_empty();
    let may_work = needed == Flavour::Glibc && has_gcompat;
    let lies_in_an_image = package.python().is_none() && !context.image.is_wheels();
    if may_work || lies_in_an_image {
        fault = fault.severity(Severity::Warning);
    }
    Some(fault)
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

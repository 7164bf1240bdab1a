use crate::analysis::context::Context;
use crate::analysis::image_libc::image_libc;
use crate::analysis::python::jax::installations;
use crate::formats::libc::Flavour;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "jax-no-jaxlib",
    severity: Severity::Error,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "jax is installed without jaxlib",
    docs: "\
Old releases of jax do not require jaxlib, and pip falls back to one of them when no jaxlib wheel fits, as on
Alpine, for which there is none.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let is_musl = image_libc(context).is_some_and(|libc| libc.flavour == Flavour::Musl);
    let advice = if is_musl {
        "there is no jaxlib for musl: use a glibc base image"
    } else {
        "install the jaxlib of the same version"
    };
    let alone = installations(context)
        .into_iter()
        .filter(|found| found.jaxlib.is_none())
        .filter_map(|found| found.jax);
    alone
        .map(|jax| {
            Fault::new(
                "jax",
                format!("{} is installed, and jaxlib is not", jax.title()),
            )
            .brought_by(&jax.folder)
            .effect("`import jax` fails")
            .advice(advice)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn finds_jaxlib_by_its_folder() {
        Case::new()
            .musl_python()
            .package(jax("0.2.22", "0.1.69", ""))
            .hits(&RULE, Error, "no jaxlib for musl");
        let renamed = Dist::new("jaxlib_rocm", "0.4.6.5401")
            .text("jaxlib/version.py", "__version__ = '0.4.6'");
        Case::new()
            .python()
            .package(jax("0.4.6", "0.4.6", ""))
            .package(renamed)
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}

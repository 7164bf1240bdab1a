use crate::analysis::context::Context;
use crate::analysis::image_libc::image_libc;
use crate::analysis::python::jax::{Jax, installations};
use crate::formats::libc::Flavour;
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "jax-no-jaxlib",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "jax is installed without jaxlib",
    docs: "\
Old releases of jax do not require jaxlib, and pip falls back to one of them when no jaxlib wheel fits, as on
Alpine, for which there is none.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    installations(context)
        .iter()
        .filter_map(|found| fault(context, found))
        .collect()
}

fn fault(context: &Context, found: &Jax) -> Option<Fault> {
    let jax = found.jax.as_ref()?;
    let is_absent = if found.is_followed() {
        found.failed_import()? == "jaxlib"
    } else {
        found.jaxlib.is_none()
    };
    let fault = Fault::new(
        "jax",
        format!("{} is installed, and jaxlib is not", jax.title()),
    )
    .brought_by(&jax.folder)
    .breaking_package("jax")
    .effect("`import jax` fails");
    if image_libc(context).is_some_and(|libc| libc.flavour == Flavour::Musl) {
        return is_absent
            .then(|| fault.advice("there is no jaxlib for musl: use a glibc base image"));
    }
    let same = jax
        .version
        .as_ref()
        .map(|version| Remedy::require(format!("jaxlib<={version}")));
    is_absent.then(|| fault.cured_by(context, Some(found.python_index), same))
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

use crate::analysis::context::Context;
use crate::analysis::python::jax::{Jax, installations};
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "jax-version-mismatch",
    severity: Severity::Error,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "jax and jaxlib do not fit each other",
    docs: "\
JAX's own rule is that jaxlib is at least jax's `_minimum_jaxlib_version` and no newer than jax, by the leading
numbers in their `version.py` files. Development and post releases therefore count as the release.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let fault = |found: &Jax| {
        let (jax, jaxlib) = (found.jax.as_ref()?, found.jaxlib.as_ref()?);
        let (own, present) = (jax.version.as_ref()?, jaxlib.version.as_ref()?);
        let problem = match found.minimum_jaxlib() {
            Some(minimum) if *present < minimum => {
                format!("needs jaxlib {minimum} or later, not {present}")
            }
            _ if present > own => format!("is older than jaxlib {present}"),
            _ => return None,
        };
        let fault = Fault::new("jax", format!("jax {own} {problem}"))
            .brought_by(&jaxlib.folder)
            .effect("`import jax` fails");
        Some(fault.advice("pin jax and jaxlib to the same version"))
    };
    // A missing module is the same cause, and the more exact finding.
    installations(context)
        .iter()
        .filter(|found| found.missing_modules().is_empty())
        .filter_map(fault)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn both_bounds_by_leading_numbers() {
        let case = |version| {
            Case::new()
                .python()
                .package(jax("0.4.30", "0.4.27", ""))
                .package(jaxlib(version))
        };
        case("0.4.26").hits(&RULE, Error, "needs jaxlib 0.4.27");
        case("0.4.31").hits(&RULE, Error, "older than jaxlib 0.4.31");
        case("0.4.27.dev20240101").spares(&RULE);
        case("0.4.30.post3").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

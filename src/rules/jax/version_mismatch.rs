use crate::analysis::context::Context;
use crate::analysis::python::jax::{Jax, installations};
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::fault::{Casualty, Fault};
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "jax-version-mismatch",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "jax and jaxlib do not fit each other",
    docs: "\
JAX's own rule is that jaxlib is at least jax's `_minimum_jaxlib_version` and no newer than jax, by the leading
numbers in their `version.py` files. Development and post releases therefore count as the release.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    installations(context)
        .iter()
        .filter_map(|found| fault(context, found))
        .collect()
}

fn fault(context: &Context, found: &Jax) -> Option<Fault> {
    let problem = found.version_problem()?;
    let jax = found.jax.as_ref()?;
    let jaxlib = found.jaxlib.as_ref()?;
    let fault = Fault::new("jax", format!("{} {problem}", jax.title()))
        .brought_by(&jaxlib.folder)
        .effect("`import jax` fails")
        .unless_explained(Casualty::Package("jax".into()))
        .cured_by(
            context,
            Some(found.python_index),
            found.matching_jax().map(Remedy::require),
        );
    Some(fault)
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

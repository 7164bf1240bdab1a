use crate::analysis::context::Context;
use crate::analysis::python::jax::{Jax, installations};
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "jax-missing-module",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "jax imports a jaxlib module that is not there",
    docs: "\
An old jax beside a new jaxlib fails with `cannot import name 'pocketfft' from 'jaxlib'`, although `pip check`
passes. It happens when pip walks back through jax releases, for instance for `jax[tpu]` on an ARM machine.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    installations(context)
        .iter()
        .filter_map(|found| fault(context, found))
        .collect()
}

fn fault(context: &Context, found: &Jax) -> Option<Fault> {
    let (jax, jaxlib) = (found.jax.as_ref()?, found.jaxlib.as_ref()?);
    let module = found.failed_import()?;
    let name = module.strip_prefix("jaxlib.")?;
    let fault = Fault::new(
        "jax",
        format!(
            "{} imports {name}, which {} does not have",
            jax.title(),
            jaxlib.title()
        ),
    )
    .brought_by(&jax.folder)
    .breaking_package("jax")
    .effect(format!(
        "`import jax` fails with \"cannot import name '{name}' from 'jaxlib'\""
    ))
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
    fn only_unconditional_imports_count() {
        let case = |imports| {
            Case::new()
                .python()
                .package(jax("0.2.14", "0.1.65", imports))
                .package(jaxlib("0.4.30"))
        };
        case("from jaxlib import xla_client, pocketfft as fft\n").hits(
            &RULE,
            Error,
            "imports pocketfft,",
        );
        case(
            "import jaxlib.xla_client as xc\nfrom jaxlib import version  # a, b\ntry:\n  from jaxlib import cusolver\n",
        )
        .spares(&RULE);
        assert_snapshot(&RULE);
    }
}

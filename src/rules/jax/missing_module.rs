use crate::analysis::context::Context;
use crate::analysis::python::jax::{Jax, installations};
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "jax-missing-module",
    severity: Severity::Error,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "jax imports a jaxlib module that is not there",
    docs: "\
An old jax beside a new jaxlib fails with `cannot import name 'pocketfft' from 'jaxlib'`, although `pip check`
passes. It happens when pip walks back through jax releases, for instance for `jax[tpu]` on an ARM machine.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    installations(context).iter().filter_map(fault).collect()
}

fn fault(found: &Jax) -> Option<Fault> {
    let jax = found.jax.as_ref()?;
    let jaxlib = found.jaxlib.as_ref()?;
    let missing = found.missing_modules();
    let first = missing.first()?;
    let message = format!(
        "{} imports {}, which {} does not have",
        jax.title(),
        list(&missing, 4),
        jaxlib.title()
    );
    let fault = Fault::new("jax", message)
        .brought_by(&jax.folder)
        .effect(format!(
            "`import jax` fails with \"cannot import name '{first}' from 'jaxlib'\""
        ))
        .advice(found.advice_on_versions());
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

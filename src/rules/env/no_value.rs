use crate::analysis::context::Context;
use crate::formats::shell::name::is_valid_name;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-no-value",
    severity: Severity::Warning,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Names),
    summary: "A variable is listed without `=` or a value",
    docs: "\
Docker leaves such a variable unset. Apptainer and Singularity set it to the empty string, and unset the host's
variable of that name.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let env = &context.image.env;
    let mut faults = Vec::new();
    for name in env.names() {
        if is_valid_name(name) && env.get(name).is_none() {
            let fault = Fault::in_variable(name, format!("the entry `{name}` has no `=`"))
                .effect("it is set and empty, where Docker leaves it unset")
                .drop_variable();
            faults.push(fault);
        }
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn an_empty_value_is_a_value() {
        Case::new().env(&["FOO"]).hits(&RULE, Warning, "FOO");
        Case::new().env(&["FOO="]).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

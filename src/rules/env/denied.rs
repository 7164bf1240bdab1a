use crate::analysis::context::Context;
use crate::analysis::startup::variable::Variable;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-denied",
    severity: Severity::Error,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Names),
    summary: "The site's policy forbids a variable",
    docs: "\
The variable matches `denied_env` in the site's profile. `fix` drops it from Env, `%environment` and `%appenv`.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let site = context.site;
    let mut faults = Vec::new();
    for variable in Variable::all(context) {
        let name = &variable.name;
        if site.policy.denied_env.matches(name) {
            let message = format!("the policy of {} forbids `{name}`", site.title());
            faults.push(
                Fault::about(variable, message)
                    .of_policy()
                    .drop_everywhere(variable),
            );
        }
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn follows_the_policy() {
        let case = |entry| {
            Case::new()
                .site("policy.denied_env = ['LD_P*']")
                .env(&[entry])
        };
        case("LD_PRELOAD=x").hits(&RULE, Error, "LD_PRELOAD");
        case("LD_LIBRARY_PATH=/x").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

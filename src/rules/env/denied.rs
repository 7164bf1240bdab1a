use crate::analysis::context::Context;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "env-denied",
    severity: Severity::Error,
    reads: Reads::Config,
    phase: Phase::Names,
    summary: "The site's policy forbids a variable",
    docs: "\
The variable matches `denied_env` in the site's profile. `fix` drops it.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let site = context.site;
    let mut faults = Vec::new();
    for name in context.image.env.names() {
        if site.policy.denied_env.matches(name) {
            let message = format!("the policy of {} forbids `{name}`", site.title());
            faults.push(Fault::in_variable(name, message).drop_variable());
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

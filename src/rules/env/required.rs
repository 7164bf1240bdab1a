use crate::analysis::context::Context;
use crate::analysis::startup::environment::Environment;
use crate::image::env::EnvEntry;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-required",
    severity: Severity::Error,
    reads: Reads::Config,
    repairs: Repairs::OnRequest(Phase::Names),
    summary: "The site's policy requires a variable",
    docs: "\
The image lacks an entry of `required_env` in the site's profile. An entry is `NAME`, or `NAME=value` where the
value is prescribed; only then can `fix` add it, on request.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let site = context.site;
    let mut faults = Vec::new();
    for required in &site.policy.required_env {
        let entry = EnvEntry::parse(required);
        if is_met(context, &entry) {
            continue;
        }
        let EnvEntry { name, value } = entry;
        let message = format!("the policy of {} requires `{required}`", site.title());
        let fault = Fault::new(&name, message).of_policy();
        faults.push(match value {
            Some(value) => {
                fault.opt_in_fix(format!("set `{required}`"), [Edit::Override(name, value)])
            }
            None => fault.advice(format!("pass --set-env {name}=VALUE to `sifready fix`")),
        });
    }
    faults
}

/// Whether the container certainly has the variable. A prescribed value must hold in every app too.
fn is_met(context: &Context, required: &EnvEntry) -> bool {
    let container = Environment::of(context);
    let name = &required.name;
    match &required.value {
        Some(value) => container
            .with_apps()
            .all(|scope| scope.certain_value(name) == Some(value)),
        None => container.certainly_has(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn wants_the_name_and_any_stated_value() {
        let case = |env: &[&str]| {
            Case::new()
                .site("policy.required_env = ['A', 'B=1']")
                .env(env)
        };
        case(&["B=1"]).hits(&RULE, Error, "--set-env A=");
        case(&["A=", "B=2"]).hits(&RULE, Error, "B=1");
        case(&["A=x", "B=1"]).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

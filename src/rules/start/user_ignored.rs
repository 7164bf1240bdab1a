use crate::analysis::context::Context;
use crate::cluster::runtime::Affects;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "start-user-ignored",
    severity: Severity::Note,
    reads: Reads::Config,
    repairs: Repairs::None,
    summary: "USER is ignored",
    docs: "\
A container always runs as the caller. If the image has an account with the caller's id, `whoami` gives that
account's name.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let user = context.image.config.text("User");
    let without_group = user.split(':').next().unwrap_or_default();
    if matches!(without_group, "" | "root" | "0") {
        return Vec::new();
    }
    let message = format!("USER {user} is ignored: the container runs as you");
    vec![Fault::new("User", message).affects(Affects::ALL)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn root_is_not_worth_a_note() {
        Case::new()
            .config("User", json!("app"))
            .hits(&RULE, Note, "USER app");
        Case::new().config("User", json!("0:0")).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

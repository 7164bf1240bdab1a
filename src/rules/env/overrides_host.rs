use std::sync::LazyLock;

use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::startup::variable::Variable;
use crate::common::table::{Names, table};
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-overrides-host",
    severity: Severity::Note,
    reads: Reads::Config,
    repairs: Repairs::None,
    summary: "The image sets a variable that users expect to set themselves",
    docs: "\
The image's value wins over the host's, so `export OMP_NUM_THREADS=8` in a job script has no effect. `--env`
wins over both. A variable that the image sets to the empty string ends up unset if the host has it too.",
    check,
};

#[derive(Deserialize)]
struct Table {
    group: Vec<Names>,
}

static TABLE: LazyLock<Table> = table!("host_variables.toml");

fn check(context: &Context) -> Vec<Fault> {
    let mut names = Vec::new();
    for variable in Variable::droppable(context) {
        let name = variable.name.as_str();
        let unsets_the_hosts = variable.value.as_deref() == Some("") && name != "PATH";
        if is_host_variable(name) || unsets_the_hosts {
            names.push(name);
        }
    }
    let Some(first) = names.first() else {
        return Vec::new();
    };
    let message = format!(
        "the host's values of {} will not reach the container; use --env",
        list(&names, 4)
    );
    vec![Fault::in_variable(first, message)]
}

fn is_host_variable(name: &str) -> bool {
    let mut names = TABLE.group.iter().flat_map(|group| &group.names);
    names.any(|listed| listed == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn names_what_a_job_script_would_set() {
        Case::new()
            .env(&["OMP_NUM_THREADS=1", "X="])
            .hits(&RULE, Note, "OMP_NUM_THREADS and X");
        Case::new().env(&["LANG=C.UTF-8"]).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

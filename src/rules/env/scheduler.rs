use std::sync::LazyLock;

use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::startup::references::References;
use crate::analysis::startup::variable::Variable;
use crate::common::table::table;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-scheduler",
    severity: Severity::Warning,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Names),
    summary: "A variable would override the scheduler's",
    docs: "\
When image and host both set a variable, the image wins. `CUDA_VISIBLE_DEVICES=0` in an image therefore replaces
the GPUs that Slurm assigned, and every task lands on the same one. `NVIDIA_VISIBLE_DEVICES` is Docker's own and
is left alone.

`fix` drops the variable. It waits for a request where start-up reads it, or where its value hides every GPU.",
    check,
};

#[derive(Deserialize)]
struct Table {
    group: Vec<Group>,
}

/// Variables that a job is given, by their whole names or by how their names begin.
#[derive(Deserialize)]
struct Group {
    #[serde(default)]
    names: Vec<String>,
    #[serde(default)]
    prefixes: Vec<String>,
}

impl Group {
    fn contains(&self, name: &str) -> bool {
        self.names.iter().any(|listed| listed == name)
            || self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }
}

static TABLE: LazyLock<Table> = table!("scheduler_variables.toml");

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for variable in Variable::droppable(context) {
        if is_scheduler_variable(&variable.name) {
            faults.push(fault(context, variable));
        }
    }
    faults
}

fn is_scheduler_variable(name: &str) -> bool {
    TABLE.group.iter().any(|group| group.contains(name))
}

fn fault(context: &Context, variable: &Variable) -> Fault {
    let name = &variable.name;
    // A value that hides every GPU is taken to be deliberate.
    let hides_every_gpu = matches!(variable.value.as_deref(), Some("" | "-1"));
    let is_meant = hides_every_gpu || References::of(context).contains(name);
    let setting = match &variable.value {
        Some(value) => format!("{name}={value}"),
        None => name.clone(),
    };
    Fault::about(
        variable,
        format!("`{setting}` overrides what the scheduler sets"),
    )
    .effect("the job ignores the GPUs or ranks that it was given")
    .drop_everywhere(variable)
    .opt_in_if(is_meant)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_what_a_job_is_given() {
        Case::new()
            .env(&["ROCR_VISIBLE_DEVICES=0"])
            .hits(&RULE, Warning, "ROCR_VISIBLE_DEVICES");
        Case::new()
            .files(Tar::new().file(
                ".singularity.d/env/90-environment.sh",
                "export SLURM_PROCID=0",
            ))
            .sandbox()
            .hits(&RULE, Warning, "90-environment");
        Case::new()
            .env(&["NVIDIA_VISIBLE_DEVICES=all", "SLURM_VERSION=23"])
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_value_that_is_meant_stays_by_default() {
        let is_dropped = |case: Case| {
            case.hits(&RULE, Warning, "CUDA_VISIBLE_DEVICES")
                .fix
                .unwrap()
                .safe
        };
        let first_gpu = || Case::new().env(&["CUDA_VISIBLE_DEVICES=0"]);
        assert!(is_dropped(first_gpu()));
        assert!(!is_dropped(Case::new().env(&["CUDA_VISIBLE_DEVICES=-1"])));
        assert!(!is_dropped(first_gpu().config(
            "Cmd",
            json!(["sh", "-c", "train --gpu=$CUDA_VISIBLE_DEVICES"])
        )));
        assert_snapshot(&RULE);
    }
}

use std::sync::LazyLock;

use serde::Deserialize;

use crate::analysis::context::Context;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::lookup::find_program;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "home-leak",
    severity: Severity::Note,
    reads: Reads::Files,
    phase: Phase::Startup,
    summary: "A tool takes packages from the host's home folder",
    docs: "\
The caller's home is mounted, so R loads what is in `~/R` before the image's packages, although it was compiled for
the host. Jupyter has such a folder too. On request, `fix` sets the variable that keeps each out. Neither
workflow engine mounts the caller's home.",
    check,
};

#[derive(Deserialize)]
struct Table {
    tool: Vec<Tool>,
}

/// A row of `src/data/home_folders.toml`.
#[derive(Deserialize)]
struct Tool {
    programs: Vec<String>,
    what: String,
    variable: String,
    value: String,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/home_folders.toml"))
        .expect("the built-in table is valid")
});

fn check(context: &Context) -> Vec<Fault> {
    if context.workload.workflow.is_some() {
        return Vec::new();
    }
    let mut faults = Vec::new();
    for Tool {
        programs,
        what,
        variable,
        value,
    } in &TABLE.tool
    {
        let is_set = Environment::of(context)
            .get(variable)
            .is_some_and(|value| !value.is_empty());
        if is_set
            || programs
                .iter()
                .all(|name| find_program(context, name).is_none())
        {
            continue;
        }
        let edit = Edit::SetVariable(variable.clone(), value.clone());
        let fault = Fault::new(variable, format!("{what} come before the image's"))
            .opt_in_fix(format!("set {variable}={value}"), [edit]);
        faults.push(fault);
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_a_tool_that_is_there_and_not_told_otherwise() {
        let r = || Case::new().files(Tar::new().program("usr/bin/Rscript", "#!/bin/sh\n"));
        r().hits(&RULE, Note, "set R_LIBS_USER=NULL");
        r().env(&["R_LIBS_USER=/opt/r"]).spares(&RULE);
        r().workflow("snakemake").spares(&RULE);
        Case::new().spares(&RULE);
        assert_snapshot(&RULE);
    }
}

use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

use super::cache::writable_depot;
use crate::analysis::context::Context;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::home::home_under_docker;
use crate::analysis::startup::lookup::find_program;
use crate::analysis::startup::trace::Startup;
use crate::common::table::table;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "home-leak",
    severity: Severity::Note,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "A tool takes packages from the host's home folder",
    docs: "\
The caller's home is mounted, so R loads what is in `~/R` before the image's packages, although it was compiled for
the host. Jupyter has such a folder too. `fix` sets the variable that keeps each out. To use your own for one job, set
it again: `--env R_LIBS_USER=$HOME/R/library`.

Julia reads only the depot in the caller's home, so packages in the image's `/root/.julia` are not found. That is a
warning, and `fix` names that depot, behind one in the caller's home that is only for containers. Where the command
starts Poetry or Pipenv, their environments and settings in the image's home are named likewise.",
    check,
};

#[derive(Deserialize)]
struct Table {
    tool: Vec<Tool>,
    store: Vec<Store>,
}

/// What a program keeps in the home of whoever built the image.
#[derive(Deserialize)]
struct Store {
    program: String,
    folder: String,
    variable: String,
    effect: String,
}

/// A row of `src/data/home_folders.toml`.
#[derive(Deserialize)]
struct Tool {
    programs: Vec<String>,
    what: String,
    variable: String,
    value: String,
}

static TABLE: LazyLock<Table> = table!("home_folders.toml");

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::from_iter(julia_depot_in_the_images_home(context));
    faults.extend(
        TABLE
            .store
            .iter()
            .filter_map(|store| store_in_the_images_home(context, store)),
    );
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
        let edit = Edit::Override(variable.clone(), value.clone());
        let fault = Fault::new(variable, format!("{what} come before the image's"))
            .fix(format!("set {variable}={value}"), [edit]);
        faults.push(fault);
    }
    faults
}

/// Reports a store that the job's own tool filled as the image was built, and will now look for in the caller's home.
fn store_in_the_images_home(context: &Context, store: &Store) -> Option<Fault> {
    let Store {
        program, variable, ..
    } = store;
    let folder = Path::new(&home_under_docker(context.image)).join(&store.folder);
    let mut starts = Startup::of(context).invocations.iter();
    let start = starts.rfind(|start| start.program.ends_with(program))?;
    if start.variable(variable).likely().is_some()
        || context.rootfs.names_in(&folder).next().is_none()
    {
        return None;
    }
    let value = folder.display().to_string();
    let fault = Fault::in_file(
        &folder,
        format!(
            "{program} reads the host's ~/{} in place of {value}",
            store.folder
        ),
    )
    .severity_if(Severity::Warning, start.is_job)
    .effect(&store.effect)
    .fix(
        format!("set {variable}={value}"),
        [Edit::Override(variable.clone(), value)],
    );
    Some(fault)
}

fn julia_depot_in_the_images_home(context: &Context) -> Option<Fault> {
    const VARIABLE: &str = "JULIA_DEPOT_PATH";
    let environment = Environment::of(context);
    let home = home_under_docker(context.image);
    let depot = format!("{}/.julia", home.trim_end_matches('/'));
    if environment.get(VARIABLE).is_some()
        || !context.rootfs.is_directory(format!("{depot}/packages"))
    {
        return None;
    }
    // Julia writes to the first, and puts its own in place of the empty last one.
    let value = format!("{}:{depot}:", writable_depot(context));
    let fault = Fault::in_file(
        &depot,
        format!("Julia reads the host's ~/.julia in place of {depot}"),
    )
    .severity(Severity::Warning)
    .effect("the image's packages are not found")
    .fix(
        format!("set {VARIABLE}={value}"),
        [Edit::Override(VARIABLE.into(), value)],
    );
    Some(fault)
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
        assert_eq!(r().safely_fixed(&RULE).env.get("R_LIBS_USER"), Some("NULL"));
        Case::new().spares(&RULE);
        let julia = || Case::new().files(Tar::new().file("root/.julia/packages/A/a.jl", ""));
        julia().hits(&RULE, Warning, "=~/.cache/container-julia:/root/.julia:");
        julia().env(&["JULIA_DEPOT_PATH=/opt/julia"]).spares(&RULE);
        let poetry = || {
            Case::new().files(
                Tar::new()
                    .program("usr/bin/poetry", "")
                    .file("root/.cache/pypoetry/virtualenvs/a/pyvenv.cfg", ""),
            )
        };
        poetry().command("poetry run a").hits(
            &RULE,
            Warning,
            "set POETRY_VIRTUALENVS_PATH=/root/.cache/pypoetry/virtualenvs",
        );
        poetry().spares(&RULE);
        assert_snapshot(&RULE);
    }
}

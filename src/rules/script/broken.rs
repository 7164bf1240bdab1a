use super::broken::parse::{ParseError, SyntaxProblem};
use crate::analysis::context::Context;
use crate::analysis::startup::env_scripts::{EnvScript, own_scripts};
use crate::cluster::runtime::Affects;
use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::parse::{self};
use crate::formats::shell::statement::statements;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "script-broken",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Files),
    summary: "A script that sets variables has a syntax error or an invalid name",
    docs: "\
The runtime's shell reads a script whole before it runs any of it, so one open quote or bad name in
`%environment` loses every variable that the script sets. `fix` drops the export of a bad name, as it does in
Env; `--rename-env` keeps its value. An open quote is for the author to mend. `export NAME:value`, with no `=`,
costs only itself and is a warning.",
    check,
};

const LOSES_ALL: &str = "every start prints an error, and all of the script's variables are lost";

fn check(context: &Context) -> Vec<Fault> {
    own_scripts(context.image)
        .iter()
        .flat_map(faults_in)
        .collect()
}

fn faults_in(script: &EnvScript) -> Vec<Fault> {
    let statements = match statements(&script.text) {
        Ok(statements) => statements,
        Err(ParseError {
            problem: SyntaxProblem::TooDeep,
            ..
        }) => return Vec::new(),
        Err(ParseError { line, problem }) => {
            let fault = on_line(script, line, &problem.to_string());
            return vec![
                fault
                    .effect(LOSES_ALL)
                    .advice("mend the line and build again"),
            ];
        }
    };
    let mut faults = Vec::new();
    for statement in statements {
        // A build replaces its arguments before any shell sees the line.
        if script.text[statement.span()].contains("{{") {
            continue;
        }
        for assignment in statement.assignments() {
            if !is_valid_name(assignment.variable()) {
                faults.push(bad_name(script, statement.line, &assignment.name).effect(LOSES_ALL));
            }
        }
        for (name, _) in statement.bare_names() {
            if !is_valid_name(&name) {
                let fault = bad_name(script, statement.line, &name).severity(Severity::Warning);
                faults.push(
                    fault.effect("every start prints \"invalid name\", and nothing is set by it"),
                );
            }
        }
    }
    faults
}

fn bad_name(script: &EnvScript, line: usize, name: &str) -> Fault {
    let fault = on_line(
        script,
        line,
        &format!("exports `{name}`, which is not a variable name"),
    );
    // It is the rest of a value with a space in it, so dropping it would hide the mistake.
    if name.starts_with(['-', '/']) || name.is_empty() {
        return fault.advice("put the value in quotes, with no space beside the `=`");
    }
    let edit = Edit::DropExport {
        script: script.name.clone(),
        name: name.into(),
    };
    fault.fix(format!("drop `{name}`"), [edit])
}

fn on_line(script: &EnvScript, line: usize, problem: &str) -> Fault {
    let message = format!("line {line} of {} {problem}", script.name);
    Fault::in_script(&script.name, message).affects(Affects::ALL)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn names_the_line() {
        let case = |text| {
            Case::new()
                .files(Tar::new().file(".singularity.d/env/90-environment.sh", text))
                .sandbox()
        };
        case("A=1\nexport B=\"x\n").hits(&RULE, Error, "line 2");
        case("export a.b=1").hits(&RULE, Error, "`a.b`");
        case("case $A in\n x) export B+=\"it's\";;\nesac\n").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

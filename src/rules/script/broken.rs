use crate::analysis::context::Context;
use crate::analysis::startup::environment::{EnvScript, own_scripts};
use crate::formats::shell::name::is_valid_name;
use crate::formats::shell::parse::{self, Unclosed};
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "script-broken",
    severity: Severity::Error,
    reads: Reads::Files,
    phase: Phase::Files,
    summary: "An Env script cannot be parsed, or exports an invalid name",
    docs: "\
The runtime's shell reads a script whole before it runs any of it, so one open quote or bad name in
`%environment` loses every variable that the script sets. It is the author's own text, so sifready names the
line and leaves it. The script that carries a Docker image's Env is repaired by the `env-*` rules.",
    check,
};

/// Why a script fails, and on which line.
struct Problem {
    line: usize,
    description: String,
}

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for EnvScript { path, text } in own_scripts(context.image) {
        let Some(Problem { line, description }) = first_problem(&text) else {
            continue;
        };
        let message = format!("line {line} of {} {description}", path.display());
        let fault = Fault::in_file(path, message)
            .affects(Affects::ALL)
            .effect("every start prints an error, and nothing that the script sets is set")
            .advice("mend the line and build again");
        faults.push(fault);
    }
    faults
}

fn first_problem(script: &str) -> Option<Problem> {
    let statements = match parse::statements(script) {
        Ok(statements) => statements,
        Err(Unclosed(line)) => {
            let description = "opens a quote or bracket that is never closed".to_owned();
            return Some(Problem { line, description });
        }
    };
    for statement in statements {
        for assignment in statement.assignments() {
            let name = assignment.name;
            if !is_assignable(&name) {
                return Some(Problem {
                    line: statement.line,
                    description: format!("exports `{name}`, which is not a variable name"),
                });
            }
        }
    }
    None
}

/// `A+=x` and `A[0]=x` assign to `A`.
fn is_assignable(target: &str) -> bool {
    let name = target.split(['+', '[']).next().unwrap_or(target);
    is_valid_name(name)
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

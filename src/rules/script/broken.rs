use std::path::PathBuf;

use crate::analysis::context::Context;
use crate::analysis::startup::environment::own_scripts;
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

fn check(context: &Context) -> Vec<Fault> {
    let fault = |(path, text): (PathBuf, String)| {
        let (line, problem) = match parse::statements(&text) {
            Err(Unclosed(line)) => (
                line,
                "opens a quote or bracket that is never closed".to_owned(),
            ),
            Ok(statements) => statements.iter().find_map(|statement| {
                let name = statement
                    .assignments()
                    .into_iter()
                    .map(|found| found.name)
                    .find(|name| !is_valid_name(name.split(['+', '[']).next().unwrap_or(name)))?;
                Some((
                    statement.line,
                    format!("exports `{name}`, which is not a variable name"),
                ))
            })?,
        };
        let fault = Fault::in_file(
            &path,
            format!("line {line} of {} {problem}", path.display()),
        )
        .affects(Affects::ALL);
        Some(
            fault
                .effect("every start prints an error, and nothing that the script sets is set")
                .advice("mend the line and build again"),
        )
    };
    own_scripts(context.image)
        .into_iter()
        .filter_map(fault)
        .collect()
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

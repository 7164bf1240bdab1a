use crate::analysis::context::Context;
use crate::analysis::ownership::installing::SystemNeed;
use crate::analysis::python::interpreters::Python;
use crate::analysis::tried::{Attempt, Subject, Tried, missing_libraries};
use crate::common::text::shorten;
use crate::model::finding::Severity;
use crate::rules::fault::{Casualty, Fault};
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "start-fails-when-tried",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A program or Python does not start when --run tries it",
    docs: "\
`--run` asks the image's own loader about each program that the job certainly starts, and starts each Python that has
packages. This reports a failure whose cause no other rule has found. One that needs a GPU or the site is no failure.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let attempts = context
        .provided::<Tried>()
        .into_iter()
        .flat_map(|tried| &tried.attempts);
    attempts
        .filter(|(_, attempt)| attempt.is_failure(context))
        .filter_map(|(subject, attempt)| fault(context, subject, attempt))
        .collect()
}

/// The fault that a failed attempt shows. `None` for an import, which the rules for Python report.
fn fault(context: &Context, subject: &Subject, attempt: &Attempt) -> Option<Fault> {
    let Attempt::Ended { printed, .. } = attempt else {
        return None;
    };
    let (program, problem, is_needed) = match subject {
        Subject::Program(path) => (path, "does not load", true),
        Subject::Python(index) => {
            let python = &Python::all(context)[*index];
            (
                &python.interpreter.as_ref()?.path,
                "does not start",
                python.is_used,
            )
        }
        Subject::Package(_) | Subject::Command(_) => return None,
    };
    let last_line = printed
        .lines()
        .rfind(|line| line.contains("rror") || line.contains("not found"))
        .unwrap_or(printed);
    let fault = Fault::in_file(
        program,
        format!(
            "{} {problem}: {}",
            program.display(),
            shorten(last_line.trim(), 200)
        ),
    )
    .severity_if(Severity::Warning, !is_needed)
    .unless_explained(Casualty::Program(program.display().to_string()));
    let missing: Vec<SystemNeed> = missing_libraries(printed)
        .map(|name| SystemNeed::Library(name.into()))
        .collect();
    Some(if missing.is_empty() {
        fault
    } else {
        fault.cured_by_installing(context, missing)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn messages(case: Case, subject: Subject, printed: &str) -> Vec<String> {
        let attempt = Attempt::Ended {
            status: 127,
            printed: printed.into(),
        };
        let tried = Tried {
            attempts: vec![(subject, attempt)],
            ..Tried::default()
        };
        let found = case.findings_after(&RULE, tried);
        found.into_iter().map(|finding| finding.message).collect()
    }

    #[test]
    fn a_library_of_the_driver_is_no_failure() {
        let loading = |printed| messages(Case::new(), Subject::Program("/bin/sh".into()), printed);
        assert_eq!(
            loading("libGL.so.1 => not found"),
            ["/bin/sh does not load: libGL.so.1 => not found"]
        );
        assert_eq!(loading("libcuda.so.1 => not found"), [""; 0]);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_python_that_does_not_start_is_named_with_its_last_error() {
        let printed = "Fatal Python error: init_fs_encoding\nModuleNotFoundError: No module named 'encodings'\n\nCurrent thread\n";
        let found = messages(Case::new().python(), Subject::Python(0), printed);
        assert!(
            found[0].ends_with("does not start: ModuleNotFoundError: No module named 'encodings'"),
            "{found:?}"
        );
    }
}

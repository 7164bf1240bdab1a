//! Shows that the comparison of `.ci/accuracy` can fail. It needs no environment, so `cargo test` runs it.

mod cause;
mod judge;
mod selection;
mod table;

use judge::{Finding, Outcome, Truth};
use table::{HEADER, Row, Targets};

const NO_SIX: &str = "Traceback (most recent call last):\n  import six\nModuleNotFoundError: No module named 'six'\n";

fn finding(severity: &str, message: &str, effect: &str) -> Finding {
    Finding {
        severity: severity.into(),
        subject: "app".into(),
        message: message.into(),
        effect: Some(effect.into()),
        details: Vec::new(),
    }
}

fn lacks(module: &str) -> Finding {
    let effect = format!("`import app` fails with \"No module named '{module}'\"");
    finding("error", "app 1 imports a module", &effect)
}

fn truth(works: bool, stderr: &str) -> Truth {
    Truth {
        works,
        stderr: stderr.into(),
    }
}

fn on_failure(stderr: &str, finding: Finding) -> Outcome {
    judge::environment(&[finding], &truth(false, stderr), |_| false)
}

#[test]
fn a_crash_that_says_nothing_has_no_named_cause() {
    for stderr in ["", "\n", "Segmentation fault\n", "KeyError: app\n"] {
        assert_eq!(on_failure(stderr, lacks("six")), Outcome::OtherFinding);
    }
}

#[test]
fn a_finding_must_name_the_same_thing() {
    assert_eq!(on_failure(NO_SIX, lacks("six")), Outcome::CauseNamed);
    for other in ["six.moves", "app.six", "sixty"] {
        assert_eq!(on_failure(NO_SIX, lacks(other)), Outcome::OtherFinding);
    }
}

#[test]
fn the_word_numpy_does_not_name_its_abi() {
    let stderr = "ValueError: numpy.dtype size changed, may indicate binary incompatibility\n";
    let warning = |message| finding("warning", message, "");
    assert_eq!(
        on_failure(stderr, warning("app 1 needs numpy<2")),
        Outcome::OtherFinding
    );
    assert_eq!(
        on_failure(stderr, warning("app 1 is built for NumPy 1")),
        Outcome::CauseNamed
    );
}

#[test]
fn only_the_fatal_chain_of_exceptions_counts() {
    let last = "Traceback (most recent call last):\nRuntimeError: no device was found\n";
    let chained = format!(
        "{NO_SIX}\nDuring handling of the above exception, another exception occurred:\n\n{last}"
    );
    assert_eq!(on_failure(&chained, lacks("six")), Outcome::CauseNamed);
    assert_eq!(
        on_failure(&format!("{NO_SIX}{last}"), lacks("six")),
        Outcome::OtherFinding
    );
}

#[test]
fn every_import_that_an_error_lists_must_fail() {
    let mut error = lacks("six");
    error.details.push("also failing: `import tool`".into());
    let findings = [error];
    let outcome = |works, importable: &str| {
        judge::environment(&findings, &truth(works, NO_SIX), |module| {
            module == importable
        })
    };
    assert_eq!(outcome(false, "tool"), Outcome::FalseError);
    assert_eq!(outcome(true, "app"), Outcome::FalseError);
    assert_eq!(outcome(true, "other"), Outcome::DependencyFails);

    let vague = [finding("error", "something is wrong", "it fails")];
    assert_eq!(
        judge::environment(&vague, &truth(true, ""), |_| false),
        Outcome::FalseError
    );
}

#[test]
fn a_package_is_judged_by_its_own_import() {
    let outcome =
        |name, works, stderr| judge::package(&[lacks("six")], name, name, &truth(works, stderr));
    assert_eq!(outcome("app", true, ""), Outcome::FalseError);
    assert_eq!(outcome("app", false, NO_SIX), Outcome::CauseNamed);
    assert_eq!(outcome("app", false, ""), Outcome::OtherFinding);
    assert_eq!(outcome("tool", true, ""), Outcome::Ready);
    assert_eq!(outcome("tool", false, ""), Outcome::FalseReady);
}

#[test]
fn a_row_misses_its_targets() {
    use Outcome::*;
    let targets = Targets {
        ready: 95,
        named: 65,
    };
    let good = Row(&[Ready, CauseNamed, CauseNamed, FalseReady]);
    assert!(good.reaches(targets));
    assert_eq!(
        good.line("a"),
        "| a | 1 | 1 (100%) | 0 | 3 | 2 (67%) | 1 | 0 |"
    );
    assert_eq!(
        HEADER.matches('|').count(),
        2 * good.line("a").matches('|').count()
    );
    let one_false_error = [vec![Ready; 99], vec![FalseError]].concat();
    let bad: [&[Outcome]; 5] = [
        &[],
        &[NotInstallable, NotInstallable, Ready],
        &[Ready, Warned],
        &[CauseNamed, OtherFinding],
        &one_false_error,
    ];
    for outcomes in bad {
        assert!(!Row(outcomes).reaches(targets), "{outcomes:?}");
    }
}

#[test]
fn a_filter_that_chooses_nothing_is_found() {
    let titles = ["drifted/jax/2024-03-01".to_owned()];
    let filters = ["drifted/jax".to_owned(), "ja".to_owned()];
    assert!(selection::is_chosen(&titles[0], &filters));
    assert!(!selection::is_chosen(&titles[0], &filters[1..]));
    assert_eq!(selection::idle_filter(&titles, &filters), Some(&filters[1]));
}

//! Compares a report with what really happens.

use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::corpus::Trial;
use crate::support::environments::run_in;
use crate::support::images::sha256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    NotInstallable,
    /// It works, and so does the verdict.
    Ready,
    /// It works, and has a warning.
    Warned,
    /// It works, and each error is about another installed package, whose import does fail.
    DependencyFails,
    FalseError,
    CauseNamed,
    /// It fails and is not called ready, but the findings are about something else.
    OtherFinding,
    FalseReady,
}

/// What a command did under Apptainer.
#[derive(Serialize, Deserialize)]
struct Truth {
    works: bool,
    stderr: String,
}

/// Run once, and kept beside the sandbox.
fn truth(sandbox: &Path, command: &str) -> Truth {
    let kept = sandbox.with_file_name(format!("truth-{}.json", &sha256(command.as_bytes())[..12]));
    if let Ok(text) = std::fs::read(&kept) {
        return serde_json::from_slice(&text).unwrap();
    }
    let run = run_in(sandbox, command);
    let truth = Truth {
        works: run.status == Some(0),
        stderr: run.stderr,
    };
    std::fs::write(kept, serde_json::to_vec(&truth).unwrap()).unwrap();
    truth
}

/// The errors and warnings. No command is named, so the check has only the image to go by.
fn findings(sandbox: &Path) -> Vec<Value> {
    let release = concat!(env!("CARGO_MANIFEST_DIR"), "/target/release/sifready");
    let program = std::env::var_os("SIFREADY").unwrap_or(release.into());
    let output = Command::new(program)
        .args(["check", "--format", "json"])
        .arg(sandbox)
        .output()
        .unwrap();
    assert!(
        matches!(output.status.code(), Some(0 | 1)),
        "{}: {output:?}",
        sandbox.display()
    );
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut findings = document["reports"][0]["findings"]
        .as_array()
        .unwrap()
        .clone();
    findings.retain(|finding| finding["severity"] != "note");
    findings
}

/// The word that a right finding has, and the line of the real failure that it is taken from.
fn cause(stderr: &str) -> (String, String) {
    let by_symptom = [
        (
            r"_ARRAY_API|dtype size changed|multiarray failed to import|compiled using NumPy 1",
            "numpy",
        ),
        (r"Descriptors cannot (?:not )?be created", "protobuf"),
    ];
    for (symptom, word) in by_symptom {
        if let Some(found) = Regex::new(symptom).unwrap().find(stderr) {
            return (word.into(), found.as_str().into());
        }
    }
    let exception = Regex::new(r"^[\w.]+(?:Error|Exception)\b").unwrap();
    let lines: Vec<&str> = stderr
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    let last = lines
        .iter()
        .rfind(|line| exception.is_match(line))
        .or(lines.last())
        .unwrap_or(&"");
    let named = Regex::new(
        r#"(?x)
        (?:No\ module\ named|import\ name|no\ attribute|keyword\ argument|no\ package\ called)\ ['‘]([\w.]+)
        | `(?:\w+\.)+(\w+)`\ was\ removed | undefined\ symbol:\ (\w+) | \b(lib[\w+.-]+?)\.so | (libm(?:agic|pi))\b
        | cannot\ load\ library\ '([\w+.-]+?)-\d+'"#,
    )
    .unwrap();
    for line in std::iter::once(last).chain(lines.iter().rev()) {
        if let Some(found) = named.captures(line) {
            let word = found.iter().skip(1).flatten().next().unwrap().as_str();
            return (word.rsplit('.').next().unwrap().into(), (*line).into());
        }
    }
    let words = last.split_once(": ").map_or(*last, |(_, words)| words);
    (words.chars().take(30).collect(), (*last).into())
}

fn is_confirmed(sandbox: &Path, error: &Value) -> bool {
    let statement = Regex::new(r"`(import [\w.]+)`").unwrap();
    let effect = error["effect"].as_str().unwrap_or_default();
    statement
        .captures(effect)
        .is_some_and(|found| !truth(sandbox, &format!("python3 -c '{}'", &found[1])).works)
}

/// With the evidence, for an outcome that someone will look into.
pub fn judge(trial: &Trial) -> (Outcome, String) {
    let Ok(sandbox) = trial.recipe.sandbox() else {
        return (Outcome::NotInstallable, String::new());
    };
    let truth = truth(&sandbox, &trial.command);
    let findings = findings(&sandbox);
    let mut evidence = format!("    {}", sandbox.display());
    for finding in &findings {
        evidence += &format!("\n    {}: {}", finding["severity"], finding["message"]);
    }
    let errors: Vec<&Value> = findings
        .iter()
        .filter(|finding| finding["severity"] == "error")
        .collect();
    let outcome = match (truth.works, findings.is_empty()) {
        (true, true) => Outcome::Ready,
        (true, false) if errors.is_empty() => Outcome::Warned,
        (true, false) if errors.iter().all(|error| is_confirmed(&sandbox, error)) => {
            Outcome::DependencyFails
        }
        (true, false) => Outcome::FalseError,
        (false, is_ready) => {
            let (word, line) = cause(&truth.stderr);
            evidence += &format!("\n    really ({word}): {line:.200}");
            let word =
                Regex::new(&format!(r"(?i)(?:^|\W){}(?:\W|$)", regex::escape(&word))).unwrap();
            let names_it = |finding: &Value| {
                word.is_match(&format!("{} {}", finding["message"], finding["effect"]))
            };
            if is_ready {
                Outcome::FalseReady
            } else if findings.iter().any(names_it) {
                Outcome::CauseNamed
            } else {
                Outcome::OtherFinding
            }
        }
    };
    (outcome, evidence)
}

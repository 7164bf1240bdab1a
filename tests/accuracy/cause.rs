//! Reads the cause from a real failure, as a pattern that a right finding matches.

use std::sync::LazyLock;

use regex::Regex;

/// What a real failure prints, and what a finding must then say. `NAME` stands for the captured word.
const SYMPTOMS: [(&str, &str); 13] = [
    (
        r"_ARRAY_API not found|dtype size changed|multiarray failed to import|compiled using NumPy 1",
        "built for NumPy 1",
    ),
    (r"Descriptors cannot (?:not )?be created", "old protoc"),
    (
        r"No module named '([\w.]+)'",
        r"No module named 'NAME'|(?i:needs NAME)[ ,<>=~!].*not installed",
    ),
    (
        r"(?:import name|no attribute) '(\w+)'",
        r"(?:import name|no attribute) 'NAME'",
    ),
    (
        r"`(?:\w+\.)+(\w+)` was removed",
        r"(?:import name|no attribute) 'NAME'",
    ),
    (r"keyword argument '(\w+)'", "keyword argument 'NAME'"),
    (
        r"metadata was found for (\S+)",
        "metadata was found for NAME",
    ),
    (r"no package called .([\w.]+)", r"\bNAME\b"),
    (r"undefined symbol: (\w+)", r"\bNAME\b"),
    (r"\b(lib[\w+.-]+?)\.so[.\d]*: cannot open", r"\bNAME\.so"),
    (r"failed to find (lib\w+)", r"\bNAME\b"),
    (
        r"cannot load library '([\w+.-]+?)-\d+'",
        r"\b(?:lib)?NAME\b",
    ),
    (r"(?m)^SyntaxError: ", "SyntaxError"),
];

/// A shorter message, such as `0` or `failed`, could stand in any finding.
const SHORTEST_MESSAGE: usize = 12;
const QUOTED_LETTERS: usize = 30;

static COMPILED: LazyLock<[(Regex, &str); SYMPTOMS.len()]> =
    LazyLock::new(|| SYMPTOMS.map(|(symptom, words)| (Regex::new(symptom).unwrap(), words)));

static EXCEPTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^[\w.]+(?:Error|Exception): (.+)").unwrap());

/// Returns the patterns that name the cause. There are none for a crash that says nothing.
pub fn patterns(stderr: &str) -> Vec<Regex> {
    let text = fatal_part(stderr);
    let mut patterns = Vec::new();
    for (symptom, words) in COMPILED.iter() {
        for found in symptom.captures_iter(&text) {
            let name = found.get(1).map_or("", |name| name.as_str());
            patterns.push(words.replace("NAME", &regex::escape(name)));
        }
    }
    // A package that refuses to start is quoted. Python's own messages all begin alike, so they need their name.
    if patterns.is_empty()
        && let Some(last) = EXCEPTION.captures_iter(&text).last()
        && last[1].len() >= SHORTEST_MESSAGE
    {
        let start: String = last[1].chars().take(QUOTED_LETTERS).collect();
        patterns.push(regex::escape(&start));
    }
    patterns
        .iter()
        .map(|pattern| Regex::new(pattern).unwrap())
        .collect()
}

/// Returns the messages of the last chain of exceptions, without source lines, warnings and tracebacks that were only
/// printed. Output without a traceback is returned whole.
fn fatal_part(stderr: &str) -> String {
    let mut lines = Vec::new();
    let mut continues_chain = false;
    let mut is_in_traceback = false;
    for line in stderr.lines().filter(|line| !line.is_empty()) {
        if line.starts_with("Traceback (most recent call last)") {
            if !continues_chain {
                lines.clear();
            }
            is_in_traceback = true;
        } else if !(is_in_traceback && line.starts_with(' ')) {
            is_in_traceback = false;
            lines.push(line);
        }
        continues_chain = line.contains("above exception");
    }
    lines.join("\n")
}

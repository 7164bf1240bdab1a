//! SARIF 2.1.0, for dashboards that gather the results of scanners.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::model::finding::{Finding, RulePage};
use crate::model::report::Report;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

/// One run for all inputs. A finding is a result, and an input that could not be checked is a notification.
pub fn document(reports: &[Report], rules: &[RulePage]) -> Value {
    let rules: Vec<Value> = rules.iter().map(rule_descriptor).collect();
    let failures: Vec<Value> = reports.iter().filter_map(failure_notification).collect();
    let mut results = Vec::new();
    for report in reports {
        for finding in &report.findings {
            results.push(result(report, finding));
        }
    }
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {
                "driver": {
                    "name": "sifready",
                    "version": env!("CARGO_PKG_VERSION"),
                    "rules": rules,
                },
            },
            "invocations": [{
                "executionSuccessful": failures.is_empty(),
                "toolExecutionNotifications": failures,
            }],
            "results": results,
        }],
    })
}

fn rule_descriptor(rule: &RulePage) -> Value {
    json!({
        "id": rule.id,
        "shortDescription": {"text": rule.summary},
        "help": {"text": rule.docs, "markdown": rule.docs},
        "defaultConfiguration": {"level": rule.severity},
    })
}

fn failure_notification(report: &Report) -> Option<Value> {
    let error = report.error.as_ref()?;
    Some(json!({
        "level": "error",
        "message": {"text": error},
        "locations": [input_location(report)],
    }))
}

fn input_location(report: &Report) -> Value {
    // In a path, a colon would begin a scheme.
    const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~')
        .remove(b'/');
    const IN_AN_ADDRESS: &AsciiSet = &IN_A_PATH.remove(b':').remove(b'@');
    let escaped = if report.input.contains("://") {
        IN_AN_ADDRESS
    } else {
        IN_A_PATH
    };
    let uri = utf8_percent_encode(&report.input, escaped).to_string();
    json!({"physicalLocation": {"artifactLocation": {"uri": uri}}})
}

fn result(report: &Report, finding: &Finding) -> Value {
    let mut location = input_location(report);
    location["logicalLocations"] = json!([{"name": finding.subject}]);
    let mut result = json!({
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": {"text": message_text(finding)},
        "locations": [location],
    });
    if let Some(reason) = &finding.waiver {
        result["suppressions"] = json!([{"kind": "external", "justification": reason}]);
    }
    result
}

fn message_text(finding: &Finding) -> String {
    let mut lines = vec![finding.message.clone()];
    lines.extend_from_slice(&finding.details);
    for (label, text) in finding.facts().into_iter().chain(finding.what_to_do()) {
        lines.push(format!("{label}: {text}"));
    }
    // In a SARIF message, square brackets would make text from an image a link.
    lines.join("\n").replace("](", "] (")
}

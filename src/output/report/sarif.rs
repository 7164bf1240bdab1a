//! SARIF 2.1.0, for dashboards that gather the results of scanners.

use serde_json::{Value, json};

use super::wording::explanation;
use crate::common::text::percent_encode;
use crate::model::finding::{Finding, RulePage};
use crate::model::report::Report;

pub fn document(reports: &[Report], rules: &[RulePage]) -> Value {
    let rule = |rule: &RulePage| {
        json!({
            "id": rule.id,
            "shortDescription": {"text": rule.summary},
            "help": {"text": rule.docs, "markdown": rule.docs},
            "defaultConfiguration": {"level": rule.severity},
        })
    };
    let failure = |report: &Report| {
        Some(
            json!({"level": "error", "message": {"text": report.error.as_ref()?}, "locations": [location(report)]}),
        )
    };
    let failures: Vec<Value> = reports.iter().filter_map(failure).collect();
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "sifready", "version": env!("CARGO_PKG_VERSION"), "rules": rules.iter().map(rule).collect::<Vec<_>>()}},
            "invocations": [{"executionSuccessful": failures.is_empty(), "toolExecutionNotifications": failures}],
            "results": reports.iter().flat_map(|report| report.findings.iter().map(move |finding| result(report, finding))).collect::<Vec<_>>(),
        }],
    })
}

fn location(report: &Report) -> Value {
    let uri = if report.input.starts_with("docker://") {
        percent_encode(&report.input, "/:@")
    } else {
        percent_encode(&report.input, "/")
    };
    json!({"physicalLocation": {"artifactLocation": {"uri": uri}}})
}

fn result(report: &Report, finding: &Finding) -> Value {
    let lines = explanation(finding).into_iter().map(|(label, text)| {
        if label.is_empty() {
            text
        } else {
            format!("{label}: {text}")
        }
    });
    let text = [finding.message.clone()]
        .into_iter()
        .chain(lines)
        .collect::<Vec<_>>()
        .join("\n");
    let mut place = location(report);
    place["logicalLocations"] = json!([{"name": finding.subject}]);
    let mut result = json!({
        "ruleId": finding.rule,
        "level": finding.severity,
        // In a SARIF message, square brackets would make text from an image a link.
        "message": {"text": text.replace("](", "] (")},
        "locations": [place],
    });
    if let Some(reason) = &finding.waiver {
        result["suppressions"] = json!([{"kind": "external", "justification": reason}]);
    }
    result
}

//! Assembles a report, and masks the secrets in it.

use std::cmp::Reverse;

use serde_json::Value;

use crate::analysis::context::Context;
use crate::analysis::secrets::{Mask, mask};
use crate::common::error::{Error, Result, ResultExt};
use crate::common::text::shorten;
use crate::formats::oci::digest::Digest;
use crate::model::finding::{Finding, Severity};
use crate::model::report::{Report, Verdict};

/// A value can be 100 kB long. Cutting comes after masking, or part of a secret could be left.
const LONGEST_TEXT: usize = 2000;
/// Fields that hold one of a few fixed words, which must reach scripts as they are.
const KEYWORD_FIELDS: [&str; 5] = ["rule", "severity", "verdict", "format", "form"];

pub fn of_findings(context: &Context, input: &str, mut findings: Vec<Finding>) -> Report {
    let image = context.image;
    findings.sort_by_key(|finding| Reverse(finding.severity));
    let verdict = match findings.first().map(|finding| finding.severity) {
        Some(Severity::Error) => Verdict::WillFail,
        Some(Severity::Warning) => Verdict::AtRisk,
        _ => Verdict::Ready,
    };
    let mut platform = image.config.platform();
    if let Some(architecture) = image.architecture() {
        platform.architecture = architecture.oci.into();
    }
    Report {
        input: input.into(),
        form: Some(image.source.form().name().into()),
        image: image.source.name().map(str::to_owned),
        platform: (!platform.architecture.is_empty()).then(|| platform.to_string()),
        digest: image.source.digest().map(Digest::to_string),
        site: context.site.name.clone(),
        verdict,
        findings,
        inventory: super::inventory::of(context),
        ..Report::default()
    }
}

pub fn of_failure(input: &str, error: &Error) -> Report {
    let masked = |text: &str| shorten(&mask(text), LONGEST_TEXT);
    Report {
        input: masked(input),
        error: Some(masked(&error.to_string())),
        ..Report::default()
    }
}

/// Goes through the serialised form, so that no field can be forgotten.
pub fn masked(report: &Report, mask: &Mask) -> Result<Report> {
    let cannot_mask = || "the report cannot be masked";
    let mut document = serde_json::to_value(report).with_context(cannot_mask)?;
    mask_strings(&mut document, mask);
    serde_json::from_value(document).with_context(cannot_mask)
}

fn mask_strings(value: &mut Value, mask: &Mask) {
    match value {
        Value::String(text) => *text = shorten(&mask.apply(text), LONGEST_TEXT),
        Value::Array(items) => {
            for item in items {
                mask_strings(item, mask);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                if !KEYWORD_FIELDS.contains(&name.as_str()) {
                    mask_strings(field, mask);
                }
            }
        }
        _ => {}
    }
}

//! Assembles a report, and masks the secrets in it.

use std::cmp::Reverse;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use super::inventory::inventory;
use crate::analysis::context::Context;
use crate::analysis::secrets::{Mask, mask};
use crate::common::error::{Error, Result, ResultExt};
use crate::common::text::shorten;
use crate::formats::oci::digest::Digest;
use crate::image::Image;
use crate::input::name::local_paths;
use crate::model::finding::{Finding, Severity};
use crate::model::report::{Report, Verdict};

/// A value can be 100 kB long. Cutting comes after masking, or part of a secret could be left.
const LONGEST_TEXT: usize = 2000;
/// Fields that hold one of a few fixed words, which must reach scripts as they are.
const KEYWORD_FIELDS: [&str; 6] = ["kind", "rule", "severity", "verdict", "format", "form"];
/// Fields that hold what the user is to type, which is of no use unless it is whole.
const COMMAND_FIELDS: [&str; 4] = ["commands", "flags", "test", "advice"];

/// Makes the report on an image that was read, with the most severe findings first.
pub fn findings_report(context: &Context, input: &str, mut findings: Vec<Finding>) -> Report {
    let image = context.image;
    findings.sort_by_key(|finding| Reverse(finding.severity));
    let verdict = match findings.first().map(|finding| finding.severity) {
        Some(Severity::Error) => Verdict::WillFail,
        Some(Severity::Warning) => Verdict::AtRisk,
        _ => Verdict::Ready,
    };
    Report {
        input: input.into(),
        form: Some(image.source.form().name().into()),
        image: image.source.name().map(str::to_owned),
        platform: platform_name(image),
        digest: image.identity.digest.as_ref().map(Digest::to_string),
        stored_bytes: image.identity.stored_bytes,
        built_by: image.identity.built_by.clone(),
        signed: image.identity.is_signed,
        owner: owner_of(input),
        checked_on: Some(today()),
        target: context.site.known_facts(),
        site: context.site.name.clone(),
        verdict,
        findings,
        inventory: inventory(context),
        added: image.added.clone(),
        ..Report::default()
    }
}

/// Returns the name of the user who owns a local input, or the number if that user has no name.
fn owner_of(input: &str) -> Option<String> {
    let path = local_paths(Path::new(input)).into_iter().next()?;
    // A link that leads nowhere is reported too, and has an owner of its own.
    let metadata = path.metadata().or_else(|_| path.symlink_metadata()).ok()?;
    Some(match uzers::get_user_by_uid(metadata.uid()) {
        Some(user) => user.name().to_string_lossy().into_owned(),
        None => metadata.uid().to_string(),
    })
}

fn today() -> String {
    Timestamp::now().strftime("%Y-%m-%d").to_string()
}

/// Names the platform, or returns `None` where neither the config nor the programs show an architecture.
fn platform_name(image: &Image) -> Option<String> {
    let mut platform = image.config.platform();
    if let Some(architecture) = image.architecture() {
        platform.architecture = architecture.oci.into();
    }
    if platform.architecture.is_empty() {
        return None;
    }
    Some(platform.to_string())
}

/// Makes the report on an input that could not be read. It is masked already.
pub fn failure_report(input: &str, error: &Error) -> Report {
    let masked = |text: &str| shorten(&mask(text), LONGEST_TEXT);
    Report {
        input: masked(input),
        owner: owner_of(input),
        checked_on: Some(today()),
        error: Some(masked(&error.to_string())),
        ..Report::default()
    }
}

/// Masks the secrets in every text. Goes through the serialised form, so that no field can be forgotten.
pub fn masked(report: &Report, mask: &Mask) -> Result<Report> {
    let cannot_mask = || "the report cannot be masked";
    let mut document = serde_json::to_value(report).with_context(cannot_mask)?;
    mask_strings(&mut document, mask, LONGEST_TEXT);
    serde_json::from_value(document).with_context(cannot_mask)
}

/// Masks each text in a value, and cuts it to `longest` characters unless it is a command.
fn mask_strings(value: &mut Value, mask: &Mask, longest: usize) {
    match value {
        Value::String(text) => *text = shorten(&mask.apply(text), longest),
        Value::Array(items) => {
            for item in items {
                mask_strings(item, mask, longest);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                if COMMAND_FIELDS.contains(&name.as_str()) {
                    mask_strings(field, mask, usize::MAX);
                } else if !KEYWORD_FIELDS.contains(&name.as_str()) {
                    mask_strings(field, mask, longest);
                }
            }
        }
        _ => {}
    }
}

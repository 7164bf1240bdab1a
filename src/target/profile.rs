//! The file format of a site profile. `docs/sites.md` describes it.

use jiff::civil::Date;

use super::gpu::{Driver, Gpu};
use super::policy::{Policy, Waiver};
use super::runtime::Runtime;
use super::site::{Advice, Site, parse_glibc};
use super::toml_reader::{self, Node};
use crate::common::error::{Error, Result, bail};
use crate::common::globs::Globs;
use crate::formats::oci::platform::Architecture;
use crate::formats::shell::name::is_valid_name;
use crate::model::finding::Severity;

pub const FORMAT_VERSION: u32 = 1;
const KEYS: [&str; 11] = [
    "format_version",
    "name",
    "description",
    "architecture",
    "glibc",
    "runtime",
    "gpus",
    "driver",
    "binds",
    "advice",
    "policy",
];

pub fn parse(text: &str) -> Result<Site> {
    let document = toml_reader::parse(text)?;
    let root = Node::root(text, &document);
    // Before the keys: a newer format may have keys that this version does not know.
    let version = root.get("format_version");
    if let Some(version) = version.filter(|version| {
        version.text().ok().and_then(|text| text.parse().ok()) != Some(f64::from(FORMAT_VERSION))
    }) {
        return Err(version.complain(format!(
            "this sifready reads format_version {FORMAT_VERSION}; a newer profile needs a newer sifready"
        )));
    }
    let mut site = Site::default();
    for node in root.entries(&KEYS)? {
        match node.key {
            "format_version" => {}
            "name" => site.name = Some(node.text()?.to_owned()).filter(|name| !name.is_empty()),
            "description" => site.description = node.text()?.to_owned(),
            "advice" => site.advice = advice(node)?,
            "policy" => site.policy = policy(node)?,
            _ => fact(node)?
                .into_iter()
                .try_for_each(|value| set_fact(&mut site, node.key, value))?,
        }
    }
    if version.is_none() {
        bail!("its first line should be `format_version = {FORMAT_VERSION}`");
    }
    Ok(site)
}

/// A fact is a bare value, or a table that also says where and when it was learnt. Nothing where it is unknown.
fn fact(node: Node<'_>) -> Result<Option<Node<'_>>> {
    let mut value = node;
    if node.is_table() {
        node.entries(&["value", "source", "date"])?;
        value = node.get("value").ok_or_else(|| {
            node.complain(format!(
                "{} has no `value`; write \"unknown\" if it is",
                node.key
            ))
        })?;
    }
    Ok(Some(value).filter(|value| {
        !value
            .text()
            .is_ok_and(|text| text.eq_ignore_ascii_case("unknown"))
    }))
}

fn set_fact(site: &mut Site, key: &str, value: Node) -> Result<()> {
    let architecture = |text: &str| {
        Architecture::named(text).ok_or_else(|| {
            Error::new(format!(
                "`{text}` is not an architecture such as amd64 or arm64"
            ))
        })
    };
    let folder = |text: &str| match text.starts_with('/') && text.len() > 1 {
        true => Ok(text.trim_end_matches('/').to_owned()),
        false => bail!("the bind path `{text}` must be a folder below /"),
    };
    match key {
        "architecture" => site.architecture = Some(value.parsed(architecture)?),
        "glibc" => site.glibc = Some(value.parsed(parse_glibc)?),
        "runtime" => site.runtime = Some(value.parsed(Runtime::parse)?),
        "driver" => site.driver = Some(value.parsed(Driver::parse)?),
        "gpus" => {
            site.gpus = Some(
                value
                    .items()
                    .iter()
                    .map(|item| item.parsed(Gpu::parse))
                    .collect::<Result<_>>()?,
            )
        }
        _ => {
            site.binds = value
                .items()
                .iter()
                .map(|item| item.parsed(folder))
                .collect::<Result<_>>()?
        }
    }
    Ok(())
}

fn advice(table: Node) -> Result<Advice> {
    let mut advice = Advice::default();
    for node in table.entries(&[
        "command",
        "gpu_flag",
        "flags",
        "before",
        "image_path",
        "notes",
        "source",
        "date",
    ])? {
        match node.key {
            "command" => advice.command = Some(node.text()?.to_owned()),
            "gpu_flag" => {
                advice.omit_gpu_flag = !node
                    .text()?
                    .parse::<bool>()
                    .map_err(|_| node.complain("gpu_flag must be true or false"))?
            }
            "flags" => advice.flags = node.texts()?,
            "before" => advice.before = node.texts()?,
            "image_path" => advice.image_path = Some(node.text()?.to_owned()),
            "notes" => advice.notes = node.texts()?,
            _ => {}
        }
    }
    Ok(advice)
}

fn globs(node: Option<Node>) -> Result<Globs> {
    node.map_or(Ok(Globs::default()), |node| {
        Globs::parse(node.texts()?).map_err(|error| node.complain(error))
    })
}

fn policy(table: Node) -> Result<Policy> {
    table.entries(&[
        "severity",
        "denied_env",
        "required_env",
        "build_only_env",
        "waiver",
    ])?;
    let mut policy = Policy {
        denied_env: globs(table.get("denied_env"))?,
        build_only_env: globs(table.get("build_only_env"))?,
        ..Policy::default()
    };
    for item in table.get("required_env").iter().flat_map(Node::items) {
        if !item.text()?.split('=').next().is_some_and(is_valid_name) {
            return Err(item.complain(format!("`{}` is not NAME or NAME=value", item.text()?)));
        }
        policy.required_env.push(item.text()?.to_owned());
    }
    if let Some(severities) = table.get("severity") {
        for node in severities.all_entries()? {
            policy.named_rules.push((node.key.to_owned(), node.line()));
            let severity = match node.text()?.to_lowercase().as_str() {
                "error" => Some(Severity::Error),
                "warning" => Some(Severity::Warning),
                "note" => Some(Severity::Note),
                "ignore" => None,
                other => {
                    return Err(
                        node.complain(format!("`{other}` is not error, warning, note or ignore"))
                    );
                }
            };
            policy.severities.insert(node.key.to_owned(), severity);
        }
    }
    for node in table.get("waiver").iter().flat_map(Node::items) {
        let waiver = waiver(node)?;
        policy
            .named_rules
            .push((waiver.rule.clone(), node.get("rule").unwrap_or(node).line()));
        policy.waivers.push(waiver);
    }
    Ok(policy)
}

fn waiver(table: Node) -> Result<Waiver> {
    table.entries(&["rule", "image", "subject", "reason", "expires"])?;
    let required = |key| {
        let given = table.get(key).filter(|node| !matches!(node.text(), Ok("")));
        given.ok_or_else(|| table.complain(format!("this waiver has no `{key}`")))
    };
    let rule = required("rule")?.text()?.to_owned();
    let expires = required("expires")?.parsed(|text| {
        text.parse::<Date>()
            .map_err(|_| Error::new(format!("`{text}` is not a date such as 2027-06-30")))
    })?;
    let reason = required("reason")?.text()?.to_owned();
    Ok(Waiver {
        rule,
        images: globs(table.get("image"))?,
        subjects: globs(table.get("subject"))?,
        reason,
        expires,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(body: &str) -> String {
        parse(&format!("format_version = 1\n{body}"))
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn every_known_fact_of_a_built_in_site_has_a_source_and_a_date() {
        for (name, text) in crate::target::built_in::BUILT_IN {
            assert_eq!(parse(text).unwrap().name.as_deref(), Some(name));
            let document = toml_reader::parse(text).unwrap();
            for node in Node::root(text, &document)
                .entries(&KEYS)
                .unwrap()
                .iter()
                .filter(|node| !KEYS[..3].contains(&node.key))
            {
                let is_sourced = node.get("source").is_some() && node.get("date").is_some();
                assert!(
                    is_sourced || node.text().unwrap() == "unknown",
                    "{name}: {}",
                    node.key
                );
            }
        }
    }

    #[test]
    fn an_empty_name_is_none() {
        assert_eq!(parse("format_version = 1\nname = ''").unwrap().name, None);
    }

    #[test]
    fn a_number_is_taken_as_typed() {
        assert_eq!(
            parse("format_version = 1\nglibc = 2.30")
                .unwrap()
                .glibc
                .unwrap()
                .to_string(),
            "2.30"
        );
    }

    #[test]
    fn mistakes_get_a_line_and_a_suggestion() {
        assert_eq!(
            error("\nglbic = '2.28'"),
            "line 3: `glbic` is not a key of the profile; did you mean `glibc`?"
        );

        assert!(
            error("[[policy.waiver]]\nrule = 'env-secret'\nreason = 'x'")
                .contains("has no `expires`")
        );
        assert!(error("gpus = ['gfx90a',\n 'fast']").starts_with("line 3: `fast`"));
        assert!(error("name = “x”").contains("curly quotes"));
        assert!(error("```").contains("Markdown fence"));
        assert!(
            parse("format_version = 2\nnew = 1")
                .unwrap_err()
                .to_string()
                .contains("newer sifready")
        );
    }
}

//! The file format of a site profile. `docs/sites.md` describes it.

use std::path::Path;

use jiff::civil::Date;

use super::built_in;
use super::cpu::Cpu;
use super::driver::Driver;
use super::gpu::Gpu;
use super::mpi::parse_family;
use super::page_size::PageSize;
use super::policy::{Policy, Waiver};
use super::runtime::Runtime;
use super::site::{Advice, BuildMethod, MultiNode, Site, parse_glibc, parse_kernel};
use super::toml_reader::{self, Node};
use crate::common::error::{Error, Result, bail};
use crate::common::globs::Globs;
use crate::common::text::{list, suggestion};
use crate::formats::entry::clean_path;
use crate::formats::oci::digest::Digest;
use crate::formats::oci::platform::Architecture;
use crate::formats::shell::name::is_valid_name;
use crate::model::finding::Severity;

pub const FORMAT_VERSION: u32 = 1;
const KEYS: [&str; 19] = [
    "format_version",
    "extends",
    "name",
    "description",
    "architecture",
    "cpu",
    "kernel",
    "page_size",
    "glibc",
    "runtime",
    "gpus",
    "driver",
    "mpi",
    "srun_mpi",
    "binds",
    "fakeroot",
    "build",
    "advice",
    "policy",
];
const FACT_KEYS: [&str; 3] = ["value", "source", "date"];
const ADVICE_KEYS: [&str; 10] = [
    "command",
    "gpu_flag",
    "flags",
    "before",
    "image_path",
    "notes",
    "cve_scan",
    "multi_node",
    "source",
    "date",
];
const MULTI_NODE_KEYS: [&str; 7] = [
    "host_mpi",
    "host_mpi_binds",
    "srun_flags",
    "network_plugin",
    "notes",
    "source",
    "date",
];
const POLICY_KEYS: [&str; 5] = [
    "severity",
    "denied_env",
    "required_env",
    "build_only_env",
    "waiver",
];
const WAIVER_KEYS: [&str; 6] = ["rule", "image", "digest", "subject", "reason", "expires"];

pub fn parse(text: &str) -> Result<Site> {
    let document = toml_reader::parse(text)?;
    let root = Node::root(text, &document);
    // Before the keys: a newer format may have keys that this version does not know.
    let version = root.get("format_version");
    if let Some(version) = version {
        ensure_known_format(version)?;
    }
    let mut site = match root.get("extends") {
        Some(base) => base.parsed(extended_site)?,
        None => Site::default(),
    };
    // A recipe that binds the host's MPI is for that MPI alone.
    if let Some(mpi) = root.get("mpi")
        && single(known_value(mpi)?, parse_family)? != site.mpi
    {
        site.advice.multi_node = MultiNode::default();
    }
    for node in root.entries(&KEYS)? {
        match node.key {
            "format_version" | "extends" => {}
            "name" => site.name = optional_text(node)?,
            "description" => site.description = node.text()?.to_owned(),
            "advice" => read_advice(node, &mut site.advice)?,
            "policy" => site.policy = policy(node)?,
            key => set_fact(&mut site, key, known_value(node)?)?,
        }
    }
    if site.mpi.is_none() && !site.advice.multi_node.host_mpi.is_empty() {
        bail!("`host_mpi` binds the host's MPI, so `mpi` must say which that is");
    }
    if version.is_none() {
        bail!("its first line should be `format_version = {FORMAT_VERSION}`");
    }
    Ok(site)
}

/// The facts and advice of a built-in site, for a profile to change. No built-in site has a policy.
fn extended_site(name: &str) -> Result<Site> {
    let Some(profile) = built_in::profile_named(name) else {
        let known = built_in::names();
        bail!(
            "`extends` takes a built-in site, which are {}{}",
            list(&known, known.len()),
            suggestion(name, known)
        );
    };
    Ok(Site {
        name: None,
        extends: Some(name.into()),
        ..parse(profile)?
    })
}

fn ensure_known_format(version: Node) -> Result<()> {
    // As a float, so that `1.0` will do too.
    if let Ok(text) = version.text()
        && text.parse() == Ok(f64::from(FORMAT_VERSION))
    {
        return Ok(());
    }
    Err(version.error(format!(
        "this sifready reads format_version {FORMAT_VERSION}; a newer profile needs a newer sifready"
    )))
}

/// `None` for an empty one, which takes back what an extended profile says.
fn optional_text(node: Node) -> Result<Option<String>> {
    match node.text()? {
        "" => Ok(None),
        text => Ok(Some(text.to_owned())),
    }
}

/// A fact is a bare value, or a table that also says where and when it was learnt. `None` where it is unknown.
fn known_value(fact: Node<'_>) -> Result<Option<Node<'_>>> {
    let mut value = fact;
    if fact.is_table() {
        fact.entries(&FACT_KEYS)?;
        let Some(stated) = fact.get("value") else {
            let key = fact.key;
            return Err(fact.error(format!("{key} has no `value`; write \"unknown\" if it is")));
        };
        value = stated;
    }
    match value.text() {
        Ok(text) if text.eq_ignore_ascii_case("unknown") => Ok(None),
        _ => Ok(Some(value)),
    }
}

/// Without a value the fact is unknown, whatever the profile that is extended says.
fn set_fact(site: &mut Site, key: &str, value: Option<Node>) -> Result<()> {
    match key {
        "architecture" => site.architecture = single(value, parse_architecture)?,
        "cpu" => site.cpus = several(value, Cpu::parse)?.unwrap_or_default(),
        "kernel" => {
            site.kernel = single(value, parse_kernel)?;
            site.page_size_of_kernel =
                single(value, |text| Ok(PageSize::of_kernel(text)))?.flatten();
        }
        "page_size" => site.stated_page_size = single(value, PageSize::parse)?,
        "mpi" => site.mpi = single(value, parse_family)?,
        "srun_mpi" => {
            site.srun_mpi = several(value, |text| Ok(text.to_owned()))?.unwrap_or_default()
        }
        "glibc" => site.glibc = single(value, parse_glibc)?,
        "runtime" => site.runtime = single(value, Runtime::parse)?,
        "driver" => site.driver = single(value, Driver::parse)?,
        "gpus" => site.gpus = several(value, Gpu::parse)?,
        "binds" => site.binds = several(value, parse_bind_path)?.unwrap_or_default(),
        "fakeroot" => site.has_fakeroot = value.map(|value| value.boolean()).transpose()?,
        "build" => site.build = single(value, BuildMethod::parse)?,
        _ => unreachable!("`{key}` is in KEYS, and nothing reads it"),
    }
    Ok(())
}

fn single<T>(value: Option<Node>, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    value.map(|value| value.parsed(parse)).transpose()
}

fn several<T>(value: Option<Node>, parse: fn(&str) -> Result<T>) -> Result<Option<Vec<T>>> {
    value.map(|value| value.parsed_items(parse)).transpose()
}

fn parse_architecture(text: &str) -> Result<&'static Architecture> {
    let Some(architecture) = Architecture::named(text) else {
        bail!("`{text}` is not an architecture such as amd64 or arm64");
    };
    Ok(architecture)
}

fn parse_bind_path(text: &str) -> Result<String> {
    let path = clean_path(Path::new(text));
    if !text.starts_with('/') || path.parent().is_none() {
        bail!("the bind path `{text}` must be a folder below /");
    }
    Ok(path.to_string_lossy().into_owned())
}

/// A key that the table lacks stays as it is.
fn read_advice(table: Node, advice: &mut Advice) -> Result<()> {
    for node in table.entries(&ADVICE_KEYS)? {
        match node.key {
            "command" => advice.command = optional_text(node)?,
            "gpu_flag" => advice.omit_gpu_flag = !node.boolean()?,
            "flags" => advice.flags = node.texts()?,
            "before" => advice.before = node.texts()?,
            "image_path" => advice.image_path = optional_text(node)?,
            "notes" => advice.notes = node.texts()?,
            "cve_scan" => advice.scans_for_cves = node.boolean()?,
            "multi_node" => read_multi_node(node, &mut advice.multi_node)?,
            // `source` and `date` are for the people who read the profile.
            _ => {}
        }
    }
    Ok(())
}

fn read_multi_node(table: Node, recipe: &mut MultiNode) -> Result<()> {
    for node in table.entries(&MULTI_NODE_KEYS)? {
        match node.key {
            "host_mpi" => recipe.host_mpi = node.texts()?,
            "host_mpi_binds" => recipe.host_mpi_binds = node.parsed_items(parse_bind_path)?,
            "srun_flags" => recipe.srun_flags = node.texts()?,
            "network_plugin" => recipe.network_plugin = optional_text(node)?,
            "notes" => recipe.notes = node.texts()?,
            _ => {}
        }
    }
    Ok(())
}

/// Empty where the table does not have the key.
fn globs(table: Node, key: &'static str) -> Result<Globs> {
    let Some(node) = table.get(key) else {
        return Ok(Globs::default());
    };
    Globs::parse(node.texts()?).map_err(|error| node.error(error))
}

fn policy(table: Node) -> Result<Policy> {
    table.entries(&POLICY_KEYS)?;
    let mut policy = Policy {
        denied_env: globs(table, "denied_env")?,
        build_only_env: globs(table, "build_only_env")?,
        ..Policy::default()
    };
    if let Some(required) = table.get("required_env") {
        policy.required_env = required.parsed_items(parse_required_variable)?;
    }
    if let Some(severities) = table.get("severity") {
        for node in severities.all_entries()? {
            let rule = node.key.to_owned();
            policy.named_rules.push((rule.clone(), node.line()));
            policy.severities.insert(rule, node.parsed(parse_severity)?);
        }
    }
    if let Some(waivers) = table.get("waiver") {
        for node in waivers.items() {
            let waiver = waiver(node)?;
            let line = waiver_field(node, "rule")?.line();
            policy.named_rules.push((waiver.rule.clone(), line));
            policy.waivers.push(waiver);
        }
    }
    Ok(policy)
}

fn parse_required_variable(text: &str) -> Result<String> {
    let name = text.split_once('=').map_or(text, |(name, _)| name);
    if !is_valid_name(name) {
        bail!("`{text}` is not NAME or NAME=value");
    }
    Ok(text.to_owned())
}

/// `None` for `ignore`.
fn parse_severity(text: &str) -> Result<Option<Severity>> {
    match text.to_lowercase().as_str() {
        "error" => Ok(Some(Severity::Error)),
        "warning" => Ok(Some(Severity::Warning)),
        "note" => Ok(Some(Severity::Note)),
        "ignore" => Ok(None),
        other => bail!("`{other}` is not error, warning, note or ignore"),
    }
}

fn waiver(table: Node) -> Result<Waiver> {
    table.entries(&WAIVER_KEYS)?;
    if let Some(digests) = table.get("digest").filter(|node| node.items().is_empty()) {
        return Err(digests
            .error("this waiver's `digest` lists none; leave the key out to waive every image"));
    }
    Ok(Waiver {
        rule: waiver_field(table, "rule")?.text()?.to_owned(),
        expires: waiver_field(table, "expires")?.parsed(parse_date)?,
        reason: waiver_field(table, "reason")?.text()?.to_owned(),
        images: globs(table, "image")?,
        digests: several(table.get("digest"), parse_digest)?.unwrap_or_default(),
        subjects: globs(table, "subject")?,
    })
}

/// A field that a waiver must have. An empty one counts as missing.
fn waiver_field<'a>(table: Node<'a>, key: &'static str) -> Result<Node<'a>> {
    match table.get(key) {
        Some(node) if !matches!(node.text(), Ok("")) => Ok(node),
        _ => Err(table.error(format!("this waiver has no `{key}`"))),
    }
}

/// As a report gives it, or bare as `sha256sum` does.
fn parse_digest(text: &str) -> Result<Digest> {
    let text = text.to_lowercase();
    if text.contains(':') {
        Digest::parse(&text)
    } else {
        Digest::parse(&format!("sha256:{text}"))
    }
}

fn parse_date(text: &str) -> Result<Date> {
    text.parse()
        .map_err(|_| Error::new(format!("`{text}` is not a date such as 2027-06-30")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::built_in::{BUILT_IN, BuiltInSite};

    fn error(body: &str) -> String {
        parse(&format!("format_version = 1\n{body}"))
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn every_known_fact_of_a_built_in_site_has_a_source_and_a_date() {
        for &BuiltInSite { name, profile } in BUILT_IN {
            assert_eq!(parse(profile).unwrap().name.as_deref(), Some(name));
            let document = toml_reader::parse(profile).unwrap();
            for node in Node::root(profile, &document).entries(&KEYS).unwrap() {
                if ["format_version", "name", "description"].contains(&node.key) {
                    continue;
                }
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
        let site = parse("format_version = 1\nglibc = 2.30").unwrap();
        assert_eq!(site.glibc.unwrap().to_string(), "2.30");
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
        for root in ["/", "//", "/.", "/a/.."] {
            assert!(error(&format!("binds = ['{root}']")).contains("below /"));
        }
        assert!(error("cpu = ['zen3', 'fast']").starts_with("line 2: `fast`"));
        assert!(error("kernel = 'el9'").contains("not a kernel version"));
        assert!(error("mpi = 'yes'").contains("not an MPI"));
        assert!(error("advice.multi_node.host_mpi = ['x']").contains("`mpi` must say"));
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

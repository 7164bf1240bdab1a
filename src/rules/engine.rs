//! Runs the rules, and applies selection, severity, policy and waivers, so that no rule can forget them.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::catalogue;
use super::fault::{Casualty, Fault, Origin};
use super::rule::{Repairs, Rule};
use crate::analysis::context::{Context, RepairSettings, Target};
use crate::analysis::history::History;
use crate::analysis::python::imports::Imports;
use crate::analysis::python::packages::Package;
use crate::analysis::tried::{Subject, Tried};
use crate::analysis::workload::Workload;
use crate::cluster::load::load_site;
use crate::cluster::runtime::Affects;
use crate::cluster::site::Site;
use crate::common::error::{Result, bail};
use crate::common::globs::Globs;
use crate::common::text::suggestion;
use crate::formats::oci::digest::Digest;
use crate::image::Image;
use crate::model::finding::{Finding, Fix, Severity};
use crate::model::output::OutputFormat;
use crate::repair::plan::Repair;
use crate::repair::remedy::Remedy;

/// The rules that are on for one job, with what is needed to turn their faults into findings and repairs.
pub struct Engine {
    pub site: Site,
    pub workload: Workload,
    pub repairs: RepairSettings,
    /// How many threads an analysis may use.
    pub threads: usize,
    rules: Vec<&'static Rule>,
    /// The rules that `--ignore` or the site has turned off. No other rule reports what they would have.
    ignored: Vec<&'static Rule>,
    /// In UTC. Waivers expire by it.
    today: Date,
}

/// A fault once the site's runtime, policy and waivers have had their say. A waived one has no repair and no remedy.
pub struct Judgement {
    pub finding: Finding,
    pub repair: Option<Repair>,
    pub remedies: Vec<Remedy>,
    pub breaks: Vec<Casualty>,
}

/// The ids that patterns name. `env` and `env-*` both name a family.
pub fn matching_rules(patterns: &[String]) -> Result<Vec<&'static str>> {
    let mut ids = Vec::new();
    for pattern in patterns {
        let pattern = pattern.trim();
        let family = format!("{}-*", pattern.trim_end_matches('-'));
        let globs = Globs::parse([pattern, &family])?;
        let mut matching = catalogue::ids();
        matching.retain(|id| globs.matches(id));
        if matching.is_empty() {
            bail!(
                "there is no rule `{pattern}`{}",
                suggestion(pattern, catalogue::ids())
            );
        }
        ids.extend(matching);
    }
    Ok(ids)
}

/// Loads a profile, and checks the rule ids in its policy.
pub fn load_checked_site(name_or_file: &Path) -> Result<Site> {
    let site = load_site(name_or_file)?;
    let known = catalogue::ids();
    for (id, line) in &site.policy.named_rules {
        if !known.contains(&id.as_str()) {
            bail!(
                "{}: line {line}: there is no rule `{id}`{}",
                name_or_file.display(),
                suggestion(id, known)
            );
        }
    }
    Ok(site)
}

impl Engine {
    /// With nothing in `select`, every rule is on that the site's policy does not turn off. `ignore` wins over both.
    pub fn new(
        site: Site,
        repairs: RepairSettings,
        select: &[String],
        ignore: &[String],
    ) -> Result<Self> {
        let selected = matching_rules(select)?;
        let ignored = matching_rules(ignore)?;
        let is_on = |rule: &&Rule| {
            let is_off_by_policy =
                selected.is_empty() && site.policy.severities.get(rule.id) == Some(&None);
            !is_off_by_policy && !ignored.contains(&rule.id)
        };
        let (mut rules, ignored): (Vec<&Rule>, Vec<&Rule>) = catalogue::ALL.iter().partition(is_on);
        rules.retain(|rule| selected.is_empty() || selected.contains(&rule.id));
        Ok(Self {
            ignored,
            site,
            workload: Workload::default(),
            repairs,
            threads: 1,
            rules,
            today: Offset::UTC.to_datetime(Timestamp::now()).date(),
        })
    }

    pub fn runs(&self, rule: &str) -> bool {
        self.rules.iter().any(|chosen| chosen.id == rule)
    }

    pub fn needs_layers(&self) -> bool {
        self.rules.iter().any(|rule| rule.reads.needs_layers())
    }

    /// The site and the job that images are judged for.
    pub fn target(&self) -> Target<'_> {
        Target {
            site: &self.site,
            workload: &self.workload,
            repairs: &self.repairs,
            threads: self.threads,
        }
    }

    /// `format` is the output's, or `None` for an input that is judged as it stands.
    pub fn context<'a>(&'a self, image: &'a Image, format: Option<OutputFormat>) -> Context<'a> {
        Context::new(image, self.target(), format)
    }

    /// The repairs that are safe or were asked for. Only the rules that may offer one are run.
    pub fn offers(&self, context: &Context, input: &str) -> Vec<Repair> {
        let may_offer = |rule: &Rule| match rule.repairs {
            Repairs::None => false,
            Repairs::OnRequest(_) => self.repairs.opts_into(rule.id),
            Repairs::ByDefault(_) => true,
        };
        let repairs = self
            .run_some(context, input, may_offer)
            .into_iter()
            .filter_map(|judged| judged.repair);
        repairs
            .filter(|repair| repair.offer.is_safe || self.repairs.opts_into(repair.rule))
            .collect()
    }

    /// The default repairs of these rules, as far as they are chosen.
    pub fn offers_of(&self, context: &Context, rules: &[&str]) -> Vec<Repair> {
        let repairs = self
            .run_some(context, "", |rule| rules.contains(&rule.id))
            .into_iter()
            .filter_map(|judged| judged.repair);
        repairs.filter(|repair| repair.offer.is_safe).collect()
    }

    /// Runs the chosen rules in their order, and keeps one finding for each cause.
    pub fn run(&self, context: &Context, input: &str) -> Vec<Judgement> {
        self.run_some(context, input, |_| true)
    }

    fn run_some(
        &self,
        context: &Context,
        input: &str,
        is_wanted: impl Fn(&Rule) -> bool,
    ) -> Vec<Judgement> {
        let faults_of = |rules: &[&'static Rule]| -> Vec<(&Rule, Fault)> {
            let applies = |rule: &&&Rule| {
                is_wanted(rule)
                    && (!context.image.is_wheels() || rule.reads.applies_to_loose_wheels())
            };
            let each = rules.iter().filter(applies).flat_map(|&rule| {
                (rule.check)(context)
                    .into_iter()
                    .map(move |fault| (rule, fault))
            });
            each.collect()
        };
        let mut faults = faults_of(&self.rules);
        faults.retain(|(rule, fault)| {
            fault.severity.unwrap_or(rule.severity) < Severity::Error || !is_refuted(context, fault)
        });
        if faults.iter().any(|(_, fault)| fault.is_fallback) {
            faults = one_for_each_cause(
                context,
                faults_of(&self.ignored).into_iter().chain(faults).collect(),
            );
            faults.retain(|(rule, _)| self.runs(rule.id));
        }
        faults
            .into_iter()
            .map(|(rule, fault)| self.judge(context, input, rule, fault))
            .collect()
    }

    fn judge(&self, context: &Context, input: &str, rule: &Rule, fault: Fault) -> Judgement {
        let affects = affected_runtimes(context.image, &fault);
        let own_severity = self.severity_at_the_site(rule, &fault, affects);
        let by_policy = self.site.policy.severities.get(rule.id).copied().flatten();
        let is_raised = by_policy > Some(own_severity);
        let mut finding = Finding {
            rule: rule.id.into(),
            severity: by_policy.unwrap_or(own_severity),
            policy: fault.breaks_policy || is_raised,
            raised_from: (is_raised && !fault.breaks_policy).then_some(own_severity),
            message: fault.message,
            subject: fault.subject,
            effect: fault.effect,
            details: fault.details,
            runtimes: affects.map(|affects| affects.description.into()),
            origin: fault.origin.and_then(|origin| build_step(context, &origin)),
            fix: None,
            advice: fault.advice,
            waiver: None,
        };

        self.apply_waiver(input, digest_for_waivers(context.image), &mut finding);
        let breaks = fault.breaks;
        if finding.waiver.is_some() {
            return Judgement {
                finding,
                repair: None,
                remedies: Vec::new(),
                breaks,
            };
        }
        debug_assert!(
            fault
                .repair
                .as_ref()
                .is_none_or(|offer| rule.repairs.allows(offer)),
            "{} does not declare its repair",
            rule.id
        );
        let repair = fault
            .repair
            .zip(rule.repairs.phase())
            .map(|(offer, phase)| Repair {
                rule: rule.id,
                phase,
                offer,
            });
        finding.fix = repair.as_ref().map(|repair| Fix {
            description: repair.offer.description.clone(),
            safe: repair.offer.is_safe,
        });
        Judgement {
            finding,
            repair,
            remedies: fault.remedies,
            breaks,
        }
    }

    /// Before its policy has a say. A fault that the site's runtime does not have is a note.
    fn severity_at_the_site(
        &self,
        rule: &Rule,
        fault: &Fault,
        affects: Option<Affects>,
    ) -> Severity {
        if affects.is_some_and(|affects| affects.spares(self.site.runtime.as_ref())) {
            return Severity::Note;
        }
        fault.severity.unwrap_or(rule.severity)
    }

    /// Of the waivers that cover a finding, the one that expires last counts.
    fn apply_waiver(&self, input: &str, digest: Option<&Digest>, finding: &mut Finding) {
        let waivers = self.site.policy.waivers.iter();
        let covering =
            waivers.filter(|waiver| waiver.covers(&finding.rule, input, digest, &finding.subject));
        let Some(waiver) = covering.max_by_key(|waiver| waiver.expires) else {
            return;
        };
        let expires = waiver.expires;
        if expires >= self.today {
            finding.severity = Severity::Note;
            finding.waiver = Some(format!("{} (until {expires})", waiver.reason));
        } else {
            finding
                .details
                .push(format!("its waiver expired on {expires}"));
        }
    }
}

/// Whether all that a fault is to break has been tried, and works.
fn is_refuted(context: &Context, fault: &Fault) -> bool {
    let Some(tried) = context.provided::<Tried>() else {
        return false;
    };
    let works = |casualty: &Casualty| match casualty {
        Casualty::Package(name) => {
            let mut named = Package::all(context)
                .iter()
                .enumerate()
                .filter(|(_, package)| package.name == *name && package.python().is_some())
                .peekable();
            Some(
                named.peek().is_some()
                    && named.all(|(index, _)| tried.works(&Subject::Package(index))),
            )
        }
        Casualty::Program(path) => Some(tried.works(&Subject::Program(path.into()))),
        Casualty::StandardLibrary => Some(false),
        Casualty::Requirement { .. } => None,
    };
    // The command may use a part of a package that its plain import does not.
    let is_about_the_command = Imports::of(context)
        .failed
        .iter()
        .any(|failed| failed.package.is_none());
    let mut results = fault.breaks.iter().filter_map(works).peekable();
    results.peek().is_some() && results.all(|works| works) && !is_about_the_command
}

/// Drops each fallback whose casualties a more exact fault explains, or the fallback of an earlier rule.
fn one_for_each_cause<'r>(
    context: &Context,
    mut faults: Vec<(&'r Rule, Fault)>,
) -> Vec<(&'r Rule, Fault)> {
    let mut explained: HashSet<Casualty> = HashSet::new();
    for (rule, fault) in faults.iter().filter(|(_, fault)| !fault.is_fallback) {
        if fault.severity.unwrap_or(rule.severity) > Severity::Note || context.is_built_further() {
            explained.extend(fault.breaks.iter().cloned());
        }
    }
    let mut owners: HashMap<Casualty, &str> = HashMap::new();
    faults.retain(|(rule, fault)| {
        let is_its_own = |casualty: &Casualty| {
            !explained.contains(casualty)
                && *owners.entry(casualty.clone()).or_insert(rule.id) == rule.id
        };
        !fault.is_fallback || fault.breaks.iter().any(is_its_own)
    });
    faults
}

/// A definition file or an addition makes another image of the one that has the digest.
fn digest_for_waivers(image: &Image) -> Option<&Digest> {
    if image.definition.is_some() || image.has_new_layers() {
        return None;
    }
    image.identity.digest.as_ref()
}

/// What a build has decided stays in the built image, whichever runtime starts it.
fn affected_runtimes(image: &Image, fault: &Fault) -> Option<Affects> {
    let affects = fault.affects?;
    if image.source.is_built() && affects.is_decided_by_the_build() {
        return Some(Affects::ALL);
    }
    Some(affects)
}

fn build_step(context: &Context, origin: &Origin) -> Option<String> {
    let history = History::of(context);
    let step = match origin {
        Origin::Variable(name) => history.step_of_variable(name)?,
        Origin::File(path) => {
            let layer = context.rootfs.get_link(path)?.layer?;
            history.step_of_layer(layer)?
        }
    };
    Some(step.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn invalid_name(case: Case) -> Finding {
        case.env(&["a.b=1"])
            .findings()
            .into_iter()
            .find(|finding| finding.rule == "env-invalid-name")
            .unwrap()
    }

    #[test]
    fn a_waiver_holds_until_it_expires() {
        let waived = |rest: &str| {
            invalid_name(Case::new().site(&format!(
                "[[policy.waiver]]\nrule = 'env-invalid-name'\nreason = 'known'\n{rest}"
            )))
        };
        let current = waived("expires = 2999-01-01\nsubject = 'a.*'");
        assert_eq!(current.severity, Note);
        assert_eq!(current.waiver.as_deref(), Some("known (until 2999-01-01)"));
        assert_eq!(current.fix, None);
        let expired = waived("expires = 2020-01-01");
        assert_eq!(expired.severity, Error);
        assert_eq!(expired.details[0], "its waiver expired on 2020-01-01");
        assert_eq!(
            waived("expires = 2999-01-01\nimage = 'other.tar'").severity,
            Error
        );
    }

    #[test]
    fn policy_sets_severity_and_history_gives_the_step() {
        let finding = invalid_name(
            Case::new()
                .site("policy.severity.env-invalid-name = 'warning'")
                .history(&["/bin/sh -c #(nop)  ENV x=1 a.b=1", "ENV a.bc=2"]),
        );
        assert_eq!(finding.severity, Warning);
        assert_eq!(finding.origin.as_deref(), Some("ENV x=1 a.b=1"));
    }

    #[test]
    fn patterns_name_families_and_typos_are_caught() {
        let matching = |pattern: &str| matching_rules(&[pattern.into()]);
        assert_eq!(matching("jax").unwrap(), matching("jax-*").unwrap());
        assert_eq!(matching("env-secret").unwrap(), ["env-secret"]);
        assert!(
            matching("env-secrte")
                .unwrap_err()
                .to_string()
                .contains("did you mean `env-secret`")
        );
    }

    #[test]
    fn a_mistyped_rule_in_a_profile_gets_its_line() {
        let profile = tempfile::NamedTempFile::new().unwrap();
        for policy in [
            "[policy.severity]\nenv-secrets = 'error'",
            "[[policy.waiver]]\nrule = 'env-secrets'\nreason = 'x'\nexpires = 2030-01-01",
        ] {
            std::fs::write(&profile, format!("format_version = 1\n{policy}")).unwrap();
            let error = load_checked_site(profile.path()).unwrap_err().to_string();
            assert!(
                error.ends_with(
                    "line 3: there is no rule `env-secrets`; did you mean `env-secret`?"
                ),
                "{error}"
            );
        }
    }
}

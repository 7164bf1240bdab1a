//! Runs the rules, and applies selection, severity, policy and waivers, so that no rule can forget them.

use crate::target::built_in::load_site;
use std::path::Path;

use jiff::civil::Date;

use super::catalogue;
use super::fault::{Fault, Origin};
use super::rule::{Reads, Rule};
use crate::analysis::context::{Capabilities, Context, RepairSettings};
use crate::analysis::history::History;
use crate::common::error::{Result, bail};
use crate::common::globs::Globs;
use crate::common::text::suggestion;
use crate::image::Image;
use crate::model::finding::{Finding, Fix, Severity};
use crate::model::output::OutputFormat;
use crate::repair::plan::Repair;
use crate::target::runtime::Affects;
use crate::target::site::Site;

pub struct Engine {
    pub site: Site,
    pub repairs: RepairSettings,
    rules: Vec<&'static Rule>,
    today: Date,
}

/// The ids that patterns name. `env` and `env-*` both name a family.
pub fn matching_rules(patterns: &[String]) -> Result<Vec<&'static str>> {
    let mut ids = Vec::new();
    for pattern in patterns.iter().map(|pattern| pattern.trim()) {
        let globs = Globs::parse([pattern, &format!("{}-*", pattern.trim_end_matches('-'))])?;
        let before = ids.len();
        ids.extend(catalogue::ids().into_iter().filter(|id| globs.matches(id)));
        if ids.len() == before {
            bail!(
                "there is no rule `{pattern}`{}",
                suggestion(pattern, catalogue::ids())
            );
        }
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
    pub fn new(
        site: Site,
        repairs: RepairSettings,
        select: &[String],
        ignore: &[String],
    ) -> Result<Self> {
        let (selected, ignored) = (matching_rules(select)?, matching_rules(ignore)?);
        let is_on = |rule: &&Rule| {
            let is_chosen = if selected.is_empty() {
                site.policy.severities.get(rule.id) != Some(&None)
            } else {
                selected.contains(&rule.id)
            };
            is_chosen && !ignored.contains(&rule.id)
        };
        let today = jiff::tz::Offset::UTC
            .to_datetime(jiff::Timestamp::now())
            .date();
        Ok(Self {
            rules: catalogue::ALL.iter().filter(is_on).collect(),
            site,
            repairs,
            today,
        })
    }

    pub fn needs_layers(&self) -> bool {
        self.rules
            .iter()
            .any(|rule| matches!(rule.reads, Reads::Files | Reads::Packages))
    }

    /// `format` is the output's, or nothing for an input that is judged as it stands.
    pub fn context<'a>(&'a self, image: &'a Image, format: Option<OutputFormat>) -> Context<'a> {
        Context::new(
            image,
            &self.site,
            &self.repairs,
            Capabilities::of(image, format),
        )
    }

    /// The repairs that are safe or were asked for.
    pub fn offers(&self, context: &Context, input: &str) -> Vec<Repair> {
        let repairs = self
            .run(context, input)
            .into_iter()
            .filter_map(|(_, repair)| repair);
        repairs
            .filter(|repair| repair.offer.is_safe || self.repairs.opts_into(repair.rule))
            .collect()
    }

    /// In the order of the rules. A waived finding comes without its repair.
    pub fn run(&self, context: &Context, input: &str) -> Vec<(Finding, Option<Repair>)> {
        let applies = |rule: &&&Rule| {
            !context.image.is_wheels() || matches!(rule.reads, Reads::Packages | Reads::Always)
        };
        let faults = self.rules.iter().filter(applies).flat_map(|rule| {
            (rule.check)(context)
                .into_iter()
                .map(move |fault| (*rule, fault))
        });
        faults
            .map(|(rule, fault)| self.judge(context, input, rule, fault))
            .collect()
    }

    fn judge(
        &self,
        context: &Context,
        input: &str,
        rule: &Rule,
        mut fault: Fault,
    ) -> (Finding, Option<Repair>) {
        if context.image.source.is_built()
            && fault.affects.is_some_and(Affects::is_decided_by_the_build)
        {
            fault.affects = Some(Affects::ALL);
        }
        let is_spared = fault
            .affects
            .is_some_and(|affects| affects.spares(self.site.runtime.as_ref()));
        let own = if is_spared {
            Severity::Note
        } else {
            fault.severity.unwrap_or(rule.severity)
        };
        let severity = self
            .site
            .policy
            .severities
            .get(rule.id)
            .copied()
            .flatten()
            .unwrap_or(own);
        let waivers = self
            .site
            .policy
            .waivers
            .iter()
            .filter(|waiver| waiver.covers(rule.id, input, &fault.subject));
        let latest = waivers.max_by_key(|waiver| waiver.expires);
        let in_force = latest.filter(|waiver| waiver.expires >= self.today);
        fault.details.extend(
            latest
                .filter(|_| in_force.is_none())
                .map(|waiver| format!("its waiver expired on {}", waiver.expires)),
        );
        let offer = fault.repair.filter(|_| in_force.is_none());
        let finding = Finding {
            rule: rule.id.into(),
            severity: if in_force.is_some() {
                Severity::Note
            } else {
                severity
            },
            message: fault.message,
            subject: fault.subject,
            effect: fault.effect,
            details: fault.details,
            runtimes: fault.affects.map(|affects| affects.description.into()),
            origin: fault.origin.and_then(|origin| build_step(context, &origin)),
            fix: offer.as_ref().map(|offer| Fix {
                description: offer.description.clone(),
                safe: offer.is_safe,
            }),
            advice: fault.advice,
            waiver: in_force.map(|waiver| format!("{} (until {})", waiver.reason, waiver.expires)),
        };
        (
            finding,
            offer.map(|offer| Repair {
                rule: rule.id,
                phase: rule.phase,
                offer,
            }),
        )
    }
}

fn build_step(context: &Context, origin: &Origin) -> Option<String> {
    let step = match origin {
        Origin::Variable(name) => History::of(context).step_of_variable(name)?,
        Origin::File(path) => {
            History::of(context).step_of_layer(context.rootfs.get_link(path)?.layer?)?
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
        assert_eq!(
            (current.severity, current.waiver.as_deref(), current.fix),
            (Note, Some("known (until 2999-01-01)"), None)
        );
        let expired = waived("expires = 2020-01-01");
        assert_eq!(
            (expired.severity, &*expired.details[0]),
            (Error, "its waiver expired on 2020-01-01")
        );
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
        assert_eq!(
            (finding.severity, finding.origin.as_deref()),
            (Warning, Some("ENV x=1 a.b=1"))
        );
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

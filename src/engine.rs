//! Runs the rules, and applies selection, severity, policy and waivers, so that no rule can forget them.

use jiff::civil::Date;

use crate::analysis::{Context, Wishes};
use crate::error::{Result, bail};
use crate::finding::{Finding, Fix, Severity};
use crate::rules::{self, Fault, Origin, Reads, Repair, Rule};
use crate::site::Site;
use crate::site::policy::Globs;
use crate::site::runtime::Affects;
use crate::subject::Subject;
use crate::text::suggestion;

pub struct Engine {
    pub site: Site,
    pub wishes: Wishes,
    rules: Vec<&'static Rule>,
    today: Date,
}

/// The ids that patterns name. `env` and `env-*` both name a family.
pub fn matching_rules(patterns: &[String]) -> Result<Vec<&'static str>> {
    let mut ids = Vec::new();
    for pattern in patterns.iter().map(|pattern| pattern.trim()) {
        let globs = Globs::parse([pattern, &format!("{}-*", pattern.trim_end_matches('-'))])?;
        let before = ids.len();
        ids.extend(rules::ids().into_iter().filter(|id| globs.matches(id)));
        if ids.len() == before {
            bail!("there is no rule `{pattern}`{}", suggestion(pattern, rules::ids()));
        }
    }
    Ok(ids)
}

impl Engine {
    pub fn new(site: Site, wishes: Wishes, select: &[String], ignore: &[String]) -> Result<Self> {
        let (selected, ignored) = (matching_rules(select)?, matching_rules(ignore)?);
        let is_on = |rule: &&Rule| {
            let is_chosen = if selected.is_empty() {
                site.policy.severities.get(rule.id) != Some(&None)
            } else {
                selected.contains(&rule.id)
            };
            is_chosen && !ignored.contains(&rule.id)
        };
        let today = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date();
        Ok(Self { rules: rules::ALL.iter().filter(is_on).collect(), site, wishes, today })
    }

    pub fn needs_layers(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule.reads, Reads::Files | Reads::Packages))
    }

    pub fn context<'a>(&'a self, subject: &'a Subject) -> Context<'a> {
        Context::new(subject, &self.site, &self.wishes)
    }

    /// In the order of the rules. A waived finding comes without its repair.
    pub fn run(&self, context: &Context, input: &str) -> Vec<(Finding, Option<Repair>)> {
        let applies =
            |rule: &&&Rule| !context.subject.is_wheels() || matches!(rule.reads, Reads::Packages | Reads::Always);
        let faults = self
            .rules
            .iter()
            .filter(applies)
            .flat_map(|rule| (rule.check)(context).into_iter().map(move |fault| (*rule, fault)));
        faults.map(|(rule, fault)| self.judge(context, input, rule, fault)).collect()
    }

    fn judge(&self, context: &Context, input: &str, rule: &Rule, mut fault: Fault) -> (Finding, Option<Repair>) {
        if context.subject.source.form.is_built() && fault.affects.is_some_and(Affects::is_decided_by_the_build) {
            fault.affects = Some(Affects::ALL);
        }
        let is_spared = fault.affects.is_some_and(|affects| affects.spares(self.site.runtime.as_ref()));
        let own = if is_spared { Severity::Note } else { fault.severity.unwrap_or(rule.severity) };
        let severity = self.site.policy.severities.get(rule.id).copied().flatten().unwrap_or(own);
        let waivers = self.site.policy.waivers.iter().filter(|waiver| waiver.covers(rule.id, input, &fault.subject));
        let latest = waivers.max_by_key(|waiver| waiver.expires);
        let in_force = latest.filter(|waiver| waiver.expires >= self.today);
        fault.details.extend(
            latest.filter(|_| in_force.is_none()).map(|waiver| format!("its waiver expired on {}", waiver.expires)),
        );
        let repair = fault.repair.filter(|_| in_force.is_none());
        let finding = Finding {
            rule: rule.id.into(),
            severity: if in_force.is_some() { Severity::Note } else { severity },
            message: fault.message,
            subject: fault.subject,
            effect: fault.effect,
            details: fault.details,
            runtimes: fault.affects.map(|affects| affects.description.into()),
            origin: fault.origin.and_then(|origin| build_step(context, &origin)),
            fix: repair.as_ref().map(|repair| Fix { description: repair.description.clone(), safe: repair.is_safe }),
            advice: fault.advice,
            waiver: in_force.map(|waiver| format!("{} (until {})", waiver.reason, waiver.expires)),
        };
        (finding, repair)
    }
}

fn build_step(context: &Context, origin: &Origin) -> Option<String> {
    let step = match origin {
        Origin::Variable(name) => context.history().step_of_variable(name)?,
        Origin::File(path) => context.history().step_of_layer(context.rootfs.get_link(path)?.layer?)?,
    };
    Some(step.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn invalid_name(case: Case) -> Finding {
        case.env(&["a.b=1"]).findings().into_iter().find(|finding| finding.rule == "env-invalid-name").unwrap()
    }

    #[test]
    fn a_waiver_holds_until_it_expires() {
        let waived = |rest: &str| {
            invalid_name(
                Case::new().site(&format!("[[policy.waiver]]\nrule = 'env-invalid-name'\nreason = 'known'\n{rest}")),
            )
        };
        let current = waived("expires = 2999-01-01\nsubject = 'a.*'");
        assert_eq!(
            (current.severity, current.waiver.as_deref(), current.fix),
            (Note, Some("known (until 2999-01-01)"), None)
        );
        let expired = waived("expires = 2020-01-01");
        assert_eq!((expired.severity, &*expired.details[0]), (Error, "its waiver expired on 2020-01-01"));
        assert_eq!(waived("expires = 2999-01-01\nimage = 'other.tar'").severity, Error);
    }

    #[test]
    fn policy_sets_severity_and_history_gives_the_step() {
        let finding = invalid_name(
            Case::new()
                .site("policy.severity.env-invalid-name = 'warning'")
                .history(&["/bin/sh -c #(nop)  ENV x=1 a.b=1", "ENV a.bc=2"]),
        );
        assert_eq!((finding.severity, finding.origin.as_deref()), (Warning, Some("ENV x=1 a.b=1")));
    }

    #[test]
    fn patterns_name_families_and_typos_are_caught() {
        let matching = |pattern: &str| matching_rules(&[pattern.into()]);
        assert_eq!(matching("jax").unwrap(), matching("jax-*").unwrap());
        assert_eq!(matching("env-secret").unwrap(), ["env-secret"]);
        assert!(matching("env-secrte").unwrap_err().to_string().contains("did you mean `env-secret`"));
    }
}

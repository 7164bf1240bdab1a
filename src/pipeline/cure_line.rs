//! The flags with which one more `fix` mends the errors of a report, and the errors that no flag mends.

use indexmap::IndexSet;

use super::flags::flags_of;
use super::job::Job;
use super::options::Options;
use crate::analysis::context::Context;
use crate::analysis::python::standing::Standings;
use crate::common::text::list;
use crate::formats::shell::quote::quote_if_needed;
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::engine::Judgement;

const RULES_SHOWN: usize = 4;

/// What to add to a `sifready fix`.
#[derive(Default)]
pub struct CureLine {
    flags: IndexSet<String>,
    needs_mend: bool,
    needs_run: bool,
    /// The rules of the errors that stay.
    left: IndexSet<String>,
}

impl CureLine {
    pub fn new(job: &Job, context: &Context, judgements: &[Judgement]) -> Self {
        let mut line = Self::default();
        for judged in judgements
            .iter()
            .filter(|judged| judged.finding.severity == Severity::Error)
        {
            let finding = &judged.finding;
            let is_mended = match &finding.fix {
                Some(fix) if fix.safe => true,
                Some(_) => line.add(format!("--apply {}", finding.rule)),
                None => line.add_remedy(job, Standings::of(context), judged),
            };
            if !is_mended {
                line.left.insert(finding.rule.clone());
            }
        }
        line
    }

    /// Adds `--mend` if that can try one of a finding's remedies, and else the flags of one that only the user may
    /// choose. Returns whether there is either.
    fn add_remedy(&mut self, job: &Job, standings: &Standings, judged: &Judgement) -> bool {
        let is_for_mend = |remedy: &&Remedy| remedy.is_for_mend(standings, &judged.finding.subject);
        let is_untried = |remedy: &&Remedy| match remedy {
            Remedy::System(_) => !(job.additions.mends && job.may_run),
            _ => !job.additions.mends,
        };
        if let Some(remedy) = judged.remedies.iter().filter(is_for_mend).find(is_untried) {
            self.needs_run |= matches!(remedy, Remedy::System(_));
            self.needs_mend = true;
            return true;
        }
        // Which build of a GPU framework to take is a decision that no line should make.
        let is_the_users = |remedy: &&Remedy| {
            !is_for_mend(remedy) && !matches!(remedy, Remedy::ReplaceBuild { .. })
        };
        match judged.remedies.iter().find(is_the_users) {
            Some(remedy) => self.add(remedy.flags()),
            None => false,
        }
    }

    fn add(&mut self, flags: String) -> bool {
        self.flags.insert(flags);
        true
    }

    pub fn is_empty(&self) -> bool {
        self.flags.is_empty() && !self.needs_mend
    }

    /// The whole command, with the flags of these options and then its own.
    pub fn command(&self, input: &str, sif: &str, options: &Options) -> String {
        let mut options = options.clone();
        options.mend |= self.needs_mend;
        options.run |= self.needs_run;
        let own: String = self.flags.iter().map(|flag| format!(" {flag}")).collect();
        format!(
            "sifready fix {} -o {}{}{own}",
            quote_if_needed(input),
            quote_if_needed(sif),
            flags_of(&options)
        )
    }

    /// Says what the commands leave broken, if they do.
    pub fn note(&self) -> Option<String> {
        let rules = list(&self.left, RULES_SHOWN);
        (!self.left.is_empty())
            .then(|| format!("`sifready fix` cannot mend {rules}: see the advice above"))
    }
}

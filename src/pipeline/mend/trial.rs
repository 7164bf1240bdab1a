//! One state of an image during a cure, and how the next is made of it: clone, apply, check.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::rc::Rc;

use super::assessment::{Assessment, Problem};
use super::ideas::Proposal;
use crate::additions::last_step::{Amendment, Applied, LastStep};
use crate::additions::system;
use crate::analysis::python::standing::{Standing, Standings};
use crate::common::error::{Result, bail};
use crate::common::text::list;
use crate::image::Image;
use crate::model::finding::Severity;
use crate::model::output::OutputFormat;
use crate::model::report::Change;
use crate::pipeline::job::Job;
use crate::repair::plan;
use crate::running::runner::Permission;

const CHANGES_SHOWN: usize = 100;

/// An image with some cures made.
pub struct State {
    /// The image before any wheel of the last step. Each trial starts here, so a wheel that was given up leaves nothing.
    base: Rc<Image>,
    amendment: Amendment,
    pub image: Image,
    pub applied: Applied,
    pub assessment: Assessment,
    /// The cures, each with its reason.
    pub changes: Vec<Change>,
}

/// What the trials of one input share.
pub struct Trials<'a, 'p> {
    pub job: &'a Job,
    pub last_step: &'a LastStep<'a>,
    pub permission: &'a mut Permission<'p>,
    /// The input's name, which waivers go by.
    pub input: &'a str,
    /// The packages that `--pip` has added.
    pub added: BTreeSet<String>,
    /// Those of them whose release the user left open.
    pub open_choices: BTreeSet<String>,
}

impl Trials<'_, '_> {
    /// The state before any cure. `image` is `base` after the last step.
    pub fn first_state(&mut self, base: Image, image: Image, applied: Applied) -> Result<State> {
        Ok(State {
            base: Rc::new(base),
            amendment: Amendment::default(),
            assessment: self.assess(&image)?,
            image,
            applied,
            changes: Vec::new(),
        })
    }

    /// The standings in which all that may move counts as a dependency. Without `--mend`, that is only what was added.
    pub fn freedom(&self, state: &State) -> Standings {
        let mut freedom = state.assessment.standings.clone();
        for (name, member) in &mut freedom.members {
            if self.open_choices.contains(name) {
                member.standing = Standing::Dependency;
            } else if !self.job.additions.mends && member.standing != Standing::Vendors {
                member.standing = Standing::Fixed;
            }
        }
        freedom
    }

    /// Makes a change and checks the result. The error says why that came to nothing.
    pub fn make(&mut self, from: &State, proposal: &Proposal, problem: &Problem) -> Result<State> {
        let freedom = self.freedom(from);
        let mut base = from.base.clone();
        let mut amendment = from.amendment.clone();
        let mut installed = Vec::new();
        if let Proposal::Build(line) = proposal {
            if !self.job.may_run {
                bail!("building it needs --run");
            }
            amendment.built.insert(line.name().to_owned());
        }
        match proposal {
            Proposal::Python(_) | Proposal::Build(_) => {
                let named = proposal
                    .requirements()
                    .iter()
                    .map(|line| (line.name().to_owned(), line.clone()));
                amendment.requirements.extend(named);
                amendment
                    .movable
                    .extend(amendment.requirements.keys().cloned());
                amendment
                    .movable
                    .extend(freedom.names_of(Standing::Dependency).cloned());
            }
            Proposal::System(needs) => {
                let image = Rc::make_mut(&mut base);
                installed =
                    system::install(&mut self.job.transaction(image, self.permission), needs)?;
                amendment.system.extend_from_slice(&installed);
            }
        }
        let mut image = Image::clone(&base);
        let applied = self.last_step.apply(
            &mut self.job.transaction(&mut image, self.permission),
            &amendment,
        )?;

        let context = self.job.engine.context(&image, None);
        ensure_fixed_packages_stay(&freedom, Standings::of(&context), proposal)?;
        // That spares the real imports, which take longer.
        let is_about_imports =
            !problem.broken_packages.is_empty() && problem.severity == Severity::Error;
        if self.job.may_run
            && installed.is_empty()
            && is_about_imports
            && from.assessment.imports_fail_alike_in(&context)
        {
            bail!("the fault stays");
        }
        drop(context);

        let assessment = self.assess(&image)?;
        let what = match proposal {
            Proposal::Python(_) | Proposal::Build(_) => {
                describe_moves(&from.assessment.standings, &assessment.standings, proposal)
            }
            Proposal::System(_) => format!(
                "install {} with the image's package manager",
                list(&installed, CHANGES_SHOWN)
            ),
        };
        let change = Change {
            rule: Some(problem.key.rule.clone()),
            description: format!("{what}, since {}", problem.message),
        };
        Ok(State {
            base,
            amendment,
            image,
            applied,
            assessment,
            changes: [&from.changes[..], &[change]].concat(),
        })
    }

    /// Checks an image. With `--run`, the real imports are tried in it as `fix` will write it, with its repairs.
    fn assess(&mut self, image: &Image) -> Result<Assessment> {
        let engine = &self.job.engine;
        let mut image = Cow::Borrowed(image);
        if self.job.may_run {
            let offers = |image: &Image| {
                engine.offers(&engine.context(image, Some(OutputFormat::Sif)), self.input)
            };
            plan::repair(image.to_mut(), offers)?;
        }
        let context = engine.context(&image, None);
        self.permission.try_out(&context);
        Ok(Assessment::new(&context, engine.run(&context, self.input)))
    }
}

/// Refuses a result in which the resolver has moved what must stay. It may do so with what an earlier `fix` added.
fn ensure_fixed_packages_stay(
    freedom: &Standings,
    after: &Standings,
    proposal: &Proposal,
) -> Result<()> {
    for (name, member) in &freedom.members {
        let has_moved = after
            .members
            .get(name)
            .is_some_and(|new| new.version != member.version);
        if has_moved && member.standing != Standing::Dependency && !proposal.names(name) {
            bail!("{name} would have to change too");
        }
    }
    Ok(())
}

/// Such as "take numpy 1.26.4 in place of 2.2.6".
fn describe_moves(before: &Standings, after: &Standings, proposal: &Proposal) -> String {
    let mut moves = Vec::new();
    for (name, new) in &after.members {
        match before.members.get(name) {
            None => moves.push(format!("{name} {}", new.version)),
            Some(old) if old.version != new.version => {
                moves.push(format!(
                    "{name} {} in place of {}",
                    new.version, old.version
                ));
            }
            Some(_) => {}
        }
    }
    if moves.is_empty() {
        return format!("install {proposal} again");
    }
    format!("take {}", list(moves, CHANGES_SHOWN))
}

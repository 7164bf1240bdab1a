//! The evaluator's own state, and how it follows two ways and joins them again.

use std::fmt::Display;
use std::mem;
use std::path::PathBuf;
use std::rc::Rc;

use tracing::debug;

use super::event::{Action, ShellEvent};
use super::state::{Outcome, ShellState, ShellText, ShellVariable};
use super::value::Value;
use crate::analysis::mounts::Mounts;
use crate::image::launcher::script_name::ScriptName;
use crate::image::rootfs::tree::Rootfs;

/// How deep commands, functions and scripts may nest. A script may start itself.
const MOST_DEPTH: usize = 96;
/// How much work one evaluator may do, in commands.
const MOST_STEPS: usize = 50_000;
/// Following two ways copies the variables. This many of them cost as much as a command.
const VARIABLES_PER_STEP: usize = 256;

/// What the evaluator is used for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The variables that Env scripts set. Programs are not followed, since they cannot change those.
    Variables,
    /// What a container starts. Programs are followed through `#!` lines and launchers into other scripts.
    Programs,
    /// A build, whose caller carries out each command.
    Build,
}

/// Where a command stands, which decides what its failure leads to.
#[derive(Clone, Copy)]
pub(super) struct Role {
    /// If it fails, the script ends with that failure.
    pub is_last: bool,
    /// Its outcome is tested, so `set -e` does not apply.
    pub is_tested: bool,
}

/// A way that has left the commands around it, and goes on further out.
pub(super) struct Jump {
    pub kind: JumpKind,
    pub state: ShellState,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum JumpKind {
    Continue,
    Break,
    Return,
    /// An `exit` that may succeed, or an `exec`.
    Exit,
}

/// Follows shell text in an image.
pub struct Evaluator<'a> {
    pub state: ShellState,
    pub events: Vec<ShellEvent>,
    /// The state in which a script started the stand-in for the job, if one did.
    pub at_hand_over: Option<ShellState>,
    /// The state in which the script ended that the job ends with. A tool's own wrapper does not count.
    pub at_end_of_script: Option<ShellState>,
    pub(super) mounts: Mounts<'a>,
    pub(super) rootfs: &'a Rootfs,
    pub(super) purpose: Purpose,
    pub(super) source: Rc<ShellText>,
    pub(super) jumps: Vec<Jump>,
    /// For each function that is running, the variables that its `local` has hidden.
    pub(super) hidden_by_locals: Vec<Vec<(String, ShellVariable)>>,
    /// The paths that scripts have written to, and that the image therefore says nothing about.
    pub(super) written: Vec<PathBuf>,
    /// The variable whose new value is being expanded.
    pub(super) assigning: Option<String>,
    /// How the last command substitution ended, which is how an assignment does.
    pub(super) last_substitution: Outcome,
    /// The job fails if the shell that is being followed does.
    pub(super) is_decisive: bool,
    pub(super) is_in_child: bool,
    /// A script that started this shell tolerates its failure.
    pub(super) is_tolerated: bool,
    steps: usize,
    depth: usize,
}

impl Role {
    /// That of a whole script.
    pub const LAST: Self = Self {
        is_last: true,
        is_tested: false,
    };
    pub const CONDITION: Self = Self {
        is_last: false,
        is_tested: true,
    };

    /// The role of a command that another follows.
    pub fn inner(self) -> Self {
        Self {
            is_last: false,
            ..self
        }
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(mounts: Mounts<'a>, purpose: Purpose, state: ShellState) -> Self {
        Self {
            state,
            events: Vec::new(),
            at_hand_over: None,
            at_end_of_script: None,
            mounts,
            rootfs: &mounts.image.rootfs,
            purpose,
            source: Rc::new(ShellText {
                name: ScriptName::Command,
                text: String::new(),
                is_computed: false,
            }),
            jumps: Vec::new(),
            hidden_by_locals: Vec::new(),
            written: Vec::new(),
            assigning: None,
            last_substitution: Outcome::Unknown,
            is_decisive: true,
            is_in_child: false,
            is_tolerated: false,
            steps: 0,
            depth: 0,
        }
    }

    pub(super) fn report(&mut self, action: Action) {
        let (source, is_certain) = (self.source.clone(), self.state.is_certain);
        self.events.push(ShellEvent {
            action,
            source,
            is_certain,
            is_in_child: self.is_in_child,
        });
    }

    /// Accounts for code that cannot be followed. `why` is for the log.
    pub(super) fn lose_track(&mut self, why: impl Display) {
        debug!("{} is not followed in full: {why}", self.source.name);
        self.steps += self.state.variables.len() / VARIABLES_PER_STEP;
        self.state.lose_track();
        self.report(Action::LoseTrack);
    }

    /// Takes one step, one level deeper. Past the limits it gives up, and nothing is certain from then on.
    pub(super) fn step(&mut self, run: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.steps += 1;
        if self.is_exhausted() || self.depth >= MOST_DEPTH {
            if !self.state.has_other_functions {
                self.lose_track("it is too long, or nests too deep");
            }
            self.state.is_certain = false;
            return Outcome::Unknown;
        }
        self.depth += 1;
        let outcome = run(self);
        self.depth -= 1;
        outcome
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.steps > MOST_STEPS
    }

    /// Whether the job fails if a command in this role does.
    pub(super) fn is_fatal(&self, role: Role) -> bool {
        self.is_decisive
            && (role.is_last || (self.state.options.exits_on_failure && !role.is_tested))
    }

    /// Whether the script is written to go on after a command in this role has failed.
    pub(super) fn tolerates(&self, role: Role) -> bool {
        self.is_tolerated || (role.is_tested && !role.is_last)
    }

    /// Follows the way that the outcome chooses, or both where it is not known.
    pub(super) fn branch(
        &mut self,
        outcome: Outcome,
        on_success: impl FnOnce(&mut Self) -> Outcome,
        on_failure: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        match outcome {
            _ if !self.state.is_reachable => return outcome,
            Outcome::Success => return on_success(self),
            Outcome::Failure => return on_failure(self),
            Outcome::Unknown => {}
        }

        let (was_certain, earlier_jumps) = (self.state.is_certain, self.jumps.len());
        self.steps += self.state.variables.len() / VARIABLES_PER_STEP;
        self.state.is_certain = false;
        let before = self.state.clone();
        self.state.last_outcome = on_success(self);
        let after_success = mem::replace(&mut self.state, before);
        self.state.last_outcome = on_failure(self);
        self.state.join(after_success);
        self.state.is_certain =
            was_certain && self.jumps.len() == earlier_jumps && !self.is_exhausted();
        self.state.last_outcome
    }

    /// Follows something that may or may not run.
    pub(super) fn perhaps(&mut self, run: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.branch(Outcome::Unknown, run, |_| Outcome::Unknown)
    }

    /// Leaves the commands around this one.
    pub(super) fn jump(&mut self, kind: JumpKind, outcome: Outcome) -> Outcome {
        let state = ShellState {
            last_outcome: outcome,
            ..self.state.clone()
        };
        self.jumps.push(Jump { kind, state });
        self.state.is_reachable = false;
        outcome
    }

    /// Ends the shell with an error. Such a run has failed anyway, so what follows stays as certain as it was.
    pub(super) fn fail(&mut self, why: impl Display) -> Outcome {
        if !self.state.is_certain || self.is_in_child && !self.is_decisive {
            return if self.is_decisive {
                self.drop_way()
            } else {
                self.jump(JumpKind::Exit, Outcome::Failure)
            };
        }
        debug!("{} ends with an error: {why}", self.source.name);
        self.report(Action::Fail(why.to_string()));
        // Its users may give it what it lacks, so the rest is still followed.
        self.state.is_certain = false;
        Outcome::Failure
    }

    fn drop_way(&mut self) -> Outcome {
        self.state.is_reachable = false;
        Outcome::Failure
    }

    /// Follows something that jumps of these kinds end, and joins those ways to the one that runs to its end.
    pub(super) fn catching(
        &mut self,
        kinds: &[JumpKind],
        run: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let (was_certain, earlier_jumps) = (self.state.is_certain, self.jumps.len());
        self.state.last_outcome = run(self);

        let (caught, passing): (Vec<Jump>, Vec<Jump>) = self
            .jumps
            .drain(earlier_jumps..)
            .partition(|jump| kinds.contains(&jump.kind));
        if !caught.is_empty() {
            for jump in caught {
                self.state.join(jump.state);
            }
            self.state.is_certain = was_certain && passing.is_empty() && !self.is_exhausted();
        }
        self.jumps.extend(passing);
        self.state.last_outcome
    }

    /// Follows a subshell or another program, which begins in this state. Returns the state in which it ends.
    pub(super) fn in_child(
        &mut self,
        start: ShellState,
        role: Role,
        run: impl FnOnce(&mut Self) -> Outcome,
    ) -> ShellState {
        let outer = (self.is_decisive, self.is_tolerated, self.is_in_child);
        (self.is_decisive, self.is_tolerated, self.is_in_child) =
            (self.is_fatal(role), self.tolerates(role), true);
        let hidden = mem::take(&mut self.hidden_by_locals);
        let parent = mem::replace(&mut self.state, start);

        self.catching(
            &[
                JumpKind::Continue,
                JumpKind::Break,
                JumpKind::Return,
                JumpKind::Exit,
            ],
            run,
        );
        let mut end = mem::replace(&mut self.state, parent);
        if !end.is_reachable {
            end.last_outcome = Outcome::Failure;
        }
        self.state.output = self.state.output.take().and(end.output.clone());

        self.hidden_by_locals = hidden;
        (self.is_decisive, self.is_tolerated, self.is_in_child) = outer;
        end
    }

    /// Follows something whose events stand in another text.
    pub(super) fn reading(
        &mut self,
        source: Rc<ShellText>,
        run: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let outer = mem::replace(&mut self.source, source);
        let outcome = run(self);
        self.source = outer;
        outcome
    }

    /// Adds to what a command substitution has printed.
    pub(super) fn print(&mut self, text: &Value) {
        self.state.output = self
            .state
            .output
            .as_ref()
            .map(|output| output.followed_by(text));
    }
}

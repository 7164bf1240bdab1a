//! Lists, pipelines and compound commands: which commands run, and in which order.

use std::mem;
use std::path::PathBuf;
use std::rc::Rc;

use super::evaluator::{Evaluator, JumpKind, Purpose, Role};
use super::event::{Action, AssignmentForm};
use super::state::{Function, Outcome, ShellText, ShellVariable};
use super::value::Value;
use crate::formats::shell::parse::parse;
use crate::formats::shell::syntax::{
    AndOr, CaseArm, CommandKind, Connector, List, Pipeline, Redirection, RedirectionKind,
    ShellCommand,
};
use crate::formats::shell::word::Word;
use crate::image::launcher::script_name::ScriptName;

/// How often a loop whose course is known goes round. After that, it may go round any number of times.
const MOST_ROUNDS: usize = 256;

impl Evaluator<'_> {
    /// Follows a script in the current shell, as `.` does.
    pub fn source_text(&mut self, name: ScriptName, text: &str) {
        self.catching(&[JumpKind::Return, JumpKind::Exit], |shell| {
            shell.run_text(name, text, Role::LAST)
        });
        // The next script is sourced however this one ends.
        self.state.is_reachable = true;
        self.state.is_certain = !self.is_exhausted();
    }

    /// Follows one simple command that the caller has parsed.
    pub fn run_words(&mut self, words: &[Word]) -> Outcome {
        self.run_simple(words, Role::LAST)
    }

    pub(super) fn run_text(&mut self, name: ScriptName, text: &str, role: Role) -> Outcome {
        self.run_source(
            ShellText {
                name,
                text: text.into(),
                is_computed: false,
            },
            role,
        )
    }

    /// Follows text that the current script has computed or holds in a substitution.
    pub(super) fn run_computed(&mut self, text: &str, role: Role) -> Outcome {
        self.run_source(
            ShellText {
                name: self.source.name.clone(),
                text: text.into(),
                is_computed: true,
            },
            role,
        )
    }

    fn run_source(&mut self, source: ShellText, role: Role) -> Outcome {
        let tree = parse(&source.text);
        self.reading(Rc::new(source), |shell| match tree {
            Ok(tree) => shell.run_list(&tree.list, role),
            Err(error) => {
                shell.lose_track(format_args!("line {} {}", error.line, error.problem));
                Outcome::Unknown
            }
        })
    }

    pub(super) fn run_list(&mut self, list: &[AndOr], role: Role) -> Outcome {
        let mut outcome = Outcome::Success;
        for (position, item) in list.iter().enumerate() {
            if !self.state.is_reachable {
                break;
            }
            outcome = if item.is_background {
                self.in_child(self.state.clone(), role.inner(), |shell| {
                    shell.run_and_or(item, Role::LAST)
                });
                Outcome::Success
            } else {
                self.run_and_or(
                    item,
                    if position + 1 == list.len() {
                        role
                    } else {
                        role.inner()
                    },
                )
            };
            self.state.last_outcome = outcome;
        }
        outcome
    }

    fn run_and_or(&mut self, item: &AndOr, role: Role) -> Outcome {
        // From this pipeline on, only `&&` follows, so a failure is that of the whole.
        let first_decisive = item
            .rest
            .iter()
            .rposition(|(connector, _)| *connector == Connector::Or)
            .map_or(0, |last| last + 1);
        let role_at = |position: usize, pipeline: &Pipeline| match position {
            _ if position == item.rest.len() => role,
            _ => Role {
                is_last: role.is_last && position >= first_decisive && !is_a_test(pipeline),
                is_tested: true,
            },
        };
        // Where a failure ends the job anyway, the rest is followed as if the command had worked.
        let presume = |shell: &Self, outcome: Outcome, role: Role| match outcome {
            Outcome::Unknown if role.is_tested && shell.is_fatal(role) => Outcome::Success,
            other => other,
        };

        let mut last_role = role_at(0, &item.first);
        let mut outcome = self.run_pipeline(&item.first, last_role);
        let mut is_presumed = false;
        for (position, (connector, pipeline)) in (1..).zip(&item.rest) {
            let earlier = presume(self, outcome, last_role);
            is_presumed |= earlier != outcome;
            last_role = role_at(position, pipeline);
            self.state.last_outcome = earlier;
            let run = |shell: &mut Self| shell.run_pipeline(pipeline, last_role);
            outcome = match connector {
                Connector::And => self.branch(earlier, run, |_| Outcome::Failure),
                Connector::Or => self.branch(earlier, |_| Outcome::Success, run),
            };
        }
        if is_presumed {
            outcome.or(Outcome::Failure)
        } else {
            outcome
        }
    }

    fn run_pipeline(&mut self, pipeline: &Pipeline, role: Role) -> Outcome {
        let role = if pipeline.is_negated {
            Role::CONDITION
        } else {
            role
        };
        let outcome = match &pipeline.commands[..] {
            [only] => self.run_command(only, role),
            commands => {
                for (position, command) in commands.iter().enumerate() {
                    let own_role = if position + 1 == commands.len() {
                        role
                    } else {
                        Role::CONDITION
                    };
                    self.in_child(self.state.clone(), own_role, |shell| {
                        shell.run_command(command, Role::LAST)
                    });
                }
                self.state.output = self.state.output.as_ref().map(|_| Value::unknown());
                Outcome::Unknown
            }
        };
        if pipeline.is_negated {
            outcome.negated()
        } else {
            outcome
        }
    }

    pub(super) fn run_command(&mut self, command: &ShellCommand, role: Role) -> Outcome {
        self.step(|shell| {
            shell.with_redirections(command, role, |shell, role| match &command.kind {
                CommandKind::Simple(words) => {
                    let outcome = shell.run_simple(words, role);
                    shell.check_errexit(outcome, role)
                }
                CommandKind::Group(list) => shell.run_list(list, role),
                CommandKind::Subshell(list) => {
                    let inside = Role {
                        is_last: true,
                        ..role
                    };
                    let outcome = shell
                        .in_child(shell.state.clone(), role, |shell| {
                            shell.run_list(list, inside)
                        })
                        .last_outcome;
                    shell.check_errexit(outcome, role)
                }
                CommandKind::If(branches, otherwise) => shell.run_if(branches, otherwise, role),
                CommandKind::While {
                    condition,
                    body,
                    is_until,
                } => shell.run_while(condition, body, *is_until, role.inner()),
                CommandKind::For { name, words, body } => {
                    shell.run_for(name, words.as_deref(), body, role.inner())
                }
                CommandKind::Case(word, arms) => {
                    let value = shell.expand_joined(word);
                    shell.run_arms(&value, arms, role)
                }
                CommandKind::Function(name, body) => {
                    let function = Function {
                        body: body.clone(),
                        source: shell.source.clone(),
                        is_certain: true,
                    };
                    Rc::make_mut(&mut shell.state.functions).insert(name.clone(), function);
                    Outcome::Success
                }
                CommandKind::Conditional(words) => shell.conditional(words),
                CommandKind::Arithmetic(expression) => {
                    shell.arithmetic(expression);
                    Outcome::Unknown
                }
            })
        })
    }

    /// Ends the shell after a failure, under `set -e`.
    fn check_errexit(&mut self, outcome: Outcome, role: Role) -> Outcome {
        let ends_here =
            self.state.is_reachable && self.state.options.exits_on_failure && !role.is_tested;
        if ends_here && outcome == Outcome::Failure {
            self.fail("a command fails under `set -e`")
        } else {
            outcome
        }
    }

    /// Reports the files that a command's redirections write to, and follows the command.
    fn with_redirections(
        &mut self,
        command: &ShellCommand,
        role: Role,
        run: impl FnOnce(&mut Self, Role) -> Outcome,
    ) -> Outcome {
        let mut may_fail = false;
        let mut hides_errors = false;
        let mut targets = Vec::new();
        for Redirection {
            descriptor,
            kind,
            target,
        } in &command.redirections
        {
            let target = self.expand_joined(target);
            let is_discarded = target.known() == Some("/dev/null");
            hides_errors |= is_discarded && *descriptor == Some(2);
            may_fail |= !is_discarded && *kind != RedirectionKind::Duplicate;
            if matches!(kind, RedirectionKind::Write | RedirectionKind::Append) && !is_discarded {
                targets.push(target);
            }
        }

        // A script that hides a command's errors and goes on expects them.
        let is_tolerated = self.is_tolerated || (hides_errors && !self.is_fatal(role));
        let outer = mem::replace(&mut self.is_tolerated, is_tolerated);
        for target in targets {
            let target = self.absolute(&target);
            self.written.extend(target.possible().map(PathBuf::from));
            self.report(Action::Redirect {
                target,
                is_tolerated: self.tolerates(role),
            });
        }

        let is_silenced = command
            .redirections
            .iter()
            .any(|redirection| redirection.descriptor == Some(1));
        let output = self.state.output.clone();
        let outcome = run(self, role);
        if is_silenced {
            self.state.output = output;
        }
        self.is_tolerated = outer;
        if may_fail && outcome == Outcome::Success && self.purpose != Purpose::Build {
            Outcome::Unknown
        } else {
            outcome
        }
    }

    fn run_if(&mut self, branches: &[(List, List)], otherwise: &List, role: Role) -> Outcome {
        let Some(((condition, body), later)) = branches.split_first() else {
            return self.run_list(otherwise, role);
        };
        let outcome = self.run_list(condition, Role::CONDITION);
        self.branch(
            outcome,
            |shell| shell.run_list(body, role),
            |shell| shell.step(|shell| shell.run_if(later, otherwise, role)),
        )
    }

    fn run_arms(&mut self, value: &Value, arms: &[CaseArm], role: Role) -> Outcome {
        for (position, arm) in arms.iter().enumerate() {
            let outcome = self.matches_any(value, &arm.patterns);
            if outcome == Outcome::Failure {
                continue;
            }
            let later = &arms[position + 1..];
            let run_body = |shell: &mut Self| {
                if !arm.falls_through {
                    return shell.run_list(&arm.body, role);
                }
                shell.run_list(&arm.body, role.inner());
                for arm in later {
                    shell.perhaps(|shell| shell.run_list(&arm.body, role.inner()));
                }
                Outcome::Unknown
            };
            return self.branch(outcome, run_body, |shell| {
                shell.step(|shell| shell.run_arms(value, later, role))
            });
        }
        Outcome::Success
    }

    fn run_while(&mut self, condition: &List, body: &List, is_until: bool, role: Role) -> Outcome {
        let goes_on = |shell: &mut Self| {
            let outcome = shell.run_list(condition, Role::CONDITION);
            if is_until { outcome.negated() } else { outcome }
        };
        self.catching(&[JumpKind::Break], |shell| {
            for _ in 0..MOST_ROUNDS {
                let earlier_jumps = shell.jumps.len();
                match goes_on(shell) {
                    Outcome::Failure => return Outcome::Unknown,
                    Outcome::Unknown => break,
                    Outcome::Success => shell.run_round(body, role),
                };
                // A loop such as `while true`, which only a test inside it ends.
                if shell.jumps.len() > earlier_jumps || !shell.state.is_reachable {
                    break;
                }
            }
            shell.run_unknown_rounds(&|shell| {
                shell.run_round(body, role);
                goes_on(shell)
            })
        })
    }

    fn run_for(&mut self, name: &str, words: Option<&[Word]>, body: &List, role: Role) -> Outcome {
        let fields = match words {
            Some(words) => self.expand_all(words),
            None => self.state.parameters.clone(),
        };
        let round = |shell: &mut Self, value: &Value| {
            shell.assign_computed(name, value.clone(), AssignmentForm::Other);
            shell.run_round(body, role)
        };
        let known_rounds = fields.certain_length().min(MOST_ROUNDS);
        self.catching(&[JumpKind::Break], |shell| {
            let mut outcome = Outcome::Success;
            for value in &fields.values[..known_rounds] {
                if shell.state.is_reachable {
                    outcome = round(shell, value);
                }
            }
            if known_rounds < fields.values.len() {
                let any = fields.values[known_rounds..]
                    .iter()
                    .fold(Value::unknown(), Value::or);
                outcome = shell.run_unknown_rounds(&|shell| round(shell, &any));
            }
            outcome
        })
    }

    fn run_round(&mut self, body: &List, role: Role) -> Outcome {
        self.catching(&[JumpKind::Continue], |shell| shell.run_list(body, role))
    }

    /// Follows a loop that may go round any number of times. What a second round still changes may be anything.
    fn run_unknown_rounds(&mut self, round: &dyn Fn(&mut Self) -> Outcome) -> Outcome {
        let before = self.state.variables.clone();
        self.perhaps(round);
        let after_one = self.state.variables.clone();
        if before == after_one {
            return Outcome::Unknown;
        }

        self.perhaps(round);
        for (name, variable) in self.state.variables.clone().iter() {
            if after_one.get(name) != Some(variable) {
                let value = variable.value.clone().or(&Value::unknown());
                self.state.put(
                    name,
                    ShellVariable {
                        value,
                        ..ShellVariable::clone(variable)
                    },
                );
            }
        }
        Outcome::Unknown
    }
}

/// Whether a pipeline only asks a question, so that its failure is no fault.
fn is_a_test(pipeline: &Pipeline) -> bool {
    match pipeline.commands.last().map(|command| &command.kind) {
        Some(CommandKind::Simple(words)) if !pipeline.is_negated => words
            .first()
            .and_then(Word::literal)
            .is_some_and(|name| super::command_line::is_a_question(&name)),
        _ => true,
    }
}

//! `test`, `[`, `[[` and the patterns of `case`.

use super::evaluator::Evaluator;
use super::state::Outcome;
use super::value::{PartialText, Value};
use crate::formats::shell::word::Word;

impl Evaluator<'_> {
    /// Evaluates the arguments of `test`. As in POSIX, their number decides how they are read.
    pub(super) fn test(&self, arguments: &[Value]) -> Outcome {
        let texts: Vec<Option<&str>> = arguments.iter().map(Value::known).collect();
        match (&texts[..], arguments) {
            ([], _) => Outcome::Failure,
            (_, [only]) => is_empty(only).negated(),
            ([_, Some(operator), _], [left, _, right]) if is_binary(operator) => {
                compare(left, operator, right)
            }
            ([Some("!"), ..], [_, rest @ ..]) if rest.len() <= 3 => self.test(rest).negated(),
            ([Some("-z"), _], [_, operand]) => is_empty(operand),
            ([Some("-n"), _], [_, operand]) => is_empty(operand).negated(),
            ([Some(operator), _], [_, operand]) if is_about_a_file(operator) => Outcome::of_all(
                operand
                    .alternatives()
                    .iter()
                    .map(|name| self.test_file(operator, name.known()?)),
            ),
            _ if arguments.len() > 3 && arguments.len() < 16 => self.test_joined(arguments, &texts),
            _ => Outcome::Unknown,
        }
    }

    /// Evaluates tests that `-o` or `-a` joins.
    fn test_joined(&self, arguments: &[Value], texts: &[Option<&str>]) -> Outcome {
        let position_of = |operator| {
            texts
                .iter()
                .position(|text| *text == Some(operator))
                .filter(|_| !texts.contains(&Some("(")))
        };
        match (position_of("-o"), position_of("-a")) {
            (Some(or), _) => either(self.test(&arguments[..or]), self.test(&arguments[or + 1..])),
            (None, Some(and)) => both(
                self.test(&arguments[..and]),
                self.test(&arguments[and + 1..]),
            ),
            (None, None) => Outcome::Unknown,
        }
    }

    /// Evaluates `[[ … ]]`. One with brackets or a regex is not evaluated.
    pub(super) fn conditional(&mut self, words: &[Word]) -> Outcome {
        let is = |word: &Word, sign: &str| {
            word.parts.iter().all(|part| !part.is_quoted) && word.literal().as_deref() == Some(sign)
        };
        if words.iter().any(|word| is(word, "(") || is(word, "=~")) {
            for word in words {
                self.expand_joined(word);
            }
            return Outcome::Unknown;
        }

        let mut any = Outcome::Failure;
        for alternative in words.split(|word| is(word, "||")) {
            let mut all = Outcome::Success;
            for term in alternative.split(|word| is(word, "&&")) {
                let negations = term.iter().take_while(|word| is(word, "!")).count();
                let outcome = match &term[negations..] {
                    [left, sign, pattern] if is(sign, "==") || is(sign, "=") || is(sign, "!=") => {
                        let value = self.expand_joined(left);
                        let matches = self.matches_any(&value, std::slice::from_ref(pattern));
                        if is(sign, "!=") {
                            matches.negated()
                        } else {
                            matches
                        }
                    }
                    others => {
                        let values: Vec<Value> =
                            others.iter().map(|word| self.expand_joined(word)).collect();
                        self.test(&values)
                    }
                };
                all = both(
                    all,
                    if negations % 2 == 1 {
                        outcome.negated()
                    } else {
                        outcome
                    },
                );
            }
            any = either(any, all);
        }
        any
    }

    /// Whether a value matches one of these patterns.
    pub(super) fn matches_any(&mut self, value: &Value, patterns: &[Word]) -> Outcome {
        let mut outcome = Outcome::Failure;
        for word in patterns {
            let matches = match self.expand_pattern(word) {
                // `*` matches even what is not known.
                Some(pattern) if pattern.matches_everything() => Outcome::Success,
                Some(pattern) => Outcome::of_all(
                    value
                        .alternatives()
                        .iter()
                        .map(|text| Some(pattern.matches(text.known()?))),
                ),
                None => Outcome::Unknown,
            };
            outcome = either(outcome, matches);
        }
        outcome
    }
}

fn is_binary(operator: &str) -> bool {
    matches!(
        operator,
        "=" | "==" | "!=" | "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge" | "-a" | "-o"
    )
}

fn is_about_a_file(operator: &str) -> bool {
    matches!(
        operator,
        "-e" | "-d" | "-f" | "-s" | "-x" | "-r" | "-w" | "-L" | "-h"
    )
}

fn is_empty(value: &Value) -> Outcome {
    Outcome::of_all(value.alternatives().iter().map(PartialText::is_empty))
}

fn compare(left: &Value, operator: &str, right: &Value) -> Outcome {
    let holds = |left: &PartialText, right: &PartialText| {
        let (left, right) = (left.known()?, right.known()?);
        let order = || Some(left.parse::<i64>().ok()?.cmp(&right.parse().ok()?));
        match operator {
            "=" => Some(left == right),
            // dash does not know it, and the test then fails whatever the texts are.
            "==" => (left != right).then_some(false),
            "!=" => Some(left != right),
            "-eq" => Some(order()?.is_eq()),
            "-ne" => Some(order()?.is_ne()),
            "-lt" => Some(order()?.is_lt()),
            "-le" => Some(order()?.is_le()),
            "-gt" => Some(order()?.is_gt()),
            "-ge" => Some(order()?.is_ge()),
            _ => None,
        }
    };
    Outcome::of_all(
        left.alternatives()
            .iter()
            .flat_map(|left| right.alternatives().iter().map(|right| holds(left, right))),
    )
}

fn either(one: Outcome, other: Outcome) -> Outcome {
    if one == Outcome::Success || other == Outcome::Success {
        Outcome::Success
    } else {
        one.or(other)
    }
}

fn both(one: Outcome, other: Outcome) -> Outcome {
    either(one.negated(), other.negated()).negated()
}

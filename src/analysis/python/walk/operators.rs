//! Comparisons, and the arithmetic that versions and paths need.

use std::cmp::Ordering;

use ruff_python_ast::{self as ast, CmpOp, Operator};

use super::paths;
use super::value::Value;
use super::walker::{Flow, Walker};

impl Walker<'_> {
    /// Evaluates a chain such as `a < b <= c`.
    pub fn comparison(&mut self, comparison: &ast::ExprCompare) -> Flow<Value> {
        let mut left = self.evaluate(&comparison.left)?;
        for (operator, right) in comparison.ops.iter().zip(&comparison.comparators) {
            let right = self.evaluate(right)?;
            match self.compare(&left, *operator, &right) {
                Some(true) => left = right,
                answer => return Ok(Value::from_truth(answer)),
            }
        }
        Ok(Value::Bool(true))
    }

    /// Returns the result of one comparison, or `None` if it is unknown.
    fn compare(&mut self, left: &Value, operator: CmpOp, right: &Value) -> Option<bool> {
        Some(match operator {
            CmpOp::Eq => self.noting_recognition(left, left.equals(right))?,
            CmpOp::NotEq => !left.equals(right)?,
            CmpOp::Is => is_identical(left, right)?,
            CmpOp::IsNot => !is_identical(left, right)?,
            CmpOp::In => self.contains(right, left)?,
            CmpOp::NotIn => !self.contains(right, left)?,
            CmpOp::Lt => order(left, right)?.is_lt(),
            CmpOp::LtE => order(left, right)?.is_le(),
            CmpOp::Gt => order(left, right)?.is_gt(),
            CmpOp::GtE => order(left, right)?.is_ge(),
        })
    }

    /// Applies a binary operator to numbers, texts, sequences or paths. Any other result is unknown.
    pub fn arithmetic(&mut self, left: &Value, operator: Operator, right: &Value) -> Flow<Value> {
        let result = match (left, operator, right) {
            (Value::Text(start), Operator::Add, Value::Text(end)) => {
                Some(Value::text(&format!("{start}{end}")))
            }
            (Value::Int(one), Operator::Add, Value::Int(other)) => {
                one.checked_add(*other).map(Value::Int)
            }
            (Value::Int(one), Operator::Sub, Value::Int(other)) => {
                one.checked_sub(*other).map(Value::Int)
            }
            (Value::Sequence(start), Operator::Add, Value::Sequence(_)) => {
                let parts = left.items().zip(right.items());
                parts.map(|(first, second)| {
                    Value::sequence(start.is_tuple, [first, second].concat())
                })
            }
            (Value::Path(folder), Operator::Div, _) => right
                .as_path()
                .map(|name| paths::path(&paths::join(folder, name))),
            (Value::Text(template), Operator::Mod, _) => {
                let arguments = right.items().unwrap_or_else(|| vec![right.clone()]);
                fill(template, "%s", &arguments)
                    .filter(|_| template.matches('%').count() == arguments.len())
            }
            _ => None,
        };
        match result {
            Some(value) => Ok(value),
            None => self.unknown(),
        }
    }
}

/// Puts each argument in the place of one field. Returns `None` if their numbers differ, or an argument is unknown.
pub fn fill(template: &str, field: &str, arguments: &[Value]) -> Option<Value> {
    if template.matches(field).count() != arguments.len() {
        return None;
    }
    let mut pieces = template.split(field);
    let mut text = pieces.next()?.to_owned();
    for (argument, piece) in arguments.iter().zip(pieces) {
        text += &argument.to_text()?;
        text += piece;
    }
    Some(Value::text(&text))
}

/// Returns what `is` gives, or `None` if that is unknown.
fn is_identical(left: &Value, right: &Value) -> Option<bool> {
    match (left, right) {
        (Value::None, _) | (_, Value::None) => left.equals(right),
        (Value::Bool(_), Value::Bool(_)) | (Value::Module(_), Value::Module(_)) => {
            left.equals(right)
        }
        _ => None,
    }
}

/// Compares two constants, or two tuples of them. Returns `None` if the order is unknown.
fn order(left: &Value, right: &Value) -> Option<Ordering> {
    let (Value::Sequence(one), Value::Sequence(other)) = (left, right) else {
        return order_of_constants(left, right);
    };
    // A list may stand for a set, where `<` asks for a subset.
    if !one.is_tuple || !other.is_tuple {
        return None;
    }
    let ones = left.items()?;
    let others = right.items()?;
    for (one, other) in ones.iter().zip(&others) {
        let ordering = order_of_constants(one, other)?;
        if ordering.is_ne() {
            return Some(ordering);
        }
    }
    Some(ones.len().cmp(&others.len()))
}

fn order_of_constants(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Int(one), Value::Int(other)) => Some(one.cmp(other)),
        (Value::Text(one), Value::Text(other)) => Some(one.cmp(other)),
        _ => None,
    }
}

//! Names, literals, conditions and comprehensions.

use std::rc::Rc;

use ruff_python_ast::{
    self as ast, BoolOp, Comprehension, Expr, FStringPart, InterpolatedStringElement, Number,
    UnaryOp,
};

use super::builtins::{builtin, is_flag_of_a_build};
use super::stack::with_room;
use super::value::{Dict, Scope, Value};
use super::walker::{Flow, Stop, Walker};
use crate::analysis::python::failure::Cause;

impl Walker<'_> {
    /// Returns the value of an expression, at the cost of one step.
    pub fn evaluate(&mut self, expression: &Expr) -> Flow<Value> {
        self.step()?;
        Ok(match expression {
            Expr::Name(name) => self.look_up(&name.id)?,
            Expr::StringLiteral(text) => Value::text(text.value.to_str()),
            Expr::NumberLiteral(ast::ExprNumberLiteral {
                value: Number::Int(number),
                ..
            }) => number.as_i64().map_or(Value::Unknown, Value::Int),
            Expr::BooleanLiteral(truth) => Value::Bool(truth.value),
            Expr::NoneLiteral(_) => Value::None,
            Expr::Lambda(_) => Value::Object,
            _ => with_room(|| self.compound(expression))?,
        })
    }

    /// Evaluates an expression that has others inside it.
    fn compound(&mut self, expression: &Expr) -> Flow<Value> {
        match expression {
            Expr::Attribute(attribute) => {
                let owner = self.evaluate(&attribute.value)?;
                self.attribute(&owner, &attribute.attr)
            }
            Expr::Subscript(subscript) => self.subscript(subscript),
            Expr::Call(call) => self.call_expression(call),
            Expr::Tuple(tuple) => Ok(self
                .elements(&tuple.elts)?
                .map_or(Value::Unknown, Value::tuple)),
            Expr::List(ast::ExprList { elts, .. }) | Expr::Set(ast::ExprSet { elts, .. }) => {
                Ok(self.elements(elts)?.map_or(Value::Unknown, Value::list))
            }
            Expr::Dict(dict) => self.dict(dict),
            Expr::FString(text) => self.formatted_text(text),
            Expr::BoolOp(operation) => self.and_or(operation.op, &operation.values),
            Expr::If(choice) => self.conditional(choice),
            Expr::Compare(comparison) => self.comparison(comparison),
            Expr::BinOp(operation) => {
                let left = self.evaluate(&operation.left)?;
                let right = self.evaluate(&operation.right)?;
                self.arithmetic(&left, operation.op, &right)
            }
            Expr::UnaryOp(operation) => {
                Ok(match (operation.op, self.evaluate(&operation.operand)?) {
                    (UnaryOp::Not, operand) => {
                        Value::from_truth(operand.truth().map(|truth| !truth))
                    }
                    (UnaryOp::USub, Value::Int(number)) => Value::Int(number.saturating_neg()),
                    _ => Value::Unknown,
                })
            }
            Expr::Named(named) => self.named_expression(named),
            Expr::ListComp(list) => self.comprehension(&list.generators, &[&list.elt]),
            Expr::SetComp(set) => self.comprehension(&set.generators, &[&set.elt]),
            Expr::DictComp(dict) => self.dict_comprehension(dict),
            // Nothing says that it is ever run to its end.
            Expr::Generator(lazy) => match self.comprehension(&lazy.generators, &[&lazy.elt]) {
                Err(Stop::Raise(_)) => self.unknown(),
                flow => flow,
            },
            Expr::Yield(ast::ExprYield {
                value: Some(value), ..
            }) => self.yield_value(value),
            Expr::Yield(_) | Expr::YieldFrom(_) => {
                self.run.frame.yielded = None;
                self.unknown()
            }
            _ => Ok(Value::Unknown),
        }
    }

    /// Returns the scopes of the running code, innermost first, without the module's.
    fn local_scopes(&self) -> impl Iterator<Item = &Rc<Scope>> {
        std::iter::successors(self.run.frame.locals.as_ref(), |scope| {
            scope.parent.as_ref()
        })
    }

    /// Evaluates `name := value`. Within a comprehension, that binds the name in a scope further out.
    fn named_expression(&mut self, named: &ast::ExprNamed) -> Flow<Value> {
        let value = self.evaluate(&named.value)?;
        if let Expr::Name(name) = &*named.target {
            let mut scopes = self.local_scopes().chain([&self.module().scope]).skip(1);
            if let Some(outer) = scopes.find(|scope| scope.get(&name.id).is_some()) {
                outer.bind(&name.id, Value::Unknown, false);
            }
        }
        self.assign(&named.target, value.clone())?;
        Ok(value)
    }

    /// Returns what a name stands for in the running code. One that is nowhere bound is unknown.
    fn look_up(&mut self, name: &str) -> Flow<Value> {
        if self.module().effects.rebound_names.contains(name) {
            return Ok(Value::Unknown);
        }
        let local = self.local_scopes().find_map(|scope| scope.get(name));
        let binding = local.or_else(|| self.global_binding(self.run.frame.module, name));
        if let Some(binding) = binding {
            if !binding.is_sure {
                self.may_raise();
            }
            return Ok(binding.value);
        }
        match builtin(name) {
            Some(value) => Ok(value),
            None if is_flag_of_a_build(name) && self.run.guards > 0 => {
                let cause = Cause::Raised {
                    class: "NameError".into(),
                    message: Some(name.into()),
                };
                Err(self.raise("NameError", cause))
            }
            None => self.unknown(),
        }
    }

    /// Evaluates the elements of a list or a call. Returns `None` if a starred one has unknown items.
    pub fn elements(&mut self, expressions: &[Expr]) -> Flow<Option<Vec<Value>>> {
        let mut values = Vec::with_capacity(expressions.len());
        let mut is_complete = true;
        for expression in expressions {
            let Expr::Starred(starred) = expression else {
                values.push(self.evaluate(expression)?);
                continue;
            };
            match self.evaluate(&starred.value)?.items() {
                Some(items) => {
                    self.spend(items.len())?;
                    values.extend(items);
                }
                None => is_complete = false,
            }
        }
        if is_complete {
            return Ok(Some(values));
        }
        for value in &values {
            self.give_away(value);
        }
        Ok(None)
    }

    fn dict(&mut self, literal: &ast::ExprDict) -> Flow<Value> {
        let dict = Dict::new();
        for item in &literal.items {
            let key = match &item.key {
                Some(key) => self.evaluate(key)?,
                None => Value::Unknown,
            };
            dict.set(&key, self.evaluate(&item.value)?, true);
        }
        Ok(Value::Dict(Rc::new(dict)))
    }

    /// Evaluates an f-string. It is unknown if a field is, or has a format.
    fn formatted_text(&mut self, literal: &ast::ExprFString) -> Flow<Value> {
        let mut pieces = Vec::new();
        for part in &literal.value {
            let elements = match part {
                FStringPart::Literal(text) => {
                    pieces.push(Some(text.value.to_string()));
                    continue;
                }
                FStringPart::FString(formatted) => &formatted.elements,
            };
            for element in elements {
                pieces.push(match element {
                    InterpolatedStringElement::Literal(text) => Some(text.value.to_string()),
                    InterpolatedStringElement::Interpolation(field) => {
                        let value = self.evaluate(&field.expression)?;
                        let is_plain = field.format_spec.is_none()
                            && field.debug_text.is_none()
                            && field.conversion.is_none();
                        if is_plain { value.to_text() } else { None }
                    }
                });
            }
        }
        let text: Option<String> = pieces.into_iter().collect();
        Ok(text.map_or(Value::Unknown, |text| Value::text(&text)))
    }

    /// Evaluates a chain of `and` or of `or`. What follows an unknown operand may not run.
    fn and_or(&mut self, operator: BoolOp, operands: &[Expr]) -> Flow<Value> {
        let Some((first, rest)) = operands.split_first() else {
            return Ok(Value::Unknown);
        };
        let value = self.evaluate(first)?;
        match value.truth() {
            _ if rest.is_empty() => Ok(value),
            Some(truth) if truth == operator.is_or() => Ok(value),
            Some(_) => with_room(|| self.and_or(operator, rest)),
            None => {
                self.perhaps(|walker| {
                    with_room(|| walker.and_or(operator, rest)).map(|other| other.forget_contents())
                })?;
                Ok(Value::Unknown)
            }
        }
    }

    /// Evaluates `a if test else b`.
    fn conditional(&mut self, choice: &ast::ExprIf) -> Flow<Value> {
        match self.evaluate(&choice.test)?.truth() {
            Some(true) => self.evaluate(&choice.body),
            Some(false) => self.evaluate(&choice.orelse),
            None => {
                for branch in [&choice.body, &choice.orelse] {
                    self.perhaps(|walker| {
                        walker.evaluate(branch).map(|value| value.forget_contents())
                    })?;
                }
                Ok(Value::Unknown)
            }
        }
    }

    fn dict_comprehension(&mut self, literal: &ast::ExprDictComp) -> Flow<Value> {
        let Some(key) = &literal.key else {
            return self.unknown();
        };
        let Some(keys_and_values) = self
            .comprehension(&literal.generators, &[key, &literal.value])?
            .items()
        else {
            return Ok(Value::Unknown);
        };
        let dict = Dict::new();
        for pair in keys_and_values.chunks_exact(2) {
            dict.set(&pair[0], pair[1].clone(), true);
        }
        Ok(Value::Dict(Rc::new(dict)))
    }

    /// Returns a list with the value of each of `element`'s expressions, for each round.
    fn comprehension(&mut self, clauses: &[Comprehension], element: &[&Expr]) -> Flow<Value> {
        let outer = self.run.frame.locals.clone();
        self.run.frame.locals = Some(Scope::inside(outer.clone()));
        let mut items = Some(Vec::new());
        let flow = self.comprehend(clauses, element, &mut items);
        self.run.frame.locals = outer;
        flow?;
        Ok(items.map_or(Value::Unknown, Value::list))
    }

    /// Runs a comprehension from this clause inwards. `items` becomes `None` once an element may or may not be among
    /// them.
    fn comprehend(
        &mut self,
        clauses: &[Comprehension],
        element: &[&Expr],
        items: &mut Option<Vec<Value>>,
    ) -> Flow {
        let Some((clause, inner)) = clauses.split_first() else {
            for expression in element {
                let value = self.evaluate(expression)?;
                match items {
                    Some(items) if self.is_certain() => items.push(value),
                    _ => *items = None,
                }
            }
            return Ok(());
        };
        let iterable = self.evaluate(&clause.iter)?;
        let round = |walker: &mut Self, item| {
            walker.assign(&clause.target, item)?;
            let passes = if clause.ifs.is_empty() {
                Some(true)
            } else {
                walker.and_or(BoolOp::And, &clause.ifs)?.truth()
            };
            if passes != Some(true) && !walker.is_certain() {
                *items = None;
            }
            with_room(|| match passes {
                Some(true) => walker.comprehend(inner, element, items),
                Some(false) => Ok(()),
                None => {
                    *items = None;
                    walker.perhaps(|walker| walker.comprehend(inner, element, items))
                }
            })
        };
        self.repeat(&iterable, round, &[])
    }

    /// Adds a value to what the running generator has yielded.
    fn yield_value(&mut self, expression: &Expr) -> Flow<Value> {
        let value = self.evaluate(expression)?;
        let is_certain = self.is_certain();
        match &mut self.run.frame.yielded {
            Some(yielded) if is_certain => yielded.push(value),
            yielded => *yielded = None,
        }
        Ok(Value::Unknown)
    }
}

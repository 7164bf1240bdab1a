//! Blocks, assignments, conditions and loops.

use ruff_python_ast::{self as ast, ElifElseClause, Expr, Pattern, Stmt};
use ruff_text_size::Ranged;

use super::search_path::is_search_path;
use super::stack::with_room;
use super::value::Value;
use super::walker::{Flow, Stop, Walker};

/// A longer loop is taken as one over unknown items.
const MOST_ROUNDS: usize = 512;

impl Walker<'_> {
    /// Runs statements in order.
    pub fn block(&mut self, statements: &[Stmt]) -> Flow {
        with_room(|| {
            for statement in statements {
                self.step()?;
                self.run.frame.offset = self.run.frame.text_start + statement.start();
                self.statement(statement)?;
            }
            Ok(())
        })
    }

    fn statement(&mut self, statement: &Stmt) -> Flow {
        match statement {
            Stmt::Import(import) => self.import_statement(import)?,
            Stmt::ImportFrom(import) => self.import_from_statement(import)?,
            Stmt::FunctionDef(function) => self.define_function(function)?,
            Stmt::ClassDef(class) => self.define_class(class)?,
            Stmt::Assign(assignment) => self.assignment(&assignment.targets, &assignment.value)?,
            Stmt::AnnAssign(assignment) => self.annotated_assignment(assignment)?,
            Stmt::AugAssign(assignment) => self.augmented_assignment(assignment)?,
            Stmt::TypeAlias(alias) => self.assign(&alias.name, Value::Unknown)?,
            Stmt::Delete(deletion) => {
                for target in &deletion.targets {
                    self.delete(target)?;
                }
            }
            Stmt::If(choice) => {
                self.choose(Some(&choice.test), &choice.body, &choice.elif_else_clauses)?
            }
            Stmt::For(repeat) => {
                let iterable = self.evaluate(&repeat.iter)?;
                let round = |walker: &mut Self, item| {
                    walker.assign(&repeat.target, item)?;
                    walker.block(&repeat.body)
                };
                self.repeat(&iterable, round, &repeat.orelse)?;
            }
            Stmt::While(repeat) => {
                self.evaluate(&repeat.test)?;
                self.repeat(
                    &Value::Unknown,
                    |walker, _| walker.block(&repeat.body),
                    &repeat.orelse,
                )?;
            }
            Stmt::Match(choice) => self.match_statement(choice)?,
            Stmt::Try(attempt) => self.try_statement(attempt)?,
            Stmt::With(with) => self.with_statement(with)?,
            Stmt::Raise(raise) => self.raise_statement(raise)?,
            Stmt::Assert(assertion) => {
                if self.evaluate(&assertion.test)?.truth() != Some(true) {
                    self.may_raise();
                }
            }
            Stmt::Return(result) => {
                let value = match &result.value {
                    Some(value) => self.evaluate(value)?,
                    None => Value::None,
                };
                return Err(Stop::Return(value));
            }
            Stmt::Break(_) => return Err(Stop::Break),
            Stmt::Continue(_) => return Err(Stop::Continue),
            Stmt::Expr(docstring) if docstring.value.is_string_literal_expr() => {}
            Stmt::Expr(expression) => {
                self.evaluate(&expression.value)?;
            }
            // A name that `global` or `nonlocal` lists is unknown wherever it is read.
            Stmt::Global(_) | Stmt::Nonlocal(_) | Stmt::Pass(_) | Stmt::IpyEscapeCommand(_) => {}
        }
        Ok(())
    }

    /// Evaluates an expression once, and assigns it to each target.
    fn assignment(&mut self, targets: &[Expr], expression: &Expr) -> Flow {
        let value = self.evaluate(expression)?;
        // An empty container of a module is a registry, which decorators and methods fill unseen.
        let is_exports = targets.iter().any(|target| {
            target
                .as_name_expr()
                .is_some_and(|name| name.id == "__all__")
        });
        if self.run.call_depth == 0 && value.truth() == Some(false) && !is_exports {
            value.forget_contents();
        }
        for target in targets {
            self.assign(target, value.clone())?;
        }
        Ok(())
    }

    /// Runs `a: T = b`. The annotation of a local variable is not evaluated.
    fn annotated_assignment(&mut self, assignment: &ast::StmtAnnAssign) -> Flow {
        if let Some(value) = &assignment.value {
            self.assignment(std::slice::from_ref(&assignment.target), value)?;
        }
        let is_local_variable = self.run.frame.locals.is_some() && !self.run.frame.is_class;
        if is_local_variable {
            Ok(())
        } else {
            self.annotation(&assignment.annotation)
        }
    }

    /// Runs `a += b` and its like. A list is extended in place.
    fn augmented_assignment(&mut self, assignment: &ast::StmtAugAssign) -> Flow {
        let old = self.evaluate(&assignment.target)?;
        let operand = self.evaluate(&assignment.value)?;
        if is_search_path(&old) {
            self.call_on_search_path("sys.path.extend", &[operand]);
            return Ok(());
        }
        if let Value::Sequence(list) = &old
            && !list.is_tuple
            && assignment.op.is_add()
        {
            self.call_method(&old, "extend", &[operand])?;
            return Ok(());
        }
        old.forget_contents();
        let new = self.arithmetic(&old, assignment.op, &operand)?;
        self.assign(&assignment.target, new)
    }

    /// Stores a value in a name, an attribute or an item, or unpacks it into several.
    pub fn assign(&mut self, target: &Expr, value: Value) -> Flow {
        match target {
            Expr::Name(name) => self.bind(&name.id, value),
            Expr::Attribute(attribute) => {
                let owner = self.evaluate(&attribute.value)?;
                self.set_attribute(&owner, Some(&attribute.attr), value);
            }
            Expr::Subscript(subscript) => {
                let container = self.evaluate(&subscript.value)?;
                let key = self.evaluate(&subscript.slice)?;
                self.set_item(&container, &key, value);
            }
            Expr::Tuple(ast::ExprTuple { elts, .. }) | Expr::List(ast::ExprList { elts, .. }) => {
                with_room(|| self.unpack(elts, &value))?;
            }
            Expr::Starred(starred) => with_room(|| self.assign(&starred.value, Value::Unknown))?,
            _ => {}
        }
        Ok(())
    }

    /// Assigns the items of a value to as many targets, or an unknown value to each.
    fn unpack(&mut self, targets: &[Expr], value: &Value) -> Flow {
        let items = match value.items() {
            Some(items) if items.len() == targets.len() => items,
            _ => vec![self.unknown()?; targets.len()],
        };
        for (target, item) in targets.iter().zip(items) {
            self.assign(target, item)?;
        }
        Ok(())
    }

    fn delete(&mut self, target: &Expr) -> Flow {
        match target {
            Expr::Subscript(subscript) => {
                let container = self.evaluate(&subscript.value)?;
                if matches!(&container, Value::Standard(object) if &**object == "os.environ") {
                    let name = self.evaluate(&subscript.slice)?;
                    self.world.remove_variable(name.as_text());
                }
                container.forget_contents();
            }
            Expr::Name(name) => {
                self.scope().names.borrow_mut().remove(&name.id);
            }
            _ => self.assign(target, Value::Unknown)?,
        }
        Ok(())
    }

    /// Runs an `if` from this clause on. `test` is `None` for an `else`.
    fn choose(&mut self, test: Option<&Expr>, body: &[Stmt], others: &[ElifElseClause]) -> Flow {
        let otherwise = |walker: &mut Self| match others.split_first() {
            Some((next, rest)) => with_room(|| walker.choose(next.test.as_ref(), &next.body, rest)),
            None => Ok(()),
        };
        let truth = match test {
            Some(test) => self.evaluate(test)?.truth(),
            None => Some(true),
        };
        match truth {
            Some(true) => self.block(body),
            Some(false) => otherwise(self),
            None => {
                self.perhaps(|walker| walker.block(body))?;
                self.perhaps(otherwise)
            }
        }
    }

    /// Runs each `case` as one that may be taken.
    fn match_statement(&mut self, choice: &ast::StmtMatch) -> Flow {
        self.evaluate(&choice.subject)?;
        for case in &choice.cases {
            self.perhaps(|walker| {
                walker.bind_captures(&case.pattern);
                if let Some(guard) = &case.guard {
                    walker.evaluate(guard)?;
                }
                walker.block(&case.body)
            })?;
        }
        Ok(())
    }

    /// Binds each name that a `case` captures to an unknown value.
    fn bind_captures(&mut self, pattern: &Pattern) {
        let mut waiting = vec![pattern];
        while let Some(pattern) = waiting.pop() {
            let mut captured = &None;
            match pattern {
                Pattern::MatchAs(capture) => {
                    captured = &capture.name;
                    waiting.extend(capture.pattern.as_deref());
                }
                Pattern::MatchStar(rest) => captured = &rest.name,
                Pattern::MatchMapping(mapping) => {
                    captured = &mapping.rest;
                    waiting.extend(&mapping.patterns);
                }
                Pattern::MatchSequence(sequence) => waiting.extend(&sequence.patterns),
                Pattern::MatchOr(choices) => waiting.extend(&choices.patterns),
                Pattern::MatchClass(class) => {
                    waiting.extend(&class.arguments.patterns);
                    waiting.extend(
                        class
                            .arguments
                            .keywords
                            .iter()
                            .map(|keyword| &keyword.pattern),
                    );
                }
                Pattern::MatchValue(_) | Pattern::MatchSingleton(_) => {}
            }
            if let Some(name) = captured {
                self.bind(name, Value::Unknown);
            }
        }
    }

    /// Runs `round` for each item, and then `afterwards` unless a round breaks.
    pub fn repeat(
        &mut self,
        iterable: &Value,
        mut round: impl FnMut(&mut Self, Value) -> Flow,
        afterwards: &[Stmt],
    ) -> Flow {
        let had_left_outer_loop = self.run.uncertainty.has_left_loop;
        let flow = match iterable.items() {
            Some(items) if items.len() <= MOST_ROUNDS && self.is_certain() => items
                .into_iter()
                .try_for_each(|item| match round(self, item) {
                    Err(Stop::Continue) => Ok(()),
                    flow => flow,
                }),
            _ => {
                self.may_raise();
                // The second round sees what the first has made unknown.
                (0..2).try_for_each(|_| self.perhaps(|walker| round(walker, Value::Unknown)))
            }
        };
        let may_have_left =
            std::mem::replace(&mut self.run.uncertainty.has_left_loop, had_left_outer_loop);
        match flow {
            Err(Stop::Break) => Ok(()),
            Ok(()) if may_have_left => self.perhaps(|walker| walker.block(afterwards)),
            Ok(()) => self.block(afterwards),
            stop if may_have_left => self.as_possibility(stop),
            stop => stop,
        }
    }
}

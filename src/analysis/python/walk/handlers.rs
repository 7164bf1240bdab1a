//! `raise`, and the statements that catch: `try` and `with`.

use std::rc::Rc;

use ruff_python_ast::{self as ast, ExceptHandler, ExceptHandlerExceptHandler as Handler, Stmt};

use super::exception::{Exception, Lineage};
use super::value::Value;
use super::walker::{Flow, Stop, Walker};
use crate::analysis::python::failure::Cause;

/// What came of a block whose exceptions could be caught.
struct Guarded {
    flow: Flow,
    /// It may have ended early, by an exception that the walk did not see.
    may_have_raised: bool,
}

/// Returns the lineage of a value, or `None` unless it is a class.
pub fn lineage_of(value: &Value) -> Option<Rc<Lineage>> {
    match value {
        Value::Class(class) => Some(class.lineage.clone()),
        Value::Standard(dotted) => Some(Lineage::of_standard(dotted).into()),
        _ => None,
    }
}

/// Whether `except classes` catches an exception. Returns `None` if that is unknown.
fn catches(classes: &Value, exception: &Lineage) -> Option<bool> {
    let mut answer = Some(false);
    for class in classes.items().unwrap_or_else(|| vec![classes.clone()]) {
        match lineage_of(&class).and_then(|handler| exception.is_caught_by(&handler)) {
            Some(true) => return Some(true),
            Some(false) => {}
            None => answer = None,
        }
    }
    answer
}

impl Walker<'_> {
    /// Makes an exception. Its cause is that of the one being handled, or else what was just not found, or else itself.
    pub fn new_exception(&self, class: Rc<Lineage>, message: Option<&Value>) -> Value {
        let handled = self
            .run
            .handling
            .as_ref()
            .map(|handled| handled.origin.clone());
        let origin = handled.or(self.run.last_miss.clone()).unwrap_or_else(|| {
            self.origin(Cause::Raised {
                class: class.name().into(),
                message: message.and_then(Value::to_text),
            })
        });
        Value::Exception(Rc::new(Exception { class, origin }))
    }

    pub fn raise_statement(&mut self, raise: &ast::StmtRaise) -> Flow {
        let raised = match (&raise.exc, &self.run.handling) {
            (Some(expression), _) => self.evaluate(expression)?,
            (None, Some(handled)) => Value::Exception(handled.clone()),
            (None, None) => Value::Unknown,
        };
        let instance = match raised {
            Value::Exception(_) => raised,
            _ => {
                let unknown_class = || Lineage::deriving("an exception", &[None]).into();
                self.new_exception(lineage_of(&raised).unwrap_or_else(unknown_class), None)
            }
        };
        match instance {
            Value::Exception(exception) => Err(Stop::Raise(exception)),
            _ => Ok(()),
        }
    }

    /// Runs a block whose exceptions could be caught.
    fn guarded(&mut self, body: &[Stmt]) -> Guarded {
        let had_raised = self.run.uncertainty.has_raised;
        let earlier_raises = self.run.possible_raises;
        self.run.guards += 1;
        let flow = self.block(body);
        self.run.guards -= 1;
        let may_have_raised = self.run.possible_raises > earlier_raises;
        self.run.possible_raises = earlier_raises;
        self.run.uncertainty.has_raised = had_raised;
        Guarded {
            flow,
            may_have_raised,
        }
    }

    pub fn try_statement(&mut self, attempt: &ast::StmtTry) -> Flow {
        let flow = if attempt.handlers.is_empty() {
            self.block(&attempt.body)
        } else {
            self.try_and_handle(attempt)
        };
        self.block(&attempt.finalbody)?;
        flow
    }

    /// Runs the body of a `try`, and then its `else` or the handler that catches its exception.
    fn try_and_handle(&mut self, attempt: &ast::StmtTry) -> Flow {
        let Guarded {
            flow,
            may_have_raised,
        } = self.guarded(&attempt.body);
        if !may_have_raised && !matches!(flow, Err(Stop::Raise(_))) {
            flow?;
            return self.block(&attempt.orelse);
        }
        let mut handlers = Vec::new();
        for ExceptHandler::ExceptHandler(handler) in &attempt.handlers {
            let classes = match &handler.type_ {
                Some(classes) => self.evaluate(classes)?,
                None => Value::Standard("builtins.BaseException".into()),
            };
            handlers.push((handler, classes));
        }
        if let Err(Stop::Raise(exception)) = &flow {
            let mut answers = handlers
                .iter()
                .map(|(handler, classes)| (handler, catches(classes, &exception.class)));
            match answers.find(|(_, answer)| *answer != Some(false)) {
                // An earlier exception would reach the same handler, or none.
                Some((handler, Some(true))) if !may_have_raised || handlers.len() == 1 => {
                    if may_have_raised && !catches_all(&handlers) {
                        self.may_raise();
                    }
                    self.log_uncounted(exception, "a handler catches it");
                    return self.handle(handler, Some(exception.clone()));
                }
                None if !may_have_raised => return flow,
                _ => {}
            }
        }
        self.handle_perhaps(attempt, flow, &handlers)
    }

    /// Runs each way out of a `try` whose outcome is unknown.
    fn handle_perhaps(
        &mut self,
        attempt: &ast::StmtTry,
        flow: Flow,
        handlers: &[(&Handler, Value)],
    ) -> Flow {
        match flow {
            Ok(()) => self.perhaps(|walker| walker.block(&attempt.orelse))?,
            Err(Stop::Raise(exception)) => {
                self.log_uncounted(&exception, "a handler may catch it, or one before it")
            }
            stop => self.as_possibility(stop)?,
        }
        for (handler, _) in handlers {
            self.perhaps(|walker| walker.handle(handler, None))?;
        }
        if !catches_all(handlers) {
            self.may_raise();
        }
        Ok(())
    }

    /// Runs one `except` clause. `exception` is `None` where it is unknown.
    fn handle(&mut self, handler: &Handler, exception: Option<Rc<Exception>>) -> Flow {
        if let Some(name) = &handler.name {
            self.bind(
                name,
                exception.clone().map_or(Value::Unknown, Value::Exception),
            );
        }
        if let Some(exception) = &exception {
            self.run.last_miss = Some(exception.origin.clone());
        }
        let outer = std::mem::replace(&mut self.run.handling, exception);
        let flow = self.block(&handler.body);
        self.run.handling = outer;
        flow
    }

    /// Runs a `with`. A context manager that is unknown may swallow any exception.
    pub fn with_statement(&mut self, with: &ast::StmtWith) -> Flow {
        let mut may_swallow = false;
        for item in &with.items {
            may_swallow |= !matches!(self.evaluate(&item.context_expr)?, Value::Object);
            if let Some(target) = &item.optional_vars {
                self.assign(target, Value::Unknown)?;
            }
        }
        if !may_swallow {
            return self.block(&with.body);
        }
        let Guarded {
            flow,
            may_have_raised,
        } = self.guarded(&with.body);
        self.may_raise();
        match flow {
            Err(Stop::Raise(_)) => self.as_possibility(flow),
            _ if may_have_raised => self.as_possibility(flow),
            _ => flow,
        }
    }
}

/// Whether some handler catches every `Exception`.
fn catches_all(handlers: &[(&Handler, Value)]) -> bool {
    let any_exception = Lineage::of_standard("Exception");
    handlers
        .iter()
        .any(|(_, classes)| catches(classes, &any_exception) == Some(true))
}

//! `def` and `class`, and the parts of them that run at once.

use std::rc::Rc;

use ruff_python_ast::{self as ast, Decorator, Expr, Identifier};
use ruff_text_size::{Ranged, TextRange};

use super::exception::Lineage;
use super::handlers::lineage_of;
use super::value::{Class, PlainFunction, Scope, Value};
use super::walker::{Flow, Walker};
use crate::analysis::python::source::{may_fill_a_module, writes_names};

/// From this version on, an annotation is evaluated only on request.
const LAZY_ANNOTATIONS: (u32, u32) = (3, 14);
/// Decorators that leave a call as it is.
const TRANSPARENT: [&str; 3] = ["functools.wraps", "functools.lru_cache", "functools.cache"];

/// Whether a standard decorator leaves the calls of a function as they are.
pub fn is_transparent_decorator(dotted: &str) -> bool {
    TRANSPARENT.contains(&dotted)
}

impl Walker<'_> {
    /// Evaluates an annotation, unless Python would postpone it.
    pub fn annotation(&mut self, annotation: &Expr) -> Flow {
        if !self.module().postpones_annotations && self.world.version < LAZY_ANNOTATIONS {
            self.evaluate(annotation)?;
        }
        Ok(())
    }

    /// Evaluates decorators, and returns whether they leave what they decorate as it is.
    fn decorators(&mut self, decorators: &[Decorator]) -> Flow<bool> {
        let mut are_transparent = true;
        for decorator in decorators {
            let value = self.evaluate(&decorator.expression)?;
            are_transparent &=
                matches!(value, Value::Standard(dotted) if is_transparent_decorator(&dotted));
        }
        if !are_transparent {
            self.may_raise();
        }
        Ok(are_transparent)
    }

    /// Runs a `def`. A method, a coroutine or a decorated function becomes an unknown value.
    pub fn define_function(&mut self, function: &ast::StmtFunctionDef) -> Flow {
        let is_plain = self.decorators(&function.decorator_list)? && !function.is_async;
        let mut defaults = Vec::new();
        for parameter in function.parameters.iter() {
            if let Some(default) = parameter.default() {
                defaults.push(self.evaluate(default)?);
            }
            if let Some(annotation) = parameter.annotation() {
                self.annotation(annotation)?;
            }
        }
        if let Some(annotation) = &function.returns {
            self.annotation(annotation)?;
        }
        self.note_hidden_writes(&function.name, function.range());

        let frame = &self.run.frame;
        if !is_plain || frame.is_class {
            self.bind(&function.name, Value::Unknown);
            return Ok(());
        }
        let closure = frame.locals.clone();
        self.closures.extend(closure.as_ref().map(Rc::downgrade));
        let value = PlainFunction {
            module: frame.module,
            range: TextRange::new(function.name.start(), function.end()) + frame.text_start,
            defaults,
            closure,
        };
        self.bind(&function.name, Value::Function(value.into()));
        Ok(())
    }

    /// Returns a range of the running module's text, or `None` inside a call.
    fn text_of(&self, range: TextRange) -> Option<&str> {
        self.run.frame.text.as_ref()?.get(range.to_std_range())
    }

    /// Notes whether a function could bind any name in its module, since it may be called where the walk does not see
    /// it.
    fn note_hidden_writes(&mut self, name: &Identifier, range: TextRange) {
        let is_hook = matches!(name.as_str(), "__getattr__" | "__dir__");
        if !is_hook && self.text_of(range).is_some_and(writes_names) {
            let module = &mut self.modules[self.run.frame.module];
            module.is_open = true;
            module.has_unseen_writer = true;
        }
    }

    /// Runs a `class` statement with its body. A decorated class becomes an unknown value, unless it is an exception.
    pub fn define_class(&mut self, class: &ast::StmtClassDef) -> Flow {
        let is_plain = self.decorators(&class.decorator_list)?;
        let mut bases = Vec::new();
        for base in class.bases() {
            bases.push(lineage_of(&self.evaluate(base)?));
        }
        for keyword in class.keywords() {
            self.evaluate(&keyword.value)?;
        }

        let outer = self.run.frame.locals.clone();
        self.run.frame.locals = Some(Scope::inside(outer.clone()));
        let was_class = std::mem::replace(&mut self.run.frame.is_class, true);
        let flow = self.block(&class.body);
        self.run.frame.locals = outer;
        self.run.frame.is_class = was_class;
        flow?;

        let lineage = Lineage::deriving(&class.name, &bases);
        let value = if is_plain || lineage.is_exception() {
            let has_bases = !class.bases().is_empty();
            let may_fill_a_module =
                has_bases || self.text_of(class.range()).is_none_or(may_fill_a_module);
            Value::Class(Rc::new(Class {
                lineage: lineage.into(),
                may_fill_a_module,
            }))
        } else {
            Value::Unknown
        };
        self.bind(&class.name, value);
        Ok(())
    }
}

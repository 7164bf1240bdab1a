//! Calls. A plain function that is certainly called is followed, for a limited number of steps.

use std::rc::Rc;

use ruff_python_ast::name::Name;
use ruff_python_ast::{self as ast, Expr, Parameters, Stmt};
use ruff_text_size::TextLen;
use tracing::debug;

use super::handlers::lineage_of;
use super::value::{Dict, ParsedFunction, PlainFunction, Scope, Value};
use super::walker::{Flow, Frame, Stop, Walker};
use crate::analysis::python::failure::Cause;
use crate::analysis::python::source::spells;
use crate::formats::python::Syntax;

const DEEPEST_CALL: usize = 8;
/// The steps that a call from a module's body may take, with all that it calls in turn.
const STEPS_OF_A_CALL: usize = 5_000;
/// What is put before a function's name, so that its text can be parsed alone.
const KEYWORD: &str = "def ";

/// What a function is called with.
#[derive(Default)]
pub struct Arguments {
    pub positional: Vec<Value>,
    pub keywords: Vec<(Name, Value)>,
    /// There are others, from a `*` or `**` whose items are unknown.
    pub has_more: bool,
}

impl Arguments {
    pub fn keyword(&self, wanted: &str) -> Option<&Value> {
        let found = self.keywords.iter().find(|(name, _)| name == wanted);
        found.map(|(_, value)| value)
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.positional
            .iter()
            .chain(self.keywords.iter().map(|(_, value)| value))
    }

    /// Whether all arguments are known, and none has a keyword.
    pub fn are_positional(&self) -> bool {
        self.keywords.is_empty() && !self.has_more
    }
}

impl Walker<'_> {
    pub fn call_expression(&mut self, call: &ast::ExprCall) -> Flow<Value> {
        let Expr::Attribute(method) = &*call.func else {
            let callee = self.evaluate(&call.func)?;
            let name = call.func.as_name_expr().map_or("", |name| name.id.as_str());
            return self.call_by_name(name, &callee, &call.arguments);
        };
        let owner = self.evaluate(&method.value)?;
        if let Value::Module(_) | Value::Standard(_) = owner {
            self.refuse_old_protobuf_code(&owner, &method.attr)?;
            let callee = self.attribute(&owner, &method.attr)?;
            return self.call_by_name(&method.attr, &callee, &call.arguments);
        }
        if let Value::Unknown | Value::Object | Value::Class(_) = owner {
            self.note_unfollowed_call(&method.attr);
        }
        let arguments = self.arguments(&call.arguments)?;
        if let Some(result) = self.call_library_opener(&method.attr, &arguments) {
            return result;
        }
        if arguments.are_positional() {
            return self.call_method(&owner, &method.attr, &arguments.positional);
        }
        self.lose_track_of(&owner);
        self.call_unknown(&arguments)
    }

    /// Calls what a name stands for.
    fn call_by_name(
        &mut self,
        name: &str,
        callee: &Value,
        written: &ast::Arguments,
    ) -> Flow<Value> {
        let arguments = self.arguments(written)?;
        let is_followed = match callee {
            Value::Standard(_) => true,
            Value::Function(_) => self.is_worth_following() && !arguments.has_more,
            _ => false,
        };
        if !is_followed {
            self.note_unfollowed_call(name);
        }
        self.call(callee, arguments)
    }

    /// Evaluates the arguments of a call.
    fn arguments(&mut self, written: &ast::Arguments) -> Flow<Arguments> {
        let mut arguments = Arguments::default();
        match self.elements(&written.args)? {
            Some(values) => arguments.positional = values,
            None => arguments.has_more = true,
        }
        for keyword in &written.keywords {
            let value = self.evaluate(&keyword.value)?;
            match &keyword.arg {
                Some(name) => arguments.keywords.push((name.id.clone(), value)),
                None => {
                    arguments.has_more |= value.truth() != Some(false);
                    value.forget_contents();
                }
            }
        }
        Ok(arguments)
    }

    pub fn call_positional(&mut self, callee: &Value, positional: Vec<Value>) -> Flow<Value> {
        self.call(
            callee,
            Arguments {
                positional,
                ..Arguments::default()
            },
        )
    }

    /// Calls a value. Only standard functions that are modelled and plain functions are followed.
    fn call(&mut self, callee: &Value, arguments: Arguments) -> Flow<Value> {
        if let Some(class) = lineage_of(callee).filter(|class| class.is_exception()) {
            return Ok(self.new_exception(class, arguments.positional.first()));
        }
        match callee {
            Value::Standard(dotted) => self.call_standard(dotted, &arguments),
            Value::Function(function) if self.is_worth_following() => {
                self.call_function(function, arguments)
            }
            Value::Class(class) if !class.may_fill_a_module => {
                arguments.values().for_each(Value::forget_contents);
                self.unknown()
            }
            _ => self.call_unknown(&arguments),
        }
    }

    /// Whether a call here is followed: it is certain, not too deep, and not the standard library's own.
    fn is_worth_following(&self) -> bool {
        self.is_certain() && self.run.call_depth < DEEPEST_CALL && !self.module().is_standard
    }

    /// Calls something that is not followed, and that may change its arguments.
    pub fn call_unknown(&mut self, arguments: &Arguments) -> Flow<Value> {
        for value in arguments.values() {
            self.give_away(value);
        }
        self.unknown()
    }

    /// Returns a function's tree, which is parsed at its first call. Returns `None` if that fails.
    fn definition(&mut self, function: &PlainFunction) -> Option<Rc<ParsedFunction>> {
        let key = (function.module, function.range);
        if !self.definitions.contains_key(&key) {
            let definition = self.parse_definition(function);
            self.definitions.insert(key, definition);
        }
        self.definitions.get(&key)?.clone()
    }

    fn parse_definition(&mut self, function: &PlainFunction) -> Option<Rc<ParsedFunction>> {
        let source = self.source(function.module)?;
        let text = format!("{KEYWORD}{}", source.get(function.range.to_std_range())?);
        let syntax = Syntax::parse(&text, self.world.version).ok()?;
        Some(Rc::new(ParsedFunction {
            syntax,
            is_generator: spells(&text, "yield"),
        }))
    }

    /// Follows the call of a plain function. If that cannot be done to its end, the result is unknown.
    fn call_function(&mut self, function: &PlainFunction, arguments: Arguments) -> Flow<Value> {
        let definition = self.definition(function);
        let Some(definition) = definition.as_deref() else {
            return self.call_unknown(&arguments);
        };
        let [Stmt::FunctionDef(tree)] = definition.syntax.statements() else {
            return self.call_unknown(&arguments);
        };
        self.refuse_unknown_keywords(function, tree, &arguments)?;
        let Some(locals) = bind_parameters(function, &tree.parameters, &arguments) else {
            return self.call_unknown(&arguments);
        };
        let frame = Frame {
            module: function.module,
            locals: Some(locals),
            text_start: function
                .range
                .start()
                .checked_sub(KEYWORD.text_len())
                .unwrap_or_default(),
            yielded: Some(Vec::new()),
            ..Frame::default()
        };
        let (flow, frame) = self.run_body(frame, &tree.body);
        let may_have_returned = std::mem::take(&mut self.run.uncertainty.has_returned);
        let is_sure = !may_have_returned && self.is_certain();
        match flow {
            Err(Stop::GiveUp) => {
                debug!(
                    "{}: the call of {} takes too many steps, and is not followed to its end",
                    self.place(),
                    tree.name
                );
                self.step()?;
                self.call_unknown(&arguments)
            }
            Err(Stop::Raise(exception)) if may_have_returned || definition.is_generator => {
                self.log_uncounted(&exception, "the function may not run that far");
                self.unknown()
            }
            Err(Stop::Raise(exception)) => Err(Stop::Raise(exception)),
            _ if !is_sure => Ok(Value::Unknown),
            // The word may also stand in a comment or an inner function, so yielding nothing proves nothing.
            _ if definition.is_generator => Ok(frame
                .yielded
                .filter(|items| !items.is_empty())
                .map_or(Value::Unknown, Value::list)),
            Err(Stop::Return(value)) => Ok(value),
            _ => Ok(Value::None),
        }
    }

    /// Runs a function's body within the steps of one call, and returns how it ended with its frame.
    fn run_body(&mut self, frame: Frame, body: &[Stmt]) -> (Flow, Frame) {
        let reserve = self.run.steps_left.saturating_sub(STEPS_OF_A_CALL);
        self.run.steps_left -= reserve;
        self.run.call_depth += 1;
        let caller = std::mem::replace(&mut self.run.frame, frame);
        let flow = self.block(body);
        let frame = std::mem::replace(&mut self.run.frame, caller);
        self.run.call_depth -= 1;
        self.run.steps_left += reserve;
        (flow, frame)
    }

    /// Raises `TypeError` if another package's function is called with a keyword that it does not take.
    fn refuse_unknown_keywords(
        &self,
        function: &PlainFunction,
        tree: &ast::StmtFunctionDef,
        arguments: &Arguments,
    ) -> Flow {
        let owner = &self.modules[function.module];
        if tree.parameters.kwarg.is_some() || owner.top_level() == self.module().top_level() {
            return Ok(());
        }
        for (keyword, _) in &arguments.keywords {
            if !tree.parameters.includes(keyword) {
                let cause = Cause::NoKeyword {
                    module: owner.name.to_string(),
                    function: tree.name.to_string(),
                    keyword: keyword.to_string(),
                };
                return Err(self.raise("TypeError", cause));
            }
        }
        Ok(())
    }

    /// Raises where code builds a descriptor by hand. protobuf's native implementation refuses that, which the walk
    /// cannot see for itself.
    fn refuse_old_protobuf_code(&mut self, owner: &Value, class: &str) -> Flow {
        let Value::Module(module) = owner else {
            return Ok(());
        };
        let is_descriptor = matches!(class, "FieldDescriptor" | "EnumValueDescriptor")
            && &*self.modules[*module].name == "google.protobuf.descriptor";
        if is_descriptor && self.world.uses_native_protobuf() {
            return Err(self.raise("TypeError", Cause::OldProtobufCode));
        }
        Ok(())
    }
}

/// Returns the scope that a call begins with, or `None` if it is unknown what some parameter gets.
fn bind_parameters(
    function: &PlainFunction,
    parameters: &Parameters,
    arguments: &Arguments,
) -> Option<Rc<Scope>> {
    if arguments.has_more {
        return None;
    }
    let locals = Scope::inside(function.closure.clone());
    let mut positional = arguments.positional.iter();
    let mut defaults = function.defaults.iter();
    let by_position = parameters.posonlyargs.len() + parameters.args.len();
    for (index, parameter) in parameters.iter_non_variadic_params().enumerate() {
        let name = parameter.name();
        let default = parameter.default().and_then(|_| defaults.next());
        let given = if index < by_position {
            positional.next()
        } else {
            None
        };
        let value = given.or(arguments.keyword(name)).or(default)?;
        locals.bind(name, value.clone(), true);
    }
    if let Some(rest) = &parameters.vararg {
        locals.bind(
            &rest.name,
            Value::tuple(positional.cloned().collect()),
            true,
        );
    }
    if let Some(rest) = &parameters.kwarg {
        let others = Dict::new();
        for (name, value) in &arguments.keywords {
            if !parameters.includes(name) {
                others.set(&Value::text(name), value.clone(), true);
            }
        }
        locals.bind(&rest.name, Value::Dict(others.into()), true);
    }
    Some(locals)
}

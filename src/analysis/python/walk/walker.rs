//! The state of the walk, and how it keeps what is certain apart from what may be.

use std::collections::VecDeque;
use std::rc::Rc;

use ruff_python_ast::name::Name;
use ruff_text_size::{TextRange, TextSize};
use rustc_hash::{FxHashMap, FxHashSet};
use tracing::debug;

use super::exception::{Exception, Lineage, RaiseSite};
use super::module::Module;
use super::parse_ahead::ParseAhead;
use super::patches::Patches;
use super::value::{ModuleId, ParsedFunction, Scope, Value};
use super::world::World;
use crate::analysis::python::failure::Cause;
use crate::analysis::python::source::source_of;
use crate::formats::python::line_at;

/// Statements and expressions that one module may take, with the functions that it calls.
pub const STEPS_OF_A_MODULE: usize = 400_000;
/// How many names `import *` may copy before any source has been read.
const FIRST_STAR_NAMES: usize = 50_000;
/// How many texts of modules stay in memory.
const RECENT_SOURCES: usize = 8;

/// Why a statement does not go on to the next.
pub enum Stop {
    Raise(Rc<Exception>),
    Return(Value),
    Break,
    Continue,
    /// The steps have run out.
    GiveUp,
}

pub type Flow<T = ()> = Result<T, Stop>;

/// The reasons why the statement at hand may not run. With none, it certainly does.
#[derive(Clone, Copy, Default)]
pub struct Uncertainty {
    /// It is under a condition that is unknown.
    pub in_branch: bool,
    /// An earlier statement of the enclosing `try` may have raised.
    pub has_raised: bool,
    pub has_returned: bool,
    pub has_left_loop: bool,
}

/// The code that is running: a module's body, a class's, or a function's.
#[derive(Default)]
pub struct Frame {
    /// Whose globals it has.
    pub module: ModuleId,
    /// `None` in a module's body.
    pub locals: Option<Rc<Scope>>,
    pub is_class: bool,
    /// The text that was parsed, and where that begins in the module's.
    pub text: Option<Rc<str>>,
    pub text_start: TextSize,
    /// Where the statement at hand begins in the module's text.
    pub offset: TextSize,
    /// What a generator has yielded. `None` once that is unknown.
    pub yielded: Option<Vec<Value>>,
}

/// One module's body being run, with the calls that it makes. An import begins a fresh one.
#[derive(Default)]
pub struct Execution {
    pub module: ModuleId,
    /// Whether the import that the walk began with certainly gets here, with nothing to catch a failure.
    pub is_certainly_imported: bool,
    pub frame: Frame,
    pub uncertainty: Uncertainty,
    /// How many enclosing statements could catch an exception.
    pub guards: usize,
    /// How often something may have raised inside those.
    pub possible_raises: usize,
    /// The exception whose handler is running.
    pub handling: Option<Rc<Exception>>,
    /// What was last looked for in vain, in this statement of the module. It explains a `raise` that follows.
    pub last_miss: Option<RaiseSite>,
    pub call_depth: usize,
    pub steps_left: usize,
}

/// An interpreter that runs what it knows and passes over the rest. It reports only what certainly happens.
pub struct Walker<'a> {
    pub world: World<'a>,
    pub ahead: ParseAhead,
    pub modules: Vec<Module>,
    /// `sys.modules`.
    pub by_name: FxHashMap<Rc<str>, ModuleId>,
    pub run: Execution,
    /// The importer of the package or program that is being followed.
    pub prompt: ModuleId,
    pub import_depth: usize,
    /// The top-level packages that put modules in `sys.modules` under names that are unknown.
    pub alias_makers: FxHashSet<String>,
    /// The modules that may make others, and those that may add to `sys.path`.
    pub module_makers: Vec<ModuleId>,
    pub path_extenders: Vec<ModuleId>,
    /// For the name of a function or class that edits `sys.path`, the modules that define one.
    pub path_editing_functions: FxHashMap<Name, Vec<ModuleId>>,
    /// For each name that was not found, how many of each of those have been seen not to provide it.
    pub ruled_out: FxHashMap<String, (usize, usize)>,
    pub patches: Patches,
    /// How many more names `import *` may copy. A chain of stars copies each name many times, so the allowance grows
    /// only with the source that is read.
    pub star_names_left: usize,
    /// The name that a module's `__getattr__` is asked for, and whether it has found that in a table of its own.
    pub asked_name: Option<(Rc<str>, bool)>,
    /// Functions that have been called, so that each closure of one shares a tree.
    pub definitions: FxHashMap<(ModuleId, TextRange), Option<Rc<ParsedFunction>>>,
    /// Scopes that a function inside them refers to. They are emptied at the end, or they would never be freed.
    pub closures: Vec<std::rc::Weak<Scope>>,
    recent_sources: VecDeque<(ModuleId, Rc<str>)>,
}

impl<'a> Walker<'a> {
    pub fn new(world: World<'a>, threads: usize) -> Self {
        Self {
            ahead: ParseAhead::new(world.version, threads),
            world,
            modules: Vec::new(),
            by_name: FxHashMap::default(),
            run: Execution::default(),
            prompt: 0,
            import_depth: 0,
            path_editing_functions: FxHashMap::default(),
            alias_makers: FxHashSet::default(),
            module_makers: Vec::new(),
            path_extenders: Vec::new(),
            ruled_out: FxHashMap::default(),
            patches: Patches::default(),
            star_names_left: FIRST_STAR_NAMES,
            asked_name: None,
            definitions: FxHashMap::default(),
            closures: Vec::new(),
            recent_sources: VecDeque::new(),
        }
    }

    /// Returns the module that the running code was written in.
    pub fn module(&self) -> &Module {
        &self.modules[self.run.frame.module]
    }

    /// Returns a module's text, or `None` if it has no source that was kept.
    pub fn source(&mut self, module: ModuleId) -> Option<Rc<str>> {
        if let Some((_, text)) = self.recent_sources.iter().find(|(id, _)| *id == module) {
            return Some(text.clone());
        }
        let file = self.world.rootfs.get(self.modules[module].file.as_ref()?)?;
        let text: Rc<str> = source_of(file)?.into();
        self.recent_sources.truncate(RECENT_SOURCES - 1);
        self.recent_sources.push_front((module, text.clone()));
        Some(text)
    }

    /// Takes one step from the budget.
    pub fn step(&mut self) -> Flow {
        self.spend(1)
    }

    /// Takes steps from the budget, and gives up once none are left.
    pub fn spend(&mut self, steps: usize) -> Flow {
        self.run.steps_left = self.run.steps_left.saturating_sub(steps);
        if self.run.steps_left == 0 {
            Err(Stop::GiveUp)
        } else {
            Ok(())
        }
    }

    /// Whether the present statement certainly runs, given that its module is imported.
    pub fn is_certain(&self) -> bool {
        let uncertainty = self.run.uncertainty;
        !(uncertainty.in_branch
            || uncertainty.has_raised
            || uncertainty.has_returned
            || uncertainty.has_left_loop)
    }

    /// Notes that an exception is possible here. Where nothing would catch it, the import fails either way, so what
    /// follows stays certain.
    pub fn may_raise(&mut self) {
        if self.run.guards > 0 {
            self.run.uncertainty.has_raised = true;
            self.run.possible_raises += 1;
        }
    }

    /// Returns the result of something that is not followed, and so may raise.
    pub fn unknown(&mut self) -> Flow<Value> {
        self.may_raise();
        Ok(Value::Unknown)
    }

    /// Runs code that may or may not run.
    pub fn perhaps(&mut self, code: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let was_in_branch = std::mem::replace(&mut self.run.uncertainty.in_branch, true);
        let flow = code(self);
        self.run.uncertainty.in_branch = was_in_branch;
        self.as_possibility(flow)
    }

    /// Turns a stop that may not happen into uncertainty about what follows.
    pub fn as_possibility(&mut self, flow: Flow) -> Flow {
        match flow {
            Ok(()) => {}
            Err(Stop::Raise(exception)) => {
                self.log_uncounted(&exception, "it may not be reached, or may be caught");
                self.modules[self.run.module].may_raise |= self.run.guards == 0;
                self.may_raise();
            }
            Err(Stop::Return(value)) => {
                value.forget_contents();
                self.run.uncertainty.has_returned = true;
            }
            Err(Stop::Break | Stop::Continue) => self.run.uncertainty.has_left_loop = true,
            Err(Stop::GiveUp) => return Err(Stop::GiveUp),
        }
        Ok(())
    }

    /// Returns a cause with the place of the running statement.
    pub fn origin(&self, cause: Cause) -> RaiseSite {
        RaiseSite {
            cause,
            module: self.run.frame.module,
            offset: self.run.frame.offset,
        }
    }

    /// Returns the file and line of the running statement, for the log.
    pub fn place(&self) -> String {
        self.place_of(self.run.frame.module, self.run.frame.offset)
    }

    fn place_of(&self, module: ModuleId, offset: TextSize) -> String {
        let module = &self.modules[module];
        let Some(file) = &module.file else {
            return module.name.to_string();
        };
        let source = self.world.rootfs.get(file).and_then(source_of);
        format!(
            "{}:{}",
            file.display(),
            line_at(&source.unwrap_or_default(), offset)
        )
    }

    /// Logs why an exception does not count as a failure.
    pub fn log_uncounted(&self, exception: &Exception, reason: &str) {
        let origin = &exception.origin;
        debug!(
            "{}: a failure does not count, since {reason} ({}, at {})",
            self.place(),
            origin.cause,
            self.place_of(origin.module, origin.offset)
        );
    }

    /// Notes that something was looked for in vain. That explains a `raise` which follows in the same statement.
    pub fn note_miss(&mut self, cause: Cause) {
        self.run.last_miss = Some(self.origin(cause));
    }

    /// Raises a standard exception at the running statement.
    pub fn raise(&self, class: &str, cause: Cause) -> Stop {
        Stop::Raise(Rc::new(Exception {
            class: Lineage::of_standard(class).into(),
            origin: self.origin(cause),
        }))
    }

    /// Raises an exception of which it is only known that it is an `Exception`.
    pub fn raise_one_of_several(&self, cause: Cause) -> Stop {
        let class = Lineage {
            is_complete: false,
            ..Lineage::of_standard("Exception")
        };
        Stop::Raise(Rc::new(Exception {
            class: class.into(),
            origin: self.origin(cause),
        }))
    }

    /// Returns the scope that the running code binds names in: a call's or a class's, or else the module's.
    pub fn scope(&self) -> &Scope {
        let locals = self.run.frame.locals.as_ref();
        locals.unwrap_or(&self.module().scope)
    }
}

impl Drop for Walker<'_> {
    fn drop(&mut self) {
        for scope in self.closures.iter().filter_map(std::rc::Weak::upgrade) {
            scope.names.take();
        }
    }
}

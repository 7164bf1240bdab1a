//! Finds a module, runs it once, and remembers how that ended.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use tracing::debug;

use super::exception::RaiseSite;
use super::module::{Module, ModuleState, top_level};
use super::parse_ahead::ParsedModule;
use super::stack::with_room;
use super::value::{LONGEST_TEXT, ModuleId, Value};
use super::walker::{Execution, Flow, Frame, STEPS_OF_A_MODULE, Stop, Walker};
use super::world::LoadResult;
use crate::analysis::index::Binary;
use crate::analysis::python::failure::Cause;
use crate::analysis::python::finder::{Code, Found};

/// A module's steps are limited by its size, so that many small files cannot take long.
const STEPS_OF_A_BYTE: usize = 40;
/// For this much source, `import *` may copy one more name.
const BYTES_OF_A_STAR_NAME: usize = 4;
/// Python's own limit on recursion allows about this many.
const DEEPEST_IMPORT: usize = 200;

impl Walker<'_> {
    /// Imports a module, and its parents first.
    pub fn import(&mut self, dotted: &str) -> Flow<ModuleId> {
        if dotted.len() > LONGEST_TEXT {
            return Ok(self.add_opaque(""));
        }
        if self.is_shadowed(dotted) {
            debug!(
                "{}: {dotted} is not followed, since another copy comes first in sys.path",
                self.place()
            );
            self.may_raise();
            return Ok(self.add_stand_in(dotted));
        }
        let mut parent = None;
        for (dot, _) in dotted.match_indices('.') {
            let package = self.import_one(parent, &dotted[..dot])?;
            let is_stand_in = self.by_name.get(&dotted[..dot]) != Some(&package);
            if is_stand_in {
                return Ok(self.add_stand_in(dotted));
            }
            parent = Some(package);
        }
        self.import_one(parent, dotted)
    }

    /// Imports a module whose parent has been imported, and raises what it raised.
    fn import_one(&mut self, parent: Option<ModuleId>, dotted: &str) -> Flow<ModuleId> {
        let id = match self.by_name.get(dotted) {
            Some(&id) => self.import_again(id),
            None => self.load(parent, dotted)?,
        };
        let module = &self.modules[id];
        if let ModuleState::Failed(exception) = &module.state {
            return Err(Stop::Raise(exception.clone()));
        }
        if module.may_raise {
            let is_own_package = module.top_level() == self.modules[self.run.module].top_level();
            self.modules[self.run.module].may_raise |= is_own_package && self.run.guards == 0;
            self.may_raise();
        }
        Ok(id)
    }

    /// Returns the module to use for one that was imported before. Python tries a failed import again, so that gives a
    /// stand-in if its cause may have been cured.
    fn import_again(&mut self, id: ModuleId) -> ModuleId {
        self.note_import(id);
        if let ModuleState::Failed(exception) = self.modules[id].state.clone()
            && self.may_be_cured(&exception.origin)
        {
            self.log_uncounted(&exception, "its cause may have been cured");
            let dotted = self.modules[id].name.clone();
            return self.add_stand_in(&dotted);
        }
        id
    }

    /// Whether the code that has run since a failure may have taken its cause away.
    fn may_be_cured(&mut self, origin: &RaiseSite) -> bool {
        match &origin.cause {
            Cause::NoModule(dotted) if dotted.contains('.') => {
                self.by_name.contains_key(dotted.as_str()) || self.may_be_on_lost_path(dotted)
            }
            Cause::NoModule(name) => {
                self.by_name.contains_key(name.as_str())
                    || self.world.finder.top_level(name).is_some()
                    || self.may_exist_unseen(name)
            }
            Cause::NoName { module, name } | Cause::NoImportedName { module, name } => {
                let module = self.by_name.get(module.as_str()).copied();
                module.is_none_or(|module| {
                    self.bound_in(module, name).is_some() || self.may_be_patched_in(module, name)
                })
            }
            Cause::NoDistribution(_) => self.has_lost_search_path(),
            Cause::Unloadable(binary) => {
                let importer = self.modules[origin.module].name.clone();
                !matches!(self.world.load(binary, &importer), LoadResult::Fails(_))
            }
            Cause::NoLibrary(name) => self.world.is_preloaded(name),
            Cause::OldProtobufCode => !self.world.uses_native_protobuf(),
            _ => false,
        }
    }

    /// Finds a module, enters it in `sys.modules` and runs it. Its own failure is kept in its state, and not raised.
    fn load(&mut self, parent: Option<ModuleId>, dotted: &str) -> Flow<ModuleId> {
        let name = dotted.rsplit('.').next().unwrap_or(dotted);
        let found = match parent {
            Some(parent) => self.find_submodule(parent, name),
            None => self.world.finder.top_level(name),
        };
        let Some(found) = found else {
            if self.may_be_made(dotted) {
                let id = self.add_opaque(dotted);
                if let Some(parent) = parent {
                    self.modules[parent]
                        .scope
                        .bind(name, Value::Module(id), false);
                }
                return Ok(id);
            }
            if self.may_be_on_lost_path(dotted) {
                debug!(
                    "{}: {dotted} is not found, but sys.path is unknown",
                    self.place()
                );
                return Ok(self.add_stand_in(dotted));
            }
            return Err(self.raise("ModuleNotFoundError", Cause::NoModule(dotted.into())));
        };
        let id = self.add(dotted, found.folders);
        self.by_name.insert(dotted.into(), id);
        let flow = match found.code {
            Code::Source(file) => self.run_file(id, file),
            Code::Extension(binary) => self.load_extension(id, &binary),
            Code::Unreadable => {
                debug!(
                    "{dotted} is not followed, since it is built in, bytecode or for another Python"
                );
                let module = &mut self.modules[id];
                module.is_opaque = true;
                module.is_standard = self.world.finder.is_inside_the_interpreter(dotted);
                module.may_raise = !module.is_standard;
                Ok(())
            }
            Code::Nothing => Ok(()),
        };
        self.modules[id].state = match flow {
            Err(Stop::Raise(exception)) => ModuleState::Failed(exception),
            _ => ModuleState::Done,
        };
        if let (Some(parent), ModuleState::Done) = (parent, &self.modules[id].state) {
            self.modules[parent]
                .scope
                .bind(name, Value::Module(id), self.is_certain());
        }
        Ok(id)
    }

    /// Adds an empty module. It is a package if it has folders.
    pub fn add(&mut self, dotted: &str, folders: Vec<PathBuf>) -> ModuleId {
        let module = Module {
            name: dotted.into(),
            folders,
            ..Module::default()
        };
        module.scope.bind("__name__", Value::text(dotted), true);
        module
            .scope
            .bind("__package__", Value::text(module.package()), true);
        if !module.folders.is_empty() {
            let folders = module
                .folders
                .iter()
                .map(|folder| Value::text(&folder.to_string_lossy()));
            module
                .scope
                .bind("__path__", Value::list(folders.collect()), true);
        }
        self.modules.push(module);
        self.modules.len() - 1
    }

    /// Adds a module of which nothing is known, and enters it in `sys.modules`.
    pub fn add_opaque(&mut self, dotted: &str) -> ModuleId {
        let id = self.add_stand_in(dotted);
        self.by_name.entry(dotted.into()).or_insert(id);
        id
    }

    /// Adds a module of which nothing is known, for one import alone. The next import of that name is judged afresh.
    pub fn add_stand_in(&mut self, dotted: &str) -> ModuleId {
        let id = self.add(dotted, Vec::new());
        let module = &mut self.modules[id];
        module.is_opaque = true;
        module.may_raise = true;
        // Without its source, the standard library is still known by its models.
        module.is_standard = self.world.finder.standard_library.is_none();
        id
    }

    /// Runs `sys.modules[name] = value`. `name` is `None` where it is unknown.
    pub fn register(&mut self, name: Option<&str>, value: &Value) {
        let Some(name) = name else {
            let package = self.modules[self.run.module].top_level();
            self.alias_makers.insert(package.into());
            return;
        };
        match (self.by_name.get(name), value) {
            (Some(&old), Value::Module(new)) if old == *new => {}
            (Some(&old), _) => self.modules[old].is_opaque |= !self.modules[old].is_standard,
            (None, Value::Module(module)) if self.is_certain() => {
                self.by_name.insert(name.into(), *module);
            }
            (None, _) => {
                self.add_opaque(name);
            }
        }
    }

    /// Returns `__path__` as the package has left it, or `None` if that is unknown.
    pub fn search_path_of(&self, package: ModuleId) -> Option<Vec<PathBuf>> {
        let Some(binding) = self.modules[package].scope.get("__path__") else {
            return Some(Vec::new());
        };
        let folders = binding.value.items()?;
        folders
            .iter()
            .map(|folder| folder.as_text().map(PathBuf::from))
            .collect()
    }

    /// Looks in a package's `__path__`, or in its own folders if that is unknown.
    pub fn find_submodule(&self, package: ModuleId, name: &str) -> Option<Found> {
        let finder = &self.world.finder;
        match self.search_path_of(package) {
            Some(folders) => finder.in_folders(&folders, name),
            None => finder.in_folders(&self.modules[package].folders, name),
        }
    }

    /// Opens an extension module, and raises if the loader or NumPy would refuse it.
    fn load_extension(&mut self, id: ModuleId, binary: &Binary) -> Flow {
        let module = &mut self.modules[id];
        module.is_opaque = true;
        module.is_standard = self.world.finder.is_standard(&binary.path);
        let name = module.name.clone();
        match self.world.load(binary, &name) {
            LoadResult::Fails(cause) => return Err(self.raise("ImportError", cause)),
            LoadResult::Unknown => {
                debug!(
                    "it is unknown whether {name} loads: it needs the host's libraries, or another processor"
                );
                self.modules[id].may_raise = true;
            }
            LoadResult::Loads => {}
        }
        if binary.elf.needs_numpy_1 && top_level(&name) != "numpy" && self.world.has_numpy_2() {
            // Some such modules raise ImportError and others ValueError, so only a handler of both is sure to catch it.
            let cause = Cause::BuiltForNumpy1(binary.clone());
            return Err(self.raise_one_of_several(cause));
        }
        Ok(())
    }

    /// Runs a module's file, or passes over it if it cannot be followed.
    pub fn run_file(&mut self, id: ModuleId, file: PathBuf) -> Flow {
        let module = &mut self.modules[id];
        module
            .scope
            .bind("__file__", Value::text(&file.to_string_lossy()), true);
        module.is_standard = self.world.finder.is_standard(&file);
        module.file = Some(file);
        match self.source(id) {
            Some(text) if self.import_depth < DEEPEST_IMPORT => self.run_text(id, text),
            Some(_) => {
                self.pass_over(id, "imports are nested too deeply");
                Ok(())
            }
            None => {
                self.pass_over(id, "its source was not kept");
                Ok(())
            }
        }
    }

    /// Gives up on a module's source, so that the module may have any name.
    fn pass_over(&mut self, id: ModuleId, reason: &str) {
        let module = &mut self.modules[id];
        debug!("{} is not followed, since {reason}", module.name);
        module.is_opaque = true;
        self.world.observed.unread_files.extend(module.file.clone());
    }

    /// Runs a module's body. What comes of that does not depend on why it was imported, so it begins as certain.
    pub fn run_text(&mut self, id: ModuleId, text: Rc<str>) -> Flow {
        self.note_import(id);
        self.modules[id].state = ModuleState::Running;
        let file = self.modules[id].file.as_deref();
        let parsed = match file.and_then(|file| self.ahead.take(file)) {
            Some(parsed) => parsed,
            None => Arc::new(ParsedModule::of(&text, self.world.version)),
        };
        self.note_effects(id, parsed.effects.clone());
        self.star_names_left += text.len() / BYTES_OF_A_STAR_NAME;
        let run = Execution {
            module: id,
            is_certainly_imported: self.run.is_certainly_imported
                && self.is_certain()
                && self.run.guards == 0,
            frame: Frame {
                module: id,
                text: Some(text.clone()),
                ..Frame::default()
            },
            steps_left: STEPS_OF_A_MODULE.min(STEPS_OF_A_BYTE * (text.len() + 512)),
            ..Execution::default()
        };
        let importer = std::mem::replace(&mut self.run, run);
        let asked_name = self.asked_name.take();
        self.import_depth += 1;
        let flow = with_room(|| self.run_statements(&parsed, &text));
        if matches!(flow, Err(Stop::GiveUp)) && parsed.effects.extends_search_path {
            self.lose_search_path();
        }
        self.import_depth -= 1;
        self.asked_name = asked_name;
        self.run = importer;
        self.world.observed.modules_read += 1;
        if let Err(Stop::GiveUp) = flow {
            let reason = match &parsed.syntax {
                Ok(_) => "it takes too many steps".into(),
                Err(error) => format!("the parser refuses it: {}", error.message),
            };
            self.pass_over(id, &reason);
        }
        flow
    }

    /// Runs a module's statements, or raises its syntax error.
    fn run_statements(&mut self, parsed: &ParsedModule, text: &str) -> Flow {
        let syntax = match &parsed.syntax {
            Ok(syntax) => syntax,
            // In another encoding than UTF-8, the fault may be one of the reading.
            Err(error) if error.is_certain && !text.contains(char::REPLACEMENT_CHARACTER) => {
                self.run.frame.offset = error.offset;
                return Err(self.raise("SyntaxError", Cause::Syntax(error.message.clone())));
            }
            Err(_) => return Err(Stop::GiveUp),
        };
        self.announce_imports(syntax.statements());
        for statement in syntax.statements() {
            self.run.last_miss = None;
            self.block(std::slice::from_ref(statement))?;
        }
        Ok(())
    }
}

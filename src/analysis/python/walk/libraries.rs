//! Shared libraries that Python code opens by hand, through ctypes or cffi.

use tracing::debug;

use super::calls::Arguments;
use super::value::Value;
use super::walker::{Flow, Walker};
use super::world::LoadResult;
use crate::analysis::python::failure::Cause;

impl Walker<'_> {
    /// Calls a function of ctypes that finds or opens a library. Returns `None` for any other.
    pub fn call_ctypes(&mut self, function: &str, arguments: &Arguments) -> Option<Flow<Value>> {
        let name = arguments.positional.first()?;
        match function {
            "ctypes.CDLL"
            | "ctypes.PyDLL"
            | "ctypes.cdll.LoadLibrary"
            | "ctypes.pydll.LoadLibrary" => Some(self.dlopen(name)),
            "ctypes.util.find_library" => Some(Ok(self.find_library(name.as_text()?))),
            _ => None,
        }
    }

    /// Calls cffi's `dlopen`, which is told by its name since `ffi` is unknown. Returns `None` for any other method.
    pub fn call_library_opener(
        &mut self,
        method: &str,
        arguments: &Arguments,
    ) -> Option<Flow<Value>> {
        let name = arguments.positional.first()?;
        match (method, name.as_path()) {
            // cffi tries `find_library` for a name that is no file's.
            ("dlopen", Some(stem)) if !stem.contains(['/', '.']) => {
                Some(match self.find_library(stem) {
                    Value::None => {
                        Err(self.raise("OSError", Cause::NoLibrary(format!("lib{stem}.so"))))
                    }
                    found => self.dlopen(&found),
                })
            }
            ("dlopen", Some(_)) => Some(self.dlopen(name)),
            _ => None,
        }
    }

    /// Does what `ctypes.util.find_library` does.
    fn find_library(&mut self, stem: &str) -> Value {
        let name = format!("lib{stem}.so");
        if self.world.may_have_library(&name) {
            return self
                .world
                .soname_for(&name)
                .map_or(Value::Unknown, |soname| Value::text(&soname));
        }
        self.note_miss(Cause::NoLibrary(name));
        Value::None
    }

    /// Opens a library, and raises `OSError` if that certainly fails.
    fn dlopen(&mut self, name: &Value) -> Flow<Value> {
        let Some(name) = name.as_path() else {
            if matches!(name, Value::Unknown) {
                debug!(
                    "{}: a library is opened by a name that is unknown",
                    self.place()
                );
                self.note_computed_load();
            }
            return self.unknown();
        };
        let importer = self.modules[self.run.module].name.clone();
        match self.world.dlopen(name, &importer) {
            LoadResult::Loads => Ok(Value::Object),
            LoadResult::Fails(cause) => Err(self.raise("OSError", cause)),
            LoadResult::Unknown => self.unknown(),
        }
    }

    /// Notes that the package certainly loads something, by a name that the walk could not work out.
    pub fn note_computed_load(&mut self) {
        if self.is_certain() && self.run.guards == 0 && self.run.is_certainly_imported {
            let package = self.modules[self.run.module].top_level();
            self.world.observed.computed_loads.insert(package.into());
        }
    }
}

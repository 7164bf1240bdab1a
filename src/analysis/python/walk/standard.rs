//! What the standard library says about the platform, and the functions of it that import.

use super::calls::Arguments;
use super::definitions::is_transparent_decorator;
use super::search_path::is_search_path;
use super::value::Value;
use super::walker::{Flow, Walker};
use crate::analysis::python::failure::Cause;

/// Functions that never raise, so that what follows them in a `try` still runs.
const HARMLESS: [&str; 6] = [
    "logging.",
    "warnings.",
    "os.path.",
    "os.environ.",
    "platform.",
    "typing.",
];

/// Functions that take `__name__` to find a module's files or to label something. Any other may fill that module, as
/// `enum`'s `_convert_` does.
const READ_A_MODULES_NAME: [&str; 3] = ["importlib.", "pkgutil.", "collections.namedtuple"];

impl Walker<'_> {
    /// Returns an attribute of a standard module, or of something in one.
    pub fn standard_object(&self, owner: &str, name: &str) -> Value {
        match (owner, name) {
            ("sys", "platform") => Value::text("linux"),
            ("sys", "version_info") => {
                let (major, minor) = self.world.version;
                let mut fields = vec![Value::Unknown; 5];
                fields[0] = Value::Int(major.into());
                fields[1] = Value::Int(minor.into());
                Value::tuple(fields)
            }
            ("sys.implementation", "name") => Value::text("cpython"),
            ("os", "name") => Value::text("posix"),
            ("os" | "os.path", "sep") => Value::text("/"),
            ("os", "pathsep") => Value::text(":"),
            ("os" | "os.path", "pardir") => Value::text(".."),
            ("typing", "TYPE_CHECKING") => Value::Bool(false),
            ("posixpath", _) => self.standard_object("os.path", name),
            // Its name would grow without end in a loop.
            _ if owner.matches('.').count() > 3 => Value::Unknown,
            _ => Value::Standard(format!("{owner}.{name}").into()),
        }
    }

    /// Whether a standard module is known to have this name, although the walk cannot see it being bound.
    pub fn is_modelled(&self, module: &str, name: &str) -> bool {
        matches!(
            (module, name),
            ("sys", "modules" | "path")
                | ("os", "path" | "environ")
                | ("ctypes", "CDLL" | "cdll" | "RTLD_GLOBAL")
        )
    }

    /// Calls a function of the standard library by its model. One without a model may raise, and change its arguments.
    pub fn call_standard(&mut self, function: &str, arguments: &Arguments) -> Flow<Value> {
        let positional = arguments.positional.as_slice();
        if let Some(name) = function.strip_prefix("builtins.")
            && name != "__import__"
        {
            return if arguments.are_positional() {
                self.call_builtin(name, positional)
            } else if name == "exec" {
                self.call_builtin(name, &Vec::from_iter(arguments.values().cloned()))
            } else {
                self.unknown()
            };
        }
        if let Some(result) = self.call_ctypes(function, arguments) {
            return result;
        }
        if let Some(result) = self.call_importlib(function, arguments) {
            return result;
        }
        if function == "sys.exit" {
            let cause = Cause::Raised {
                class: "SystemExit".into(),
                message: positional.first().and_then(Value::to_text),
            };
            return Err(self.raise("SystemExit", cause));
        }
        if let Some(value) = self.call_on_search_path(function, positional) {
            return Ok(value);
        }
        let mut result = self.call_about_platform(function, positional);
        if arguments.are_positional() {
            result = result.or_else(|| self.call_path_function(function, positional));
            result = result.or_else(|| self.call_on_standard_container(function, positional));
        }
        if function == "os.environ.update" && !arguments.are_positional() {
            self.world.forget_variable(None);
        }
        if let Some(value) = result {
            return Ok(value);
        }
        if HARMLESS.iter().any(|start| function.starts_with(start)) {
            return Ok(Value::Unknown);
        }
        let only_reads_names = READ_A_MODULES_NAME
            .iter()
            .any(|start| function.starts_with(start));
        for value in arguments.values() {
            let is_only_read =
                is_search_path(value) || only_reads_names && value.as_text().is_some();
            if !is_only_read {
                self.give_away(value);
            }
        }
        self.unknown()
    }

    /// Calls a function that describes the platform or returns its argument. Returns `None` for any other.
    fn call_about_platform(&self, function: &str, arguments: &[Value]) -> Option<Value> {
        match (function, arguments) {
            ("platform.system", _) => Some(Value::text("Linux")),
            ("platform.machine", _) => self.world.processor.map(Value::text),
            ("platform.python_implementation", _) => Some(Value::text("CPython")),
            ("warnings.catch_warnings", _) => Some(Value::Object),
            ("typing.cast", [_, value]) => Some(value.clone()),
            _ if is_transparent_decorator(function)
                && function != "functools.wraps"
                && matches!(arguments, [Value::Function(_)]) =>
            {
                arguments.first().cloned()
            }
            ("functools.lru_cache", [] | [Value::Int(_) | Value::None])
            | ("functools.wraps", _) => Some(Value::Standard(function.into())),
            _ => None,
        }
    }

    /// Calls a function that imports or finds a module or a distribution. Returns `None` for any other.
    fn call_importlib(&mut self, function: &str, arguments: &Arguments) -> Option<Flow<Value>> {
        let name = arguments.positional.first().and_then(Value::as_text);
        Some(match function {
            "importlib.import_module" => {
                let package = arguments.positional.get(1).or(arguments.keyword("package"));
                self.import_module(name, package.and_then(Value::as_text))
            }
            "builtins.__import__"
                if arguments.positional.len() == 1 && arguments.are_positional() =>
            {
                self.import_module(name, None).map(|module| match name {
                    Some(name) if !name.contains('.') => module,
                    _ => Value::Unknown,
                })
            }
            "builtins.__import__" | "importlib.util.module_from_spec" => {
                self.import_module(None, None)
            }
            "importlib.util.find_spec" | "pkgutil.find_loader" => self.find_spec(name?),
            "importlib.metadata.version" => match self.world.distribution_version(name?)? {
                Some(version) => Ok(Value::text(version)),
                None if self.has_lost_search_path() => return None,
                None => {
                    Err(self.raise("PackageNotFoundError", Cause::NoDistribution(name?.into())))
                }
            },
            _ => return None,
        })
    }
}

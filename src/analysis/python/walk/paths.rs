//! `os.path` and `pathlib`, by which packages find their own libraries.

use std::path::{Path, PathBuf};

use super::value::{LONGEST_TEXT, Value};
use super::walker::Walker;
use crate::formats::entry::clean_path;

/// Returns a `pathlib.Path`, which drops `.` and repeated slashes.
pub fn path(text: &str) -> Value {
    if text.is_empty() || text.len() > LONGEST_TEXT {
        return Value::Unknown;
    }
    let normal: PathBuf = Path::new(text).components().collect();
    Value::Path(normal.to_string_lossy().into())
}

pub fn join(folder: &str, name: &str) -> String {
    Path::new(folder).join(name).to_string_lossy().into_owned()
}

/// Does what `os.path.join` does. Returns `None` if a part is unknown.
fn join_all(parts: &[Value]) -> Option<String> {
    let mut joined = String::new();
    for part in parts {
        joined = join(&joined, part.as_path()?);
    }
    Some(joined)
}

/// Does what `os.path.split` does.
fn split(path: &str) -> (&str, &str) {
    match path.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
        None => ("", path),
    }
}

/// Returns an attribute of a `pathlib.Path`, or `None` for one that has no model.
pub fn attribute(owner: &Value, name: &str) -> Option<Value> {
    let Value::Path(text) = owner else {
        return None;
    };
    match name {
        "parent" => Some(path(split(text).0)),
        "name" => Some(Value::text(split(text).1)),
        "parents" if text.starts_with('/') => {
            let folders = Path::new(&**text).ancestors().skip(1);
            Some(Value::tuple(
                folders
                    .map(|folder| path(&folder.to_string_lossy()))
                    .collect(),
            ))
        }
        _ => None,
    }
}

impl Walker<'_> {
    /// Calls a function of `os.path` or `pathlib`. Returns `None` for any other, and if the result is unknown.
    pub fn call_path_function(&self, function: &str, arguments: &[Value]) -> Option<Value> {
        if function == "pathlib.Path" {
            return Some(path(&join_all(arguments)?));
        }
        let text = arguments.first()?.as_path()?;
        match function.strip_prefix("os.path.").unwrap_or(function) {
            "join" => Some(Value::text(&join_all(arguments)?)),
            "dirname" => Some(Value::text(split(text).0)),
            "basename" => Some(Value::text(split(text).1)),
            "os.fspath" => Some(Value::text(text)),
            "expanduser" if !text.starts_with('~') => Some(Value::text(text)),
            name => self.ask_file_system(name, text),
        }
    }

    /// Calls a method of a `pathlib.Path`. Returns `None` if the result is unknown.
    pub fn path_method(&self, text: &str, method: &str, arguments: &[Value]) -> Option<Value> {
        let function = match method {
            "joinpath" => return Some(path(&join(text, &join_all(arguments)?))),
            "as_posix" => return Some(Value::text(text)),
            "absolute" if text.starts_with('/') => return Some(path(text)),
            "resolve" => "realpath",
            "is_file" => "isfile",
            "is_dir" => "isdir",
            "exists" => "exists",
            _ => return None,
        };
        Some(match self.ask_file_system(function, text)? {
            Value::Text(real) => path(&real),
            answer => answer,
        })
    }

    /// Answers a function of `os.path` from the image. The working folder is unknown, so a relative path gives `None`.
    fn ask_file_system(&self, function: &str, text: &str) -> Option<Value> {
        let path = Path::new(text);
        if !path.is_absolute() {
            return None;
        }
        let rootfs = self.world.rootfs;
        let is_there = match function {
            "abspath" | "normpath" => return Some(Value::text(clean_path(path).to_str()?)),
            "realpath" => return Some(Value::text(rootfs.resolve(path)?.path.to_str()?)),
            "exists" => rootfs.exists(path),
            "isfile" => rootfs.is_file(path),
            "isdir" => rootfs.is_directory(path),
            _ => return None,
        };
        (is_there || self.world.is_installed_with_python(path)).then_some(Value::Bool(is_there))
    }
}

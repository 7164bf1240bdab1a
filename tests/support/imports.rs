//! The packages of `imports.toml`, ready to be put in an image.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::images::Tar;
use super::python::Dist;

const TABLE: &str = include_str!("imports.toml");

#[derive(Deserialize)]
struct Table {
    case: Vec<ImportCase>,
}

#[derive(Deserialize)]
pub struct ImportCase {
    pub name: String,
    pub app: String,
    #[serde(default)]
    pub lib: String,
    #[serde(default)]
    files: BTreeMap<String, String>,
    /// Words of the one error. `None` where the import works.
    pub finding: Option<String>,
    #[serde(skip)]
    number: usize,
}

pub fn import_cases() -> Vec<ImportCase> {
    let mut cases = toml::from_str::<Table>(TABLE).unwrap().case;
    for (number, case) in cases.iter_mut().enumerate() {
        case.number = number;
    }
    cases
}

impl ImportCase {
    /// Replaces APP, LIB and GONE with the names that this case has to itself.
    pub fn with_own_names(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for name in ["APP", "LIB", "GONE"] {
            text = text.replace(name, &format!("{}{}", name.to_lowercase(), self.number));
        }
        text
    }

    /// Returns the files of its two distributions.
    pub fn installed_in(&self, site: &str) -> Tar {
        let mut layer = Tar::new();
        for (name, source) in [("APP", &self.app), ("LIB", &self.lib)] {
            let mut dist = Dist::new(&self.with_own_names(name), "1");
            if name == "APP" {
                dist = dist.requires(&self.with_own_names("LIB"));
            }
            let first = format!("{name}/__init__.py");
            let others = self.files.iter().filter(|(path, _)| path.starts_with(name));
            for (path, text) in others.chain([(&first, source)]) {
                dist = dist.text(&self.with_own_names(path), self.with_own_names(text));
            }
            layer = layer.then(dist.installed_in(site));
        }
        layer
    }
}

/// Returns the parts of the standard library that the cases use, for an image whose Python is only a header.
pub fn standard_library() -> Tar {
    let modules = [
        ("os.py", "import posixpath as path\nenviron = 0"),
        (
            "posixpath.py",
            "normpath = commonprefix = join = dirname = 0",
        ),
        ("contextlib.py", "suppress = 0"),
        ("typing.py", "TYPE_CHECKING = False"),
        ("pathlib.py", "Path = 0"),
        ("enum.py", "IntEnum = 0"),
        ("site.py", "addsitedir = 0"),
        (
            "ssl.py",
            "import enum, _socket\nenum.IntEnum._convert_('Options', __name__, source=_socket)",
        ),
        ("ctypes/__init__.py", "CDLL = cdll = 0"),
        ("ctypes/util.py", "find_library = 0"),
        ("importlib/__init__.py", "import_module = 0"),
        ("importlib/util.py", "find_spec = 0"),
        ("importlib/machinery.py", ""),
        (
            "importlib/metadata.py",
            "version = PackageNotFoundError = 0",
        ),
    ];
    let mut layer = Tar::new();
    for (path, text) in modules {
        layer = layer.file(&format!("usr/lib/python3.11/{path}"), text);
    }
    layer
}

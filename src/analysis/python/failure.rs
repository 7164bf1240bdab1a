//! Why an import fails.

use std::fmt;
use std::path::PathBuf;

use crate::analysis::index::Binary;

/// The first cause of an exception, and where a traceback would show it.
#[derive(Clone, Debug)]
pub struct Traceback {
    pub cause: Cause,
    /// The module whose statement failed.
    pub module: String,
    /// Its file and line. `None` for code from the command line.
    pub place: Option<(PathBuf, usize)>,
}

/// Modules go by their dotted names.
#[derive(Clone, Debug)]
pub enum Cause {
    NoModule(String),
    /// A module lacks an attribute.
    NoName {
        module: String,
        name: String,
    },
    /// A module lacks a name that is imported from it.
    NoImportedName {
        module: String,
        name: String,
    },
    /// A function is called with a keyword that it does not take.
    NoKeyword {
        module: String,
        function: String,
        keyword: String,
    },
    /// `importlib.metadata` is asked about a distribution that is not installed.
    NoDistribution(String),
    /// The loader refuses a file.
    Unloadable(Binary),
    /// A library is opened by name, and is nowhere.
    NoLibrary(String),
    BuiltForNumpy1(Binary),
    /// Code from an old protoc builds descriptors by hand, which protobuf 4 forbids.
    OldProtobufCode,
    Syntax(String),
    /// A real import has raised this, and reading has no other name for it.
    Observed {
        class: String,
        message: String,
        /// The modules that were running, the outermost first.
        modules: Vec<String>,
        /// The message is one of those for a module that is built for another NumPy.
        is_numpy_abi: bool,
    },
    /// A real import has ended its process. A negative status is a signal.
    Crashed {
        status: i32,
        last_line: String,
    },
    /// The code itself gives up, with this exception.
    Raised {
        class: String,
        message: Option<String>,
    },
}

/// For the log. It leaves out an exception's message, which may hold the value of a variable.
impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let words = match self {
            Self::NoModule(module) => format!("no module {module}"),
            Self::NoName { module, name } | Self::NoImportedName { module, name } => {
                format!("no name {name} in {module}")
            }
            Self::NoKeyword {
                function, keyword, ..
            } => format!("no keyword {keyword} in {function}"),
            Self::NoDistribution(name) => format!("no distribution {name}"),
            Self::Unloadable(binary) => format!("{} does not load", binary.path.display()),
            Self::NoLibrary(name) => format!("no library {name}"),
            Self::BuiltForNumpy1(binary) => {
                format!("{} is built for NumPy 1", binary.path.display())
            }
            Self::OldProtobufCode => "code from an old protoc".into(),
            Self::Syntax(_) => "a syntax error".into(),
            Self::Raised { class, .. } | Self::Observed { class, .. } => format!("raises {class}"),
            Self::Crashed { status, .. } => format!("ends with status {status}"),
        };
        formatter.write_str(&words)
    }
}

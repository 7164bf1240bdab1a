//! The one error type: a message that names the cause.

use std::any::Any;
use std::fmt::{self, Display};

/// Why a job could not be done.
#[derive(Debug, Clone)]
pub struct Error {
    message: String,
    /// Further lines, such as the items of a list.
    rows: Vec<String>,
    kind: ErrorKind,
}

/// The kinds of error that a caller can act on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ErrorKind {
    /// The result cannot be found without running the real program, which means running code.
    NeedsRunning,
    /// The direct build of a definition file has failed. The real builder may still succeed.
    InDirectBuild,
    Other,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(message: impl Display) -> Self {
        Self {
            message: message.to_string(),
            rows: Vec::new(),
            kind: ErrorKind::Other,
        }
    }

    pub(crate) fn needs_running(message: impl Display) -> Self {
        Self {
            kind: ErrorKind::NeedsRunning,
            ..Self::new(message)
        }
    }

    /// Marks it as one of a direct build, unless it has a kind.
    pub(crate) fn in_direct_build(self) -> Self {
        let kind = if self.kind == ErrorKind::Other {
            ErrorKind::InDirectBuild
        } else {
            self.kind
        };
        Self { kind, ..self }
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn with_rows(mut self, rows: impl IntoIterator<Item = String>) -> Self {
        self.rows.extend(rows);
        self
    }

    /// Applies `change` to the message and to each row, for example to mask a secret.
    pub(crate) fn map_text(self, change: impl Fn(&str) -> String) -> Self {
        Self {
            message: change(&self.message),
            rows: self.rows.iter().map(|row| change(row)).collect(),
            ..self
        }
    }

    /// Returns the message, followed by each row.
    pub(crate) fn lines(&self) -> impl Iterator<Item = &str> {
        [&self.message]
            .into_iter()
            .chain(&self.rows)
            .map(String::as_str)
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&Vec::from_iter(self.lines()).join("\n"))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

/// Puts what was being done in front of a cause.
pub(crate) trait ResultExt<T> {
    fn with_context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Display + Any> ResultExt<T> for Result<T, E> {
    fn with_context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| {
            let cause = (&cause as &dyn Any)
                .downcast_ref::<Error>()
                .cloned()
                .unwrap_or_else(|| Error::new(&cause));
            Error {
                message: format!("{}: {}", what(), cause.message),
                ..cause
            }
        })
    }
}

/// Returns an error with a formatted message.
macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::common::error::Error::new(format!($($message)*)))
    };
}
pub(crate) use bail;

//! The dynamic loader, replayed on the tree. It knows nothing of Python or any other language: it starts programs,
//! and opens libraries in them.

pub mod cache;
mod closure;
pub mod host;
pub mod libc;
mod process;
mod search;
mod symbols;

pub use closure::{Closure, MissingLibrary, MissingVersion, Problems};
pub use process::{Load, Process, library_path_of, without_libc};
pub use search::Via;
pub use symbols::UndefinedSymbols;

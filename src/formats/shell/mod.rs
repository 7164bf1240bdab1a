//! Shell text: its syntax tree, quoting it, and editing it. `analysis::shell` evaluates the tree.

pub mod edit;
pub mod name;
pub mod parse;
pub mod pattern;
pub mod quote;
mod scanner;
pub mod search_path;
pub mod statement;
pub mod syntax;
pub mod word;

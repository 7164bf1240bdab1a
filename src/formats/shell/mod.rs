//! Shell text: quoting it, reading it without running it, and editing it.

pub mod edit;
pub mod expansions;
pub mod name;
pub mod parse;
pub mod plain;
pub mod quote;
mod scanner;
pub mod search_path;
pub mod statement;
pub mod word;

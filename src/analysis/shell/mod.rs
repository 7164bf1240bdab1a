//! The one evaluator of shell scripts. It runs nothing: each value is known, one of several, or unknown.
//!
//! Env scripts, start-up scripts, the search for writes and a direct build of `%post` all use it. They differ only in
//! what they do with its events.

mod activation;
mod builtins;
pub mod command_line;
mod conditions;
mod control;
pub mod evaluator;
pub mod event;
mod expansion;
mod files;
mod programs;
pub mod script;
mod simple;
pub mod state;
#[cfg(test)]
mod tests;
pub mod value;

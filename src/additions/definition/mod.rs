//! Builds a definition file without a runtime, where each of its lines can be honoured without running anything.

pub mod build;
mod file_commands;
pub mod files;
mod pattern;
mod post;
pub mod scripts;
mod shell;
mod step;

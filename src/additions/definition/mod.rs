//! Builds a definition file without a runtime, where the result is certainly the one that Apptainer would give.

mod apps;
pub mod build;
mod file_commands;
pub mod files;
mod modes;
mod pip;
mod post;
mod post_script;
pub mod scripts;
mod step;

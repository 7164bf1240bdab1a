//! Runs code, which only `--run` permits: a definition file in the real builder, and imports in the real interpreter.

pub mod builder;
mod imports;
mod leftovers;
mod loader;
pub mod runner;
pub mod runtime;
pub mod sandbox;

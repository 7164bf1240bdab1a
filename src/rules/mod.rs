//! The engine, then a folder for each family and a file for each rule: its id, severity, docs, check and tests.

mod archive;
pub mod catalogue;
mod check;
pub mod engine;
mod env;
pub mod fault;
pub mod file;
mod gpu;
mod helper;
mod image;
mod java;
mod jax;
mod loader;
mod machine;
mod mpi;
mod perl;
pub mod python;
pub mod rule;
mod script;
mod site;
mod start;
mod wheel;
mod workflow;
mod write;

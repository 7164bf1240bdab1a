//! Changes to an image in memory: what a rule offers, what the user asks for, and what an output format needs.

pub mod edit;
pub mod exports;
pub mod plan;
pub mod provenance;
mod redact;
pub mod remedy;
pub mod requests;
pub mod runtime_files;
pub mod self_test;
pub mod slim;

//! What happens between the start of a container and its program.

mod activation;
mod command_line;
pub mod env_damage;
pub mod environment;
pub mod invocation;
pub mod lookup;
pub mod references;
pub mod script;
mod shell;
pub mod trace;
mod tracer;

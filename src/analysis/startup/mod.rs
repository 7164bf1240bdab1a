//! What happens between the start of a container and its program.

mod activation;
pub mod command_line;
pub mod env_damage;
pub mod environment;
pub mod invocation;
pub mod lookup;
pub mod references;
pub mod script;
pub mod shell;
pub mod trace;
mod tracer;

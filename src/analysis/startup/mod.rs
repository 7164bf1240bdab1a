//! What happens between the start of a container and its program.

mod activation;
pub mod apps;
pub mod command_line;
pub mod env_damage;
pub mod env_scripts;
pub mod environment;
pub mod export;
pub mod invocation;
pub mod lookup;
pub mod references;
pub mod script;
pub mod shell;
mod sourcing;
pub mod trace;
mod tracer;
pub mod variable;

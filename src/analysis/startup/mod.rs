//! What happens between the start of a container and its program.

pub mod env_damage;
pub mod environment;
pub mod references;
pub mod script;
pub mod trace;

//! What happens between the start of a container and its program.

pub mod apps;
pub mod changes;
pub mod env_damage;
pub mod env_scripts;
pub mod environment;
pub mod export;
pub mod home;
pub mod invocation;
pub mod lookup;
pub mod references;
pub mod trace;
pub mod variable;

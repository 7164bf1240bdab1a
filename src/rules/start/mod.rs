//! What `run` and `exec` start.

mod absent;
pub mod arguments_evaluated;
pub mod broken_script;
pub mod command_missing;
pub mod empty_entrypoint;
pub mod no_command;
pub mod path;
pub mod tried;
pub mod user_ignored;
pub mod volume;
pub mod workdir;

//! The scripts in `/.singularity.d` by which a runtime starts a container: writing them and reading them back.

pub mod env_script;
mod generated_export;
pub mod paths;
pub mod runscript;
pub mod script_name;
pub mod setup_block;

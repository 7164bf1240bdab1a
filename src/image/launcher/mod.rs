//! The scripts in `/.singularity.d` by which a runtime starts a container: writing them and reading them back.

pub mod env_script;
pub mod paths;
pub mod runscript;
pub mod setup_block;

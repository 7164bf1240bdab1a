//! Python installations, their packages, and what importing those does.

pub mod bytecode;
pub mod command;
pub mod failure;
pub mod finder;
pub mod imports;
pub mod in_use;
pub mod interpreters;
pub mod jax;
pub mod manylinux;
pub mod metadata;
pub mod packages;
pub mod pins;
pub mod post_installs;
mod real_failure;
pub mod requirements;
mod site_folders;
pub mod source;
pub mod standing;
pub mod top_levels;
pub mod walk;

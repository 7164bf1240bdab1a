//! Python installations and their packages.

pub mod interpreters;
pub mod jax;
pub mod manylinux;
pub mod metadata;
pub mod packages;
pub mod requirements;

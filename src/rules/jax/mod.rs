//! JAX, jaxlib and their GPU plugins.

pub mod cpu_only;
pub mod missing_module;
pub mod no_jaxlib;
pub mod plugin_skew;
pub mod version_mismatch;

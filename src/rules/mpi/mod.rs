//! Jobs on several nodes: MPI, its launcher, and the GPUs' collective libraries.

pub mod host_mismatch;
pub mod launch;
pub mod launcher_inside;
pub mod network_plugin;
pub mod unused;

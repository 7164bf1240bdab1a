//! The image's MPI, which programs use it, and how a job on several nodes is started.

pub mod installed;
pub mod launch;
pub mod launcher;
pub mod settings;
pub mod usage;

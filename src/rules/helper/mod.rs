//! Programs that code calls once the job runs.

pub mod missing;
pub mod subprocess;

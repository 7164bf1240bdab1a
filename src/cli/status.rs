//! The exit status.

/// What a script or a CI job goes by. A finding is told apart from a job that could not be done.
#[derive(Clone, Copy)]
pub enum Status {
    /// Nothing at the `--fail-on` level.
    Clean = 0,
    /// Such findings remain.
    Findings = 1,
    /// The job could not be done, for at least one input.
    Failed = 2,
}

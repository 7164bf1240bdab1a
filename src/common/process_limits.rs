//! What `ulimit` leaves this process. A login node has many cores and tight limits.

use rustix::process::{Resource, getrlimit};

use super::limits::MIB;

/// What one job may reserve: two threads, each with a stack and the 64 MiB arena that glibc gives it, and buffers.
const ADDRESSES_PER_JOB: u64 = 160 * MIB;
/// What one job really writes to, at most.
const DATA_PER_JOB: u64 = 32 * MIB;

/// A thread that cannot start is done without, but memory that cannot be had ends the process. So threads get at
/// most half of the memory limits.
pub fn most_jobs() -> usize {
    let within = |resource, per_job: u64| {
        getrlimit(resource)
            .current
            .map_or(u64::MAX, |limit| limit / 2 / per_job)
    };
    let jobs = within(Resource::As, ADDRESSES_PER_JOB).min(within(Resource::Data, DATA_PER_JOB));
    usize::try_from(jobs).unwrap_or(usize::MAX).max(1)
}

/// Whether this many files can stay open and leave room for everything else.
pub fn can_hold_open(files: usize) -> bool {
    getrlimit(Resource::Nofile)
        .current
        .is_none_or(|limit| files as u64 <= limit / 4)
}

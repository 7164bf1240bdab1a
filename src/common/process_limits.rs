//! The limits that `ulimit` sets on this process. A login node has many cores and tight limits.

use rustix::process::{Resource, getrlimit};

use super::limits::MIB;

/// What one job may reserve: two threads, each with a stack and the 64 MiB arena that glibc gives it, and buffers.
const ADDRESSES_PER_JOB: u64 = 160 * MIB;
/// What one job really writes to, at most.
const DATA_PER_JOB: u64 = 32 * MIB;

/// Returns how many jobs fit in half of the memory limits, and at least 1. The margin is wide because a failed
/// allocation ends the process, whereas the work can go on without a thread that fails to start.
pub fn most_jobs() -> usize {
    let by_addresses = jobs_within(Resource::As, ADDRESSES_PER_JOB);
    let by_data = jobs_within(Resource::Data, DATA_PER_JOB);
    by_addresses.min(by_data).max(1)
}

/// Returns how many jobs fit in half of one limit, or `usize::MAX` if the limit is not set.
fn jobs_within(resource: Resource, bytes_per_job: u64) -> usize {
    let Some(limit) = getrlimit(resource).current else {
        return usize::MAX;
    };
    usize::try_from(limit / 2 / bytes_per_job).unwrap_or(usize::MAX)
}

/// Whether this many files can stay open and leave three quarters of the descriptors for everything else.
pub fn can_hold_open(files: usize) -> bool {
    getrlimit(Resource::Nofile)
        .current
        .is_none_or(|limit| files as u64 <= limit / 4)
}

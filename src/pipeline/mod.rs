//! The one line that data follows: open, scan, merge, check, repair, write, report.

pub mod batch;
pub mod check;
mod conclusion;
pub mod constraints;
mod conversion;
mod coverage;
mod cure_line;
mod definition;
pub mod fix;
mod flags;
mod hand_over;
pub mod inputs;
mod inventory;
pub mod job;
mod mend;
pub mod options;
mod privacy;
mod refusals;
mod repairing;
pub mod report;

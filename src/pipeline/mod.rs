//! The one line that data follows: open, scan, merge, check, repair, write, report.

pub mod batch;
pub mod check;
pub mod constraints;
mod coverage;
mod definition;
pub mod fix;
mod flags;
mod hand_over;
pub mod inputs;
mod inventory;
pub mod job;
pub mod options;
mod privacy;
pub mod report;

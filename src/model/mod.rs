//! What a job reports. Data only: nothing here reads, judges or prints.

pub mod addition;
pub mod finding;
pub mod inventory;
pub mod output;
pub mod report;

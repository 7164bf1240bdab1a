//! The programs that code calls once it runs, and that no import or library names.

pub mod job_code;
pub mod lacking;
pub mod table;

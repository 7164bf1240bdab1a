//! What was left unchecked.

pub mod skipped;

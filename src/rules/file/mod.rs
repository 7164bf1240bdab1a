//! Files that are closed, hidden, missing or private.

pub mod credential;
pub mod hidden_by_bind;
pub mod large_owner;
pub mod mode_000;
pub mod mount_point_dangling;
pub mod no_passwd;
pub mod not_analysed;
pub mod setuid;
pub mod unreachable;
pub mod variable_target;

//! Variables, and what the runtimes do to them.

pub mod build_only;
pub mod denied;
pub mod duplicate;
pub mod invalid_name;
pub mod no_value;
pub mod overrides_host;
pub mod required;
pub mod reserved_name;
pub mod scheduler;
pub mod search_path;
pub mod secret;
pub mod value_damaged;
pub mod value_executed;
pub mod value_too_long;

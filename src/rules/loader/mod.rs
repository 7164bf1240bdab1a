//! What the dynamic loader will not find.

mod causes;
pub mod executable_stack;
pub mod missing_library;
pub mod missing_version;
pub mod undefined_symbol;

//! Whether Python finds and imports its packages.

pub mod binary_pin;
pub mod explanation;
pub mod hidden_gpu_stack;
pub mod import_fails;
pub mod no_bytecode;
pub mod numpy_abi;
pub mod unconstrained_pip;
pub mod unimportable;
pub mod unmet_requirement;
pub mod user_site;

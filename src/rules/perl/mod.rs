//! Perl scripts, and the modules that they load.

pub mod missing_module;

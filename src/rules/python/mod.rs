//! Whether Python finds and imports its packages.

pub mod unimportable;
pub mod unmet_requirement;
pub mod user_site;

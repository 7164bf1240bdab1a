//! What a site's own set-up brings or demands.

pub mod build;
pub mod cve_scan;
pub mod fakeroot;
pub mod library;

//! Java code, and the Java that runs it.

pub mod class_version;

//! Words that the rules on wheels share.

/// Names the library that a symbol version such as `GLIBCXX_3.4.30` belongs to, for a reader who has never met one.
pub fn system_library_title(symbol_version: &str) -> &'static str {
    match symbol_version.split('_').next() {
        Some("GLIBC") => "C library",
        Some("GLIBCXX" | "CXXABI") => "C++ library",
        _ => "system library",
    }
}

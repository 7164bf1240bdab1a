//! Text that people read, and text files that people write.

mod escape;
mod file;
mod wording;

pub use escape::printable;
pub use file::{decode, read_text, read_text_file, with_original_bytes};
pub use wording::{count, list, shorten, size, suggestion};

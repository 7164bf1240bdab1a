//! Why an ELF file could not be read.

/// What went wrong, which decides whether reading the file again can help.
#[derive(Debug)]
pub enum ElfError {
    /// A table lies in a part of the file that the window did not keep.
    NotKept,
    Corrupt(&'static str),
}

pub type Parsed<T> = Result<T, ElfError>;

/// Converts a failed read to an error, since `object` gives no cause.
/// `ElfBytes::explain` corrects the error if the bytes were merely not kept.
pub fn past_the_end<E>(_: E) -> ElfError {
    ElfError::Corrupt("it points past its own end")
}

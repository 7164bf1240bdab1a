//! Why an ELF file could not be read.

/// What went wrong, which decides whether reading the file again can help.
#[derive(Debug)]
pub enum ElfError {
    /// A table lies in a part of the file that the window did not keep.
    NotKept,
    Corrupt(&'static str),
}

pub type Parsed<T> = Result<T, ElfError>;

/// `object` says no more than that a read failed. The bytes know whether they were merely not kept.
pub fn past_the_end<E>(_: E) -> ElfError {
    ElfError::Corrupt("it points past its own end")
}

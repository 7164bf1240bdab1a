//! The tar header that an archive's members and a layer's entries both start from.

use tar::{EntryType, Header};

/// Makes a header that is owned by root and dated 0, so that the same image always gives the same bytes.
pub fn tar_header(kind: EntryType, mode: u16, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode.into());
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

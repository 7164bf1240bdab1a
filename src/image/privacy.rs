//! Why a file that the user added should not be readable by all.

use std::path::PathBuf;

/// What makes an added file private. Inside the image every added file is readable, so the output must not be.
#[derive(Clone, Debug)]
pub enum Privacy {
    /// Not every user may read the original, which is at this path on this machine.
    Restricted(PathBuf),
    HoldsASecret,
}

//! Looks into what `fix` wrote, whichever kind of output it is.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use walkdir::WalkDir;

use super::workspace::{Finished, Workspace, contains, unpacked};

/// The flags for each kind of output. Each writes into the folder `out`.
pub const OUTPUTS: [&str; 5] = [
    "-o out/x.sif",
    "-o out/x.tar",
    "-o out/x.oci.tar --to oci-archive",
    "-o out/x --to oci",
    "-o out/x.def",
];

/// One run of `fix`, with all that it left in `out`.
pub struct Written {
    pub run: Finished,
    bytes: Vec<u8>,
    modes: Vec<u32>,
}

impl Written {
    /// Runs `fix` into an empty `out`. Every input is made readable by all, and then `preparation` is run.
    #[track_caller]
    pub fn by(work: &Workspace, preparation: &str, arguments: &str) -> Self {
        let script = format!(
            "umask 022; rm -rf out; mkdir out; chmod -R a+rX .\n{preparation}\n\
             exec env -i PATH=\"$PATH\" HOME=\"$PWD/home\" \"$S\" fix {arguments}"
        );
        let run = work.shell(&script).exits(0);

        let (mut bytes, mut modes) = (Vec::new(), Vec::new());
        for entry in WalkDir::new(work.path("out")).min_depth(1) {
            let entry = entry.unwrap();
            if entry.depth() == 1 {
                modes.push(entry.path().metadata().unwrap().permissions().mode());
            }
            if entry.file_type().is_file() {
                let file = std::fs::read(entry.path()).unwrap();
                bytes.extend([unpacked(&file), gzip_members(&file)].concat());
            }
        }
        assert!(!modes.is_empty(), "nothing was written");
        Self { run, bytes, modes }
    }

    /// Whether the text is anywhere in the files, even where no name leads to it.
    pub fn holds(&self, text: &str) -> bool {
        contains(&self.bytes, text)
    }

    /// Whether only their owner can read the files.
    pub fn is_private(&self) -> bool {
        self.modes.iter().all(|mode| mode & 0o077 == 0)
    }

    pub fn is_public(&self) -> bool {
        self.modes.iter().all(|mode| mode & 0o044 == 0o044)
    }
}

/// What the gzip streams in a file hold, such as the layers of an archive.
fn gzip_members(file: &[u8]) -> Vec<u8> {
    let mut all = Vec::new();
    for start in memchr::memmem::find_iter(file, b"\x1f\x8b\x08") {
        // Other bytes may happen to begin like one.
        let _ = flate2::read::GzDecoder::new(&file[start..]).read_to_end(&mut all);
    }
    all
}

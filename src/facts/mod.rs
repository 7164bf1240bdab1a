//! Turns the bytes of a file into the few facts that rules need, as the bytes stream past.

pub mod credential;
pub mod elf;
mod elf_window;
pub mod gpu;
pub mod loader_cache;
pub mod python;
pub mod script;
pub mod wheel;

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::blob::{Blob, is_all_zeros, read_fully};
use crate::error::{Doing, Result, bail};
use crate::resources::Resources;
use crate::{limits, text};
use elf::{Elf, ElfError};
use elf_window::Window;

/// Files pass in blocks of this size, which is also the block size of a written SquashFS.
pub const BLOCK_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub enum Facts {
    Elf(Arc<Elf>),
    Script(script::Script),
    /// Every byte of the file.
    Whole(Vec<u8>),
    /// Only the lines that matter.
    Excerpt(String),
    LoaderCache(Vec<loader_cache::CacheEntry>),
    Wheel(wheel::Wheel),
    Credential {
        what: &'static str,
        path: PathBuf,
    },
    Unreadable(String),
    /// An ELF file whose tables lie outside the bytes that were kept. It must be read again.
    NeedsSpooling,
}

impl Facts {
    pub fn retained_bytes(&self) -> usize {
        match self {
            Self::Elf(elf) => elf.name_bytes,
            Self::Script(script) => script.names.len() + script.lines.len(),
            Self::Whole(bytes) => bytes.len(),
            Self::Excerpt(text) => text.len(),
            Self::LoaderCache(entries) => entries.iter().map(|entry| entry.name.len() + entry.path.len()).sum(),
            Self::Wheel(wheel) => wheel.binaries.iter().map(|(_, elf)| elf.name_bytes).sum(),
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Interest {
    Elf,
    Wheel,
    Whole,
    LoaderCache,
    Python(python::Kind),
    Credential(&'static credential::Kind),
    Script,
}

const KEPT_WHOLE: [&str; 3] = ["/etc/passwd", "/.info/version", "/pyvenv.cfg"];

fn interest(path: &Path, head: &[u8]) -> Option<Interest> {
    let text = String::from_utf8_lossy(path.as_os_str().as_bytes());
    let name = text.rsplit('/').next().unwrap_or_default();
    if head.starts_with(elf::MAGIC) {
        Some(Interest::Elf)
    } else if wheel::WheelName::parse(name).is_some() {
        Some(Interest::Wheel)
    } else if text.starts_with("/.singularity.d/")
        || (text.starts_with("/scif/apps/") && text.split('/').nth(4) == Some("scif"))
        || text.starts_with("/etc/ld-musl-")
        || KEPT_WHOLE.iter().any(|end| text.ends_with(end))
    {
        Some(Interest::Whole)
    } else if text == "/etc/ld.so.cache" {
        Some(Interest::LoaderCache)
    } else if let Some(kind) = python::Kind::of(&text, name, head) {
        Some(Interest::Python(kind))
    } else if let Some(kind) = credential::Kind::of(&text, name) {
        Some(Interest::Credential(kind))
    } else {
        script::is_script(&text, name, head).then_some(Interest::Script)
    }
}

/// Receives every block of a file beside the inspection.
pub type Tee<'a> = dyn FnMut(&[u8]) -> Result<()> + 'a;

/// Holds the buffers that one thread reuses from file to file.
pub struct Inspector<'a> {
    resources: &'a Resources,
    block: Vec<u8>,
    window: Window,
    /// Send ELF files through a temporary file instead of keeping their ends in memory.
    spools_elf: bool,
}

impl<'a> Inspector<'a> {
    pub fn new(resources: &'a Resources, spools_elf: bool) -> Self {
        Self { resources, block: vec![0; BLOCK_BYTES], window: Window::default(), spools_elf }
    }

    /// Reads no further than it needs to, unless there is a `tee`.
    pub fn inspect(
        &mut self,
        path: &Path,
        size: u64,
        body: &mut dyn Read,
        mut tee: Option<&mut Tee>,
    ) -> Result<Option<Facts>> {
        let mut length = next_block(body, &mut self.block, size)?;
        let mut interest = interest(path, &self.block[..length]);
        let mut most = match interest {
            Some(Interest::Elf | Interest::Wheel) => u64::MAX,
            Some(Interest::Script | Interest::Credential(_)) => limits::SCRIPT_BYTES,
            Some(_) => limits::KEPT_FILE_BYTES,
            None => 0,
        };
        let spools = interest == Some(Interest::Wheel) || (interest == Some(Interest::Elf) && self.spools_elf);
        let mut spool = if spools { Some(self.resources.scratch_file()?) } else { None };
        let (mut kept, mut gpu, mut position) = (Vec::new(), gpu::Scanner::default(), 0);
        let mut zeros = 0;
        self.window.reset(size);
        while length > 0 {
            let block = &self.block[..length];
            if let Some(tee) = &mut tee {
                tee(block)?;
            }
            let is_hole = most == u64::MAX && is_all_zeros(block);
            if is_hole {
                zeros += length as u64;
            }
            if zeros > limits::INSPECTED_ZEROS {
                interest = None;
                spool = None;
                most = 0;
            }
            if interest == Some(Interest::Elf) {
                gpu.feed(block);
            }
            if let Some(file) = &mut spool {
                let written =
                    if is_hole { file.set_len(position + length as u64) } else { file.write_all_at(block, position) };
                written.doing(|| format!("cannot write to {} (see --tmpdir)", self.resources.tmpdir.display()))?;
            } else if interest == Some(Interest::Elf) {
                self.window.feed(position, block);
            } else if position < most {
                kept.extend_from_slice(block);
            } else if tee.is_none() {
                break;
            }
            position += length as u64;
            length = next_block(body, &mut self.block, size - position)?;
        }
        if zeros > limits::INSPECTED_ZEROS {
            let limit = text::size(limits::INSPECTED_ZEROS);
            return Ok(Some(Facts::Unreadable(format!("it has more zeros than the limit of {limit}"))));
        }
        let Some(interest) = interest else { return Ok(None) };
        Ok(match interest {
            Interest::Elf => self.elf_facts(path, spool, gpu)?,
            Interest::Wheel => {
                spool.map(Blob::of_file).transpose()?.map(|blob| match wheel::read(&blob, self.resources) {
                    Ok(wheel) => Facts::Wheel(wheel),
                    Err(error) => Facts::Unreadable(error.to_string()),
                })
            }
            Interest::Script => Some(Facts::Script(script::Script::read(path, &kept))),
            Interest::Credential(kind) => {
                kind.is_in(&kept).then(|| Facts::Credential { what: kind.what, path: path.into() })
            }
            _ if size > most => Some(Facts::Unreadable(format!("it is larger than the limit of {}", text::size(most)))),
            Interest::Whole => Some(Facts::Whole(kept)),
            Interest::Python(kind) => Some(Facts::Excerpt(kind.excerpt(&String::from_utf8_lossy(&kept)))),
            Interest::LoaderCache => Some(match loader_cache::parse(&kept) {
                Some(entries) => Facts::LoaderCache(entries),
                None => Facts::Unreadable("it is not a loader cache of a known format".into()),
            }),
        })
    }

    fn elf_facts(&self, path: &Path, spool: Option<File>, gpu: gpu::Scanner) -> Result<Option<Facts>> {
        let parsed = match spool {
            Some(file) => Elf::parse(&Blob::of_file(file)?, path),
            None => Elf::parse(&self.window, path),
        };
        Ok(match parsed {
            Ok(elf) => elf.map(|elf| Facts::Elf(Arc::new(elf.with_gpu_code(gpu.finish())))),
            Err(ElfError::NotKept) => Some(Facts::NeedsSpooling),
            Err(ElfError::Corrupt(cause)) => Some(Facts::Unreadable(format!("it is not a valid ELF file: {cause}"))),
        })
    }
}

fn next_block(body: &mut dyn Read, block: &mut [u8], remaining: u64) -> Result<usize> {
    let wanted = remaining.min(block.len() as u64) as usize;
    if read_fully(body, &mut block[..wanted])? < wanted {
        bail!("a file is shorter than its stated size");
    }
    Ok(wanted)
}

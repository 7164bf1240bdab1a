//! Reads a `.whl` file: its metadata and every ELF file in it.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::blocks::Blocks;
use super::elf::{ElfReader, ElfReading};
use super::facts::{Fact, Unreadable};
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::common::resources::Resources;
use crate::formats::elf::file::{Elf, MAGIC};
use crate::formats::squashfs::layout::BLOCK_BYTES;
use crate::formats::wheel::{header_lines, open_zip};

/// What a wheel's file holds, as far as rules ask.
#[derive(Debug, Default)]
pub struct Wheel {
    /// The header lines of METADATA and WHEEL.
    pub headers: String,
    pub binaries: Vec<(PathBuf, Arc<Elf>)>,
    pub unreadable: Vec<(PathBuf, String)>,
}

impl Fact for Wheel {
    fn retained_bytes(&self) -> usize {
        self.binaries.iter().map(|(_, elf)| elf.name_bytes).sum()
    }
}

impl Wheel {
    pub fn read(blob: &Blob, resources: &Resources) -> Result<Self> {
        let mut archive = open_zip(blob)?;
        let mut reader = MemberReader {
            elf: ElfReader::new(resources),
            buffer: vec![0; BLOCK_BYTES],
            wheel: Self::default(),
        };
        for index in 0..archive.len() {
            for spools in [false, true] {
                let mut member = archive
                    .by_index(index)
                    .with_context(|| "a member cannot be read")?;
                let name = String::from_utf8_lossy(member.name_raw()).into_owned();
                let is_read = reader
                    .read(&name, member.size(), &mut member, spools)
                    .with_context(|| &name)?;
                // Reading to the end makes the zip reader verify the member's checksum.
                io::copy(&mut member, &mut io::sink()).with_context(|| &name)?;
                if is_read {
                    break;
                }
            }
        }
        if reader.wheel.headers.is_empty() {
            bail!("it is a zip file but not a wheel: it has no .dist-info/METADATA");
        }
        Ok(reader.wheel)
    }
}

struct MemberReader<'a> {
    elf: ElfReader<'a>,
    buffer: Vec<u8>,
    wheel: Wheel,
}

impl MemberReader<'_> {
    /// Records one member, if it is metadata or an ELF file.
    /// Returns false for an ELF file that must be read again with `spools`.
    fn read(&mut self, name: &str, size: u64, body: &mut dyn Read, spools: bool) -> Result<bool> {
        if name
            .split_once(".dist-info/")
            .is_some_and(|(top, file)| !top.contains('/') && matches!(file, "METADATA" | "WHEEL"))
        {
            let mut bytes = Vec::new();
            body.take(limits::KEPT_FILE_BYTES).read_to_end(&mut bytes)?;
            self.wheel.headers += &header_lines(&String::from_utf8_lossy(&bytes));
            self.wheel.headers.push('\n');
            return Ok(true);
        }
        let mut blocks = Blocks::open(body, size, &mut self.buffer, None)?;
        if !blocks.current().starts_with(MAGIC) {
            return Ok(true);
        }
        match self.elf.read(Path::new(name), &mut blocks, spools)? {
            ElfReading::Loadable(elf) => self.wheel.binaries.push((name.into(), elf.into())),
            ElfReading::Unreadable(Unreadable(cause)) => {
                self.wheel.unreadable.push((name.into(), cause))
            }
            ElfReading::NotLoadable => {}
            ElfReading::NeedsSpooling => return Ok(false),
        }
        Ok(true)
    }
}

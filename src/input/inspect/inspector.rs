//! Reads each passing file, and keeps what the analyses' interests ask for.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::blocks::{Blocks, Spool, Tee, too_many_zeros};
use super::elf::{ElfReader, ElfReading};
use super::facts::{Fact, Facts, Unreadable};
use super::interest::{Interest, Keep, PassingFile, ReadFact};
use super::wheel::Wheel;
use crate::common::blob::Blob;
use crate::common::error::Result;
use crate::common::resources::Resources;
use crate::common::{limits, text};
use crate::formats::elf::file::MAGIC;
use crate::formats::squashfs::layout::BLOCK_BYTES;
use crate::formats::wheel::WheelName;

/// What is kept of one file.
#[derive(Default)]
pub struct Inspection {
    pub facts: Facts,
    /// All its bytes, where an interest asks for them.
    pub content: Option<Arc<[u8]>>,
    /// It is an ELF file that must be inspected again, with `spools_elf`.
    pub needs_spooling: bool,
}

impl Inspection {
    fn of(fact: impl Fact) -> Self {
        Self {
            facts: Facts::one(fact),
            ..Self::default()
        }
    }

    pub fn retained_bytes(&self) -> usize {
        self.facts.retained_bytes() + self.content.as_ref().map_or(0, |content| content.len())
    }
}

/// Holds the buffers that one thread reuses from file to file.
pub struct Inspector<'a> {
    interests: &'a [Interest],
    resources: &'a Resources,
    buffer: Vec<u8>,
    elf: ElfReader<'a>,
    /// Send ELF files through a temporary file instead of keeping their ends in memory.
    pub spools_elf: bool,
}

impl<'a> Inspector<'a> {
    pub fn new(interests: &'a [Interest], resources: &'a Resources) -> Self {
        Self {
            interests,
            resources,
            buffer: vec![0; BLOCK_BYTES],
            elf: ElfReader::new(resources),
            spools_elf: false,
        }
    }

    /// Reads the facts of one file: as an ELF file, as a wheel, or for the interests that want it.
    /// It reads no further than it needs to, unless there is a `tee`.
    pub fn inspect(
        &mut self,
        path: &Path,
        size: u64,
        body: &mut dyn Read,
        tee: Option<&mut Tee>,
    ) -> Result<Inspection> {
        let mut blocks = Blocks::open(body, size, &mut self.buffer, tee)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let inspection = if blocks.current().starts_with(MAGIC) {
            match self.elf.read(path, &mut blocks, self.spools_elf)? {
                ElfReading::Loadable(elf) => Inspection::of(*elf),
                ElfReading::Unreadable(cause) => Inspection::of(cause),
                ElfReading::NotLoadable => Inspection::default(),
                ElfReading::NeedsSpooling => Inspection {
                    needs_spooling: true,
                    ..Inspection::default()
                },
            }
        } else if WheelName::parse(&name).is_some() {
            inspect_wheel(&mut blocks, self.resources)?
        } else {
            let path = path.to_string_lossy();
            inspect_for(self.interests, &path, &mut blocks, self.resources)?
        };
        blocks.finish()?;
        Ok(inspection)
    }
}

/// Copies a wheel to a temporary file, and reads it from there.
fn inspect_wheel(blocks: &mut Blocks, resources: &Resources) -> Result<Inspection> {
    let spool = Spool::new(resources)?;
    if !blocks.visit_all(|position, block| spool.write(position, block))? {
        return Ok(Inspection::of(too_many_zeros()));
    }
    Ok(match Wheel::read(&spool.into_blob()?, resources) {
        Ok(wheel) => Inspection::of(wheel),
        Err(error) => Inspection::of(Unreadable(error.to_string())),
    })
}

/// Keeps what the matching interests ask for, of a file that is neither an ELF file nor a wheel.
fn inspect_for(
    interests: &[Interest],
    path: &str,
    blocks: &mut Blocks,
    resources: &Resources,
) -> Result<Inspection> {
    let file = PassingFile::new(path, blocks.current());
    let mut keeps: Vec<&Keep> = interests
        .iter()
        .filter(|interest| (interest.wants)(&file))
        .map(|interest| &interest.keep)
        .collect();
    if blocks.size > limits::SOURCE_BYTES {
        keeps.retain(|keep| !matches!(keep, Keep::Stashed));
    }
    if keeps.is_empty() {
        return Ok(Inspection::default());
    }
    if let [Keep::FromTable { offset, read }, ..] = keeps[..] {
        return inspect_table(path, blocks, *offset, *read);
    }
    if let [Keep::FromArchive(read), ..] = keeps[..] {
        let fact = copy_of(blocks, resources)?.and_then(|copy| read(&copy));
        return Ok(Inspection {
            facts: Facts::new(Vec::from_iter(fact)),
            ..Inspection::default()
        });
    }
    let wants_whole = keeps.iter().any(|keep| !matches!(keep, Keep::FromStart(_)));
    if wants_whole && blocks.size > limits::KEPT_FILE_BYTES {
        let limit = text::size(limits::KEPT_FILE_BYTES);
        return Ok(Inspection::of(Unreadable(format!(
            "it is larger than the limit of {limit}"
        ))));
    }
    let most_bytes = if wants_whole {
        limits::KEPT_FILE_BYTES
    } else {
        limits::SCRIPT_BYTES
    };
    let mut bytes = Vec::new();
    while !blocks.current().is_empty() && blocks.position < most_bytes {
        bytes.extend_from_slice(blocks.current());
        blocks.advance()?;
    }

    let file = PassingFile::new(path, &bytes[..bytes.len().min(BLOCK_BYTES)]);
    let mut facts = Vec::new();
    let mut content = None;
    for keep in keeps {
        match keep {
            Keep::Content => content = Some(bytes.as_slice().into()),
            Keep::FromWhole(read) | Keep::FromStart(read) => facts.extend(read(&file, &bytes)),
            Keep::FromTable { .. } | Keep::FromArchive(_) => {}
            Keep::Stashed => {
                // If this fails, the analysis that needs the file reports it as not analysed.
                if let Ok(stashed) = resources.stash.put(&bytes, &resources.tmpdir) {
                    facts.push(Arc::new(stashed));
                }
            }
        }
    }
    Ok(Inspection {
        facts: Facts::new(facts),
        content,
        needs_spooling: false,
    })
}

/// Copies a small file to memory, and a larger one to a temporary file.
/// Returns `None` for a huge file, and where there is no room for the copy.
fn copy_of(blocks: &mut Blocks, resources: &Resources) -> Result<Option<Blob>> {
    if blocks.size <= limits::KEPT_FILE_BYTES {
        let mut bytes = Vec::with_capacity(blocks.size as usize);
        blocks.visit_all(|_, block| {
            bytes.extend_from_slice(block);
            Ok(())
        })?;
        return Ok(Some(Blob::of_bytes(bytes)));
    }
    let (Ok(spool), true) = (Spool::new(resources), blocks.size <= limits::JAR_BYTES) else {
        return Ok(None);
    };
    let mut is_written = true;
    let is_whole = blocks.visit_all(|position, block| {
        is_written = is_written && spool.write(position, block).is_ok();
        Ok(())
    })?;
    Ok(spool.into_blob().ok().filter(|_| is_whole && is_written))
}

/// Reads a fact from about the first `limits::SCRIPT_BYTES` of the table that `offset` locates.
fn inspect_table(
    path: &str,
    blocks: &mut Blocks,
    offset: fn(&[u8]) -> Option<u64>,
    read: ReadFact,
) -> Result<Inspection> {
    let Some(start) = offset(blocks.current()) else {
        return Ok(Inspection::default());
    };
    let mut table = Vec::new();
    blocks.visit_all(|position, block| {
        let skipped = start.saturating_sub(position).min(block.len() as u64);
        if (table.len() as u64) < limits::SCRIPT_BYTES {
            table.extend_from_slice(&block[skipped as usize..]);
        }
        Ok(())
    })?;
    let fact = read(&PassingFile::new(path, &[]), &table);
    Ok(Inspection {
        facts: Facts::new(Vec::from_iter(fact)),
        ..Inspection::default()
    })
}

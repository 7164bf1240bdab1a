//! Reads an ELF file as it passes, in bounded memory.

use std::ops::Range;
use std::path::Path;

use super::blocks::{Blocks, Spool, too_many_zeros};
use super::facts::Unreadable;
use crate::common::error::Result;
use crate::common::resources::Resources;
use crate::formats::elf::error::ElfError;
use crate::formats::elf::file::Elf;
use crate::formats::elf::gpu_code::Scanner;
use crate::formats::elf::jemalloc::JemallocScanner;
use crate::formats::elf::numpy_api::NumpyScanner;
use crate::formats::elf::parse::parse;
use crate::formats::elf::window::Window;

/// The result of reading one file.
pub enum ElfReading {
    Loadable(Box<Elf>),
    /// No CPU loads it: an object file, a core dump or a GPU kernel.
    NotLoadable,
    Unreadable(Unreadable),
    /// Its tables lie outside the bytes that were kept. It must be read again, through a temporary file.
    NeedsSpooling,
}

/// Holds the window that one thread reuses from file to file.
pub struct ElfReader<'a> {
    resources: &'a Resources,
    window: Window,
}

impl<'a> ElfReader<'a> {
    pub fn new(resources: &'a Resources) -> Self {
        Self {
            resources,
            window: Window::default(),
        }
    }

    /// Streams a file to its end, scans it for GPU code, NumPy's names and jemalloc, and parses its tables.
    /// With `spools`, the whole file is copied to a temporary file, so that every table can be reached.
    pub fn read(&mut self, path: &Path, blocks: &mut Blocks, spools: bool) -> Result<ElfReading> {
        let mut gpu_code = Scanner::default();
        let mut numpy = NumpyScanner::default();
        let mut jemalloc = JemallocScanner::default();
        let may_be_module = path.extension().is_some_and(|ending| ending == "so");

        self.window.reset(blocks.size);
        let whole_file = 0..blocks.size;
        let mut copy = None;
        if spools {
            copy = Some(PartialCopy::new(self.resources, vec![whole_file])?);
        }
        let is_whole = blocks.visit_all(|position, block| {
            gpu_code.feed(block);
            jemalloc.feed(position, block);
            if may_be_module {
                numpy.feed(block);
            }
            self.window.feed(position, block);
            if position == 0 && !spools {
                copy = self.spill();
            }
            match copy.as_ref().map(|copy| copy.write(position, block)) {
                Some(Err(error)) if spools => return Err(error),
                // The tables may well be in the window. If not, the second reading reports the error.
                Some(Err(_)) => copy = None,
                _ => {}
            }
            Ok(())
        })?;
        if !is_whole {
            return Ok(ElfReading::Unreadable(too_many_zeros()));
        }
        let mut bytes = self.window.bytes();
        if let Some(copy) = copy {
            bytes = bytes.with_copy(&copy.spool.into_blob()?, copy.ranges);
        }
        let parsed = parse(&bytes, path);
        Ok(match parsed {
            Ok(Some(mut elf)) => {
                elf.needs_numpy_1 = numpy.needs_numpy_1();
                elf.pages.of_jemalloc = jemalloc.largest_page().map(u64::from);
                ElfReading::Loadable(Box::new(elf.with_gpu_code(gpu_code.finish())))
            }
            Ok(None) => ElfReading::NotLoadable,
            Err(ElfError::NotKept) => ElfReading::NeedsSpooling,
            Err(ElfError::Corrupt(cause)) => {
                ElfReading::Unreadable(Unreadable(format!("it is not a valid ELF file: {cause}")))
            }
        })
    }

    /// Starts a temporary copy of the ranges that may hold tables outside the window.
    /// Returns `None` if the window is likely to be enough, or the copy cannot be made.
    fn spill(&self) -> Option<PartialCopy<'a>> {
        let ranges = self.window.ranges_to_spill();
        if ranges.is_empty() {
            return None;
        }
        PartialCopy::new(self.resources, ranges).ok()
    }
}

/// A temporary file with some ranges of the passing file, each at its own offset.
struct PartialCopy<'a> {
    spool: Spool<'a>,
    ranges: Vec<Range<u64>>,
}

impl<'a> PartialCopy<'a> {
    fn new(resources: &'a Resources, ranges: Vec<Range<u64>>) -> Result<Self> {
        let spool = Spool::new(resources)?;
        Ok(Self { spool, ranges })
    }

    /// Copies a block if it overlaps one of the ranges.
    fn write(&self, position: u64, block: &[u8]) -> Result<()> {
        let end = position + block.len() as u64;
        if self
            .ranges
            .iter()
            .any(|range| range.start < end && position < range.end)
        {
            self.spool.write(position, block)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::elf::ElfFile;

    fn inspect(bytes: &[u8], spools: bool) -> ElfReading {
        let (mut body, mut buffer) = (bytes, vec![0; 1 << 17]);
        let mut blocks = Blocks::open(&mut body, bytes.len() as u64, &mut buffer, None).unwrap();
        ElfReader::new(&Resources::default())
            .read(Path::new("/module.so"), &mut blocks, spools)
            .unwrap()
    }

    fn sample() -> ElfFile {
        ElfFile::library("libx.so.1")
            .needs_version("libm.so.6", "GLIBC_2.29", "exp")
            .defines("X_1")
            .runpath("$ORIGIN")
            .extension()
    }

    fn assert_is_sample(reading: ElfReading) {
        let ElfReading::Loadable(elf) = reading else {
            panic!("it was not read")
        };
        assert_eq!(
            (elf.soname.as_deref(), elf.runpath.as_deref()),
            (Some("libx.so.1"), Some("$ORIGIN"))
        );
        assert_eq!(
            (&elf.needed, &elf.version_definitions),
            (&vec!["libm.so.6".to_owned()], &vec!["X_1".to_owned()])
        );
        assert_eq!(
            (
                &*elf.version_needs[0].version,
                &*elf.version_needs[0].symbols[0]
            ),
            ("GLIBC_2.29", "exp")
        );
        assert!(elf.is_python_extension && !elf.is_pjrt_plugin);
    }

    #[test]
    fn reads_tables_at_either_end() {
        assert_is_sample(inspect(&sample().padded(0, 30 << 20).bytes(), false));
        assert_is_sample(inspect(&sample().padded(30 << 20, 0).bytes(), false));
    }

    #[test]
    fn tables_in_the_middle_ask_for_a_second_reading() {
        let bytes = sample().padded(14 << 20, 10 << 20).bytes();
        assert!(matches!(inspect(&bytes, false), ElfReading::NeedsSpooling));
        assert_is_sample(inspect(&bytes, true));
    }

    #[test]
    fn tables_just_beyond_the_head_of_a_huge_file_need_no_second_reading() {
        let filler = vec![1; 13 << 20];
        assert_is_sample(inspect(
            &sample().payload(&filler).padded(0, 80 << 20).bytes(),
            false,
        ));
    }

    #[test]
    fn every_truncation_is_reported() {
        let bytes = sample().bytes();
        for length in 4..bytes.len() {
            assert!(
                matches!(inspect(&bytes[..length], false), ElfReading::Unreadable(_)),
                "{length} bytes"
            );
        }
    }
}

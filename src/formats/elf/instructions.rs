//! The instruction sets that a file uses without asking the processor first, as `-march=native` leaves them.
//!
//! Code that chooses at run time has a `cpuid` instruction or imports a function that has, and it keeps older code to
//! fall back on. Code that was compiled for AVX has no vector instruction in the older encoding at all.

use std::path::Path;
use std::sync::LazyLock;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, ReadRef};
use regex::bytes::Regex;

use super::bytes::ElfBytes;
use super::x86::{Features, Tally, Text};
use crate::common::limits::{self, KIB, MIB};

/// Code that is longer than this is decoded only if a sample of it holds AVX.
const UNSAMPLED_PROGRAM_BYTES: usize = MIB as usize;
const UNSAMPLED_LIBRARY_BYTES: usize = 32 * KIB as usize;
const SAMPLED_STRETCHES: usize = 16;
/// The most functions that are followed from `main`.
const FOLLOWED_FUNCTIONS: usize = 32;
/// In a file that asks the processor, `used_throughout` needs at least this many stretches with AVX.
const STRETCHES_FOR_A_SHARE: usize = 64;
const SYSTEM_FOLDERS: [&str; 9] = [
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
];

/// What decoding one file's code found.
#[derive(Debug, Default)]
pub struct Instructions {
    /// The instruction sets that it uses with no test that could guard them.
    pub unguarded: Features,
    /// The compiler was free to use those anywhere, and nothing in the file asks the processor.
    pub is_certain: bool,
    pub asks_the_processor: bool,
    /// Only the start of its code was read.
    pub is_partial: bool,
}

impl Instructions {
    /// Decodes a file's code to find the instruction sets that it uses unguarded.
    /// `names` is the dynamic string table. Returns `None` if the file is not decoded, or has nothing to report.
    pub fn read(
        bytes: &ElfBytes,
        path: &Path,
        is_program: bool,
        names: &[u8],
    ) -> Option<Box<Self>> {
        let code = FileCode::read(bytes, path)?;
        let text = code.text;
        let unsampled = if is_program {
            UNSAMPLED_PROGRAM_BYTES
        } else {
            UNSAMPLED_LIBRARY_BYTES
        };
        if text.bytes.len() > unsampled {
            let sample = text.sample(SAMPLED_STRETCHES);
            let is_worth_decoding = if is_program {
                sample.vex > 0
            } else {
                is_all_avx(&[sample])
            };
            if !is_worth_decoding {
                return None;
            }
        }
        let mut tallies = text.tallies();
        let mut found = Self {
            asks_the_processor: tallies.iter().any(|tally| tally.has_cpuid)
                || imports_a_test(names),
            is_partial: code.is_partial,
            ..Self::default()
        };
        let all_stretches = tallies.len();
        tallies.retain(|tally| !tally.has_data);
        // Data that happens to decode would pass for any instruction.
        let is_mixed_with_data = 50 * tallies.len() < 49 * all_stretches;

        if found.asks_the_processor || found.is_partial || is_mixed_with_data {
            found.unguarded = used_throughout(&tallies);
            if is_program && let Some(main) = text.main_address(code.entry) {
                found.unguarded.extend(used_from(text, main));
            }
        } else if is_program || is_all_avx(&tallies) {
            found.is_certain = is_all_avx(&tallies);
            for tally in tallies.into_iter().rev() {
                found.unguarded.extend(tally.features);
            }
        }
        let has_news = found.asks_the_processor || found.is_partial || !found.unguarded.is_empty();
        has_news.then(|| Box::new(found))
    }
}

/// A file's `.text` section. A segment will not do, since many linkers put constants in the executable one.
struct FileCode<'a> {
    text: Text<'a>,
    entry: u64,
    is_partial: bool,
}

impl<'a> FileCode<'a> {
    /// Finds the `.text` section, or as much of its start as is available.
    /// Returns `None` for a file that is not x86-64, or that a distribution has packaged.
    fn read(bytes: &'a ElfBytes<'a>, path: &Path) -> Option<Self> {
        let header: &FileHeader64<Endianness> = bytes.read_at(0).ok()?;
        let endian = header.endian().ok()?;
        if !header.is_class_64() || header.e_machine(endian) != elf::EM_X86_64 {
            return None;
        }
        if u64::from(header.shnum(endian, bytes).ok()?) > limits::ELF_TABLE_ENTRIES {
            return None;
        }
        let sections = header.sections(endian, bytes).ok()?;
        // Distributions move the debugging symbols to a package of their own, and leave this link.
        let is_in_the_system = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        if is_in_the_system
            && sections
                .section_by_name(endian, b".gnu_debuglink")
                .is_some()
        {
            return None;
        }
        let (_, section) = sections.section_by_name(endian, b".text")?;
        let (offset, size) = section.file_range(endian)?;
        let mut length = size.min(limits::DECODED_CODE_BYTES);
        while length > 0 {
            if let Ok(code) = bytes.read_bytes_at(offset, length) {
                return Some(Self {
                    text: Text {
                        address: section.sh_addr(endian),
                        bytes: code,
                    },
                    entry: header.e_entry(endian),
                    is_partial: length < size,
                });
            }
            length /= 2;
        }
        None
    }
}

/// Whether nearly all vector instructions have the AVX encoding.
/// A few older ones come with the start-up code and with static libraries.
fn is_all_avx(tallies: &[Tally]) -> bool {
    let vex: usize = tallies.iter().map(|tally| tally.vex).sum();
    let sse: usize = tallies.iter().map(|tally| tally.sse).sum();
    vex > 0 && 10 * sse <= vex
}

/// Whether the file names a function by which another library tells it what the processor has.
fn imports_a_test(names: &[u8]) -> bool {
    static TEST: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)cpu_?(?:id|info|feature|flag|support|model|cap)|ia32cap|x86_get_cpu")
            .expect("valid")
    });
    TEST.is_match(names)
}

/// Returns the instruction sets that most of the AVX code uses.
/// The result is empty unless the file is large and has almost no older code to fall back on.
fn used_throughout(tallies: &[Tally]) -> Features {
    let with_avx = tallies.iter().filter(|tally| tally.vex > 0).count();
    let with_sse = tallies.iter().filter(|tally| tally.sse > 0).count();
    if with_avx < STRETCHES_FOR_A_SHARE || 50 * with_sse > with_avx {
        return Features::new();
    }
    let mut features = Features::new();
    for tally in tallies.iter().rev() {
        features.extend(&tally.features);
    }
    features.retain(|name, _| {
        let users = tallies
            .iter()
            .filter(|tally| tally.features.contains_key(name));
        2 * users.count() > with_avx
    });
    features
}

/// Returns the instruction sets used by `main`, and by the functions that it calls before any branch. A compiler
/// never moves the code of a function for a newer processor into one for an older, so a test of the processor
/// cannot guard these.
fn used_from(text: Text, main: u64) -> Features {
    let mut features = Features::new();
    let mut waiting = vec![main];
    for _ in 0..FOLLOWED_FUNCTIONS {
        let Some(address) = waiting.pop() else {
            break;
        };
        if let Some(function) = text.function(address)
            && !function.tally.has_data
            && !function.tally.has_cpuid
        {
            features.extend(function.tally.features);
            waiting.extend(function.certain_calls);
        }
    }
    features
}

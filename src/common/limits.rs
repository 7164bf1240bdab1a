//! Bounds on what an input may ask for. `docs/limits.md` lists them.

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// One manifest, index, config or SIF metadata object.
pub const JSON_BYTES: u64 = 16 * MIB;
/// The manifests and configs of all images in one archive.
pub const ALL_JSON_BYTES: u64 = 64 * MIB;
/// A site profile, batch list or definition file.
pub const TEXT_FILE_BYTES: u64 = 16 * MIB;
/// Levels of indexes within indexes.
pub const INDEX_DEPTH: usize = 8;
pub const MANIFESTS: usize = 4096;
pub const LAYERS: usize = 1024;
pub const ENV_ENTRIES: usize = 4096;
/// Files, folders and links, summed over the layers of an image.
pub const ENTRIES: u64 = 5_000_000;
/// Names, link targets, xattrs and kept text, summed over an image.
pub const METADATA_BYTES: u64 = GIB;
pub const PATH_BYTES: usize = 4096;
/// One component of a path.
pub const NAME_BYTES: usize = 255;
pub const PATH_DEPTH: usize = 256;
/// Links that are followed for one path.
pub const LINK_HOPS: usize = 40;
pub const FILE_BYTES: u64 = 256 * GIB;
/// One layer, wheel or compressed archive, once decompressed.
pub const DECOMPRESSED_BYTES: u64 = 1024 * GIB;
/// What may follow the end marker of a tar.
pub const TRAILING_BYTES: u64 = 64 * MIB;
/// Program headers, dynamic entries or version records of one ELF file.
pub const ELF_TABLE_ENTRIES: u64 = 16_384;
pub const RPATH_FOLDERS: usize = 2048;
pub const ELF_SYMBOLS: u64 = 4_000_000;
/// Library, path and version names of one ELF file.
pub const ELF_NAME_BYTES: usize = 1 << 20;
/// The code of one ELF file that is searched for instructions.
pub const DECODED_CODE_BYTES: u64 = 8 * MIB;
pub const ZIP_MEMBERS: usize = 250_000;
/// A jar whose classes are judged.
pub const JAR_BYTES: u64 = GIB;
/// A metadata file that is read whole, such as RECORD or the loader cache.
pub const KEPT_FILE_BYTES: u64 = 16 * MIB;
/// The start of a file that is not read whole, such as a script.
pub const SCRIPT_BYTES: u64 = MIB;
/// A Python file whose imports are followed.
pub const SOURCE_BYTES: u64 = 2 * MIB;
/// Folders that paths imply and no entry lists, beyond one for each entry.
pub const IMPLIED_FOLDERS: u64 = 100_000;
/// Empty blocks in an ELF file or wheel that is inspected. A sparse file can hold any number in no space.
pub const INSPECTED_ZEROS: u64 = GIB;

/// How much a small input may grow to: a fixed allowance, and a multiple of its own size.
pub struct Expansion {
    pub allowance: u64,
    pub factor: u64,
}

impl Expansion {
    /// Returns the most bytes that an input of this size may expand to.
    pub fn of(&self, stored_bytes: u64) -> u64 {
        stored_bytes
            .saturating_mul(self.factor)
            .saturating_add(self.allowance)
            .min(DECOMPRESSED_BYTES)
    }
}

/// A wheel, or a compressed archive that goes to `--tmpdir`. The factor is beyond what deflate can reach.
pub const ARCHIVE_EXPANSION: Expansion = Expansion {
    allowance: 256 * MIB,
    factor: 1100,
};
/// A stream whose decoder may keep all of its output in memory.
pub const LONG_WINDOW_EXPANSION: Expansion = Expansion {
    allowance: 64 * MIB,
    factor: 200,
};
/// What stays in memory of the entries of all layers.
pub const METADATA_EXPANSION: Expansion = Expansion {
    allowance: 64 * MIB,
    factor: 64,
};

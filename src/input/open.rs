//! Tells what kind of input a path is, by its content, and opens it.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use super::layer::Storage;
use super::looks::failed_download;
use super::name::Input;
use super::recipe::RecipeFlags;
use super::search::{FolderKind, wheels_in};
use super::select::ImageChoice;
use super::source::{Opened, Quirk, Source};
use super::store::{Store, TarIndex};
use super::{registry, saved, sif};
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::globs::Globs;
use crate::common::limits;
use crate::common::progress::ProgressReader;
use crate::common::resources::Resources;
use crate::formats::compression::Compression;
use crate::formats::definition::Definition;
use crate::formats::sif::is_sif;
use crate::formats::squashfs::layout::MAGIC as SQUASHFS_MAGIC;
use crate::formats::tar;
use crate::http::settings::Settings;
use crate::http::url_download;

/// Enough of a file to hold every magic number that is looked for.
const HEAD_BYTES: usize = 2048;
const READ_BUFFER_BYTES: usize = 1 << 17;
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const EXT3_MAGIC: &[u8] = b"\x53\xef";
/// The superblock starts at byte 1024, and has its magic number at byte 56.
const EXT3_MAGIC_OFFSET: usize = 1080;
/// An image from before SIF starts with a line that makes it executable, and its file system follows.
const LAUNCH_LINE: &str = "#!/usr/bin/env run-singularity\n";
/// How far a launch line and the magic number of a SquashFS after it may reach.
const LAUNCH_LINE_SEARCH_BYTES: usize = 64;

/// Opens any number of inputs in the same way.
pub struct Opener<'a> {
    pub selection: ImageChoice,
    pub registry: &'a Settings,
    pub resources: &'a Resources,
    /// Otherwise only the config is fetched from a registry.
    pub wants_layers: bool,
    /// What the search for wheels leaves out of a folder.
    pub exclude: &'a Globs,
    /// What flags add to a definition file, or make one of for any other input.
    pub recipe: &'a RecipeFlags,
}

impl Opener<'_> {
    pub fn open(&self, argument: &Path) -> Result<Opened> {
        let input = Input::parse(argument)?;
        let definition = self.recipe.definition_of(argument)?;
        let mut opened = match (definition_file(&input)?, &definition) {
            (Some(path), Some(definition)) => {
                let mut opened = self.open_base(&definition.image()?)?;
                opened.paths.push(path.into());
                opened
            }
            _ => self.open_image(input)?,
        };
        opened.definition = definition;
        opened.config.platform().ensure_linux()?;
        Ok(opened)
    }

    /// Opens the image that a definition file names.
    pub fn open_base(&self, base: &str) -> Result<Opened> {
        self.open_base_image(base)
            .with_context(|| format!("it names {base}"))
    }

    fn open_base_image(&self, base: &str) -> Result<Opened> {
        let input = Input::parse(Path::new(base))?;
        if definition_file(&input)?.is_some() {
            bail!("a definition file cannot be built from another one");
        }
        self.open_image(input)
    }

    /// Opens anything but a definition file.
    fn open_image(&self, input: Input) -> Result<Opened> {
        match input {
            Input::Registry(reference) => registry::open(
                &reference,
                &self.selection,
                self.registry,
                self.resources,
                self.wants_layers,
            ),
            Input::Oras(reference) => {
                let sif = registry::fetch_sif(
                    &reference,
                    &self.selection,
                    self.registry,
                    self.resources,
                )?;
                self.open_blob(sif, Path::new(&reference), &self.selection)
            }
            Input::Url(url) => self.open_blob(
                url_download::fetch(&url, self.registry, self.resources)?,
                Path::new(&url),
                &self.selection,
            ),
            Input::Stdin => {
                let blob = self.spool(&mut io::stdin().lock())?;
                self.open_blob(blob, Path::new("-"), &self.selection)
            }
            Input::Local { path, image } => {
                let mut selection = self.selection.clone();
                selection.image = selection.image.or(image);
                self.open_local(path, &selection)
            }
        }
    }

    fn open_local(&self, path: PathBuf, selection: &ImageChoice) -> Result<Opened> {
        let mut opened = if path.is_dir() {
            open_folder(&path, selection, self.exclude)?
        } else if path.is_file() {
            self.open_blob(Blob::open(&path)?, &path, selection)?
        } else {
            // A pipe, such as `<(docker save …)`. Its path leads to nothing once it has been read.
            let blob = self.spool(&mut File::open(&path)?)?;
            return self.open_blob(blob, &path, selection);
        };
        let is_named_by_its_path = match &opened.source {
            Source::Layered(image) => image.is_default_choice,
            Source::Built(_) => true,
            Source::Wheels(_) => false,
        };
        if is_named_by_its_path {
            opened.from = path.to_str().map(str::to_owned);
        }
        opened.paths.push(path);
        Ok(opened)
    }

    fn spool(&self, stream: &mut dyn Read) -> Result<Blob> {
        let progress = &self.resources.progress;
        progress.begin_stage("receiving", 0);
        let mut reported = ProgressReader {
            inner: stream,
            progress,
        };
        Blob::spool(&mut reported, limits::DECOMPRESSED_BYTES, self.resources)
    }

    fn open_blob(&self, blob: Blob, path: &Path, selection: &ImageChoice) -> Result<Opened> {
        let head = blob.head(HEAD_BYTES)?;
        if head.starts_with(ZIP_MAGIC) {
            let name = path.file_name().unwrap_or_default().into();
            return Ok(Opened::without_config(Source::Wheels(vec![(name, blob)])));
        }
        let compression = Compression::sniff(&head);
        if compression == Compression::None {
            return open_uncompressed(blob, selection);
        }
        // The index of an archive usually comes last, so it cannot be read as a stream.
        let plain = self.decompress(&blob, compression)?;
        let mut opened = open_uncompressed(plain, selection)?;
        opened.quirks.push(Quirk::Compressed(compression));
        Ok(opened)
    }

    fn decompress(&self, blob: &Blob, compression: Compression) -> Result<Blob> {
        let progress = &self.resources.progress;
        progress.begin_stage("decompressing", blob.size);
        let reported = ProgressReader {
            inner: blob.reader(),
            progress,
        };
        let buffered = BufReader::with_capacity(READ_BUFFER_BYTES, reported);
        let mut decoded = compression.decoder(buffered, blob.size)?;
        let most_bytes = limits::ARCHIVE_EXPANSION.of(blob.size);
        Blob::spool(&mut decoded, most_bytes, self.resources)
    }
}

/// The input's path, if it is a definition file.
fn definition_file(input: &Input) -> Result<Option<&Path>> {
    if let Input::Local { path, .. } = input
        && path.is_file()
        && Definition::is_in(&Blob::open(path)?)
    {
        return Ok(Some(path));
    }
    Ok(None)
}

/// Opens a SIF, a SquashFS or a tar.
pub fn open_uncompressed(blob: Blob, selection: &ImageChoice) -> Result<Opened> {
    let head = blob.head(HEAD_BYTES)?;
    if is_sif(&head) {
        return sif::open(&blob);
    }
    if let Some(start) = squashfs_start(&head) {
        let start = start as u64;
        let partition = blob.slice(start, blob.size - start).unwrap_or(blob.clone());
        let source = Source::bare_root(Storage::SquashFs(partition), Some(blob));
        return Ok(Opened::without_config(source));
    }
    if tar::is_tar(&head) {
        return open_tar(blob, selection);
    }
    if let Some(cause) = failed_download(&head) {
        bail!("{cause}, as a failed download leaves it; fetch it again");
    }
    if is_ext3(&head) {
        bail!(
            "it is an ext3 image, which is not supported; convert it with `apptainer build new.sif old.img`"
        );
    }
    bail!("it is not an image archive, SIF, wheel or definition file")
}

/// A SquashFS starts the file, or follows a launch line.
fn squashfs_start(head: &[u8]) -> Option<usize> {
    if head.starts_with(SQUASHFS_MAGIC) {
        return Some(0);
    }
    if !head.starts_with(b"#!") {
        return None;
    }
    let searched = head.get(..LAUNCH_LINE_SEARCH_BYTES).unwrap_or(head);
    memchr::memmem::find(searched, SQUASHFS_MAGIC)
}

fn is_ext3(head: &[u8]) -> bool {
    let has_magic_at = |offset: usize| {
        head.get(offset..)
            .is_some_and(|rest| rest.starts_with(EXT3_MAGIC))
    };
    has_magic_at(EXT3_MAGIC_OFFSET) || has_magic_at(LAUNCH_LINE.len() + EXT3_MAGIC_OFFSET)
}

fn open_tar(blob: Blob, selection: &ImageChoice) -> Result<Opened> {
    let index = TarIndex::read(&blob)?;
    if let Some(opened) = saved::open(Store::Tar(&index), selection)? {
        return Ok(opened);
    }
    index.ensure_root_file_system()?;
    Ok(Opened::without_config(Source::flat(blob)))
}

fn open_folder(path: &Path, selection: &ImageChoice, exclude: &Globs) -> Result<Opened> {
    // A closed folder would look empty. The `.` needs the right to enter it, too.
    fs::read_dir(path.join(".")).with_context(|| "this folder cannot be read")?;
    match FolderKind::detect(path) {
        FolderKind::Image => {
            let root = path.canonicalize()?;
            let Some(opened) = saved::open(Store::Folder(&root), selection)? else {
                bail!("it has neither an index.json nor a manifest.json that names an image")
            };
            Ok(opened)
        }
        FolderKind::Sandbox => {
            let source = Source::bare_root(Storage::Folder(path.into()), None);
            Ok(Opened::without_config(source))
        }
        FolderKind::Collection => open_wheels(path, exclude),
    }
}

fn open_wheels(folder: &Path, exclude: &Globs) -> Result<Opened> {
    let mut wheels = Vec::new();
    for path in wheels_in(folder, exclude) {
        let name = path.strip_prefix(folder).unwrap_or(&path);
        wheels.push((name.into(), Blob::closed(&path)?));
    }
    if wheels.is_empty() {
        bail!("this folder is not an image or a sandbox, and holds no wheels");
    }
    Ok(Opened::without_config(Source::Wheels(wheels)))
}

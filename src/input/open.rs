//! Tells what kind of input a path is, by its content, and opens it.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use super::layer::{Reported, Storage};
use super::name::Input;
use super::registry::settings::Settings;
use super::search::{FolderKind, contents};
use super::select::Selection;
use super::source::{Opened, Quirk, Source};
use super::store::Store;
use super::{registry, saved};
use crate::common::blob::Blob;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::limits;
use crate::common::resources::{Event, Resources};
use crate::formats::compression::Compression;
use crate::formats::definition::Definition;
use crate::formats::sif::is_sif;
use crate::formats::squashfs::layout::MAGIC;
use crate::formats::tar;

/// Opens any number of inputs in the same way.
pub struct Opener<'a> {
    pub selection: Selection,
    pub registry: &'a Settings,
    pub resources: &'a Resources,
    pub wants_layers: bool,
}

impl Opener<'_> {
    pub fn open(&self, typed: &Path) -> Result<Opened> {
        let opened = self.open_input(Input::parse(typed)?, true)?;
        opened.config.platform().ensure_linux()?;
        Ok(opened)
    }

    fn open_input(&self, input: Input, may_be_definition: bool) -> Result<Opened> {
        let (path, image) = match input {
            Input::Registry(reference) => {
                return registry::open(
                    &reference,
                    &self.selection,
                    self.registry,
                    self.resources,
                    self.wants_layers,
                );
            }
            Input::Stdin => {
                return self.open_blob(
                    self.spool(&mut std::io::stdin().lock())?,
                    Path::new("-"),
                    &self.selection,
                );
            }
            Input::Local { path, image } => (path, image),
        };
        let selection = Selection {
            image: self.selection.image.clone().or(image),
            ..self.selection.clone()
        };
        let mut opened = if path.is_dir() {
            open_folder(&path, &selection)?
        } else if !path.is_file() {
            // A pipe, such as `<(docker save …)`.
            return self.open_blob(
                self.spool(&mut std::fs::File::open(&path)?)?,
                &path,
                &selection,
            );
        } else if Definition::is_in(&Blob::open(&path)?) {
            if !may_be_definition {
                bail!("a definition file cannot be built from another one");
            }
            return self.open_definition(path);
        } else {
            self.open_blob(Blob::open(&path)?, &path, &selection)?
        };
        let is_named_by_its_path = match &opened.source {
            Source::Layered(image) => image.is_default_choice,
            other => other.is_built(),
        };
        if is_named_by_its_path {
            opened.from = path.to_str().map(str::to_owned);
        }
        opened.paths.push(path);
        Ok(opened)
    }

    fn open_definition(&self, path: PathBuf) -> Result<Opened> {
        let definition = Definition::read(&path)?;
        let named = definition.image()?;
        let opened =
            Input::parse(Path::new(&named)).and_then(|input| self.open_input(input, false));
        let mut opened = opened.with_context(|| format!("it names {named}"))?;
        opened.definition = Some(definition);
        opened.paths.push(path);
        Ok(opened)
    }

    fn spool(&self, stream: &mut dyn std::io::Read) -> Result<Blob> {
        self.resources.progress.tell(Event::Stage {
            name: "receiving",
            bytes: 0,
        });
        Blob::spool(
            &mut Reported {
                inner: stream,
                progress: &self.resources.progress,
            },
            limits::DECOMPRESSED_BYTES,
            self.resources,
        )
    }

    fn open_blob(&self, blob: Blob, path: &Path, selection: &Selection) -> Result<Opened> {
        let head = blob.head(2048)?;
        if head.starts_with(b"PK\x03\x04") {
            let name = path.file_name().unwrap_or_default().into();
            return Ok(Opened::without_config(Source::Wheels(vec![(name, blob)])));
        }
        let compression = Compression::sniff(&head);
        if compression == Compression::None {
            return open_uncompressed(blob, selection);
        }
        // The index of an archive usually comes last, so it cannot be read as a stream.
        self.resources.progress.tell(Event::Stage {
            name: "decompressing",
            bytes: blob.size,
        });
        let reported = Reported {
            inner: blob.reader(),
            progress: &self.resources.progress,
        };
        let mut decoded =
            compression.decoder(BufReader::with_capacity(1 << 17, reported), blob.size)?;
        let plain = Blob::spool(
            &mut decoded,
            limits::ARCHIVE_EXPANSION.of(blob.size),
            self.resources,
        )?;
        let mut opened = open_uncompressed(plain, selection)?;
        opened.quirks.push(Quirk::Compressed(compression));
        Ok(opened)
    }
}

pub fn open_uncompressed(blob: Blob, selection: &Selection) -> Result<Opened> {
    let head = blob.head(2048)?;
    let legacy_squashfs = head
        .starts_with(b"#!")
        .then(|| memchr::memmem::find(&head[..head.len().min(64)], MAGIC))
        .flatten();
    if is_sif(&head) {
        super::sif::open(&blob)
    } else if let Some(start) = legacy_squashfs.or(head.starts_with(MAGIC).then_some(0)) {
        let partition = blob
            .slice(start as u64, blob.size - start as u64)
            .unwrap_or(blob);
        Ok(Opened::without_config(Source::bare_root(
            Storage::SquashFs(partition),
        )))
    } else if tar::is_tar(&head) {
        let store = Store::of_tar(&blob)?;
        match saved::open(&store, selection)? {
            Some(opened) => Ok(opened),
            None => store
                .ensure_root_file_system()
                .map(|()| Opened::without_config(Source::flat(blob))),
        }
    } else if head.is_empty() {
        bail!("it is empty")
    } else if [1080, 1111]
        .iter()
        .any(|&at| head.get(at..at + 2) == Some(b"\x53\xef"))
    {
        bail!(
            "it is an ext3 image, which is not supported; convert it with `apptainer build new.sif old.img`"
        )
    } else {
        bail!("it is not an image archive, SIF, wheel or definition file")
    }
}

fn open_folder(path: &Path, selection: &Selection) -> Result<Opened> {
    match FolderKind::of(path) {
        FolderKind::Image => match saved::open(&Store::Folder(path.canonicalize()?), selection)? {
            Some(opened) => Ok(opened),
            None => bail!("it has neither an index.json nor a manifest.json that names an image"),
        },
        FolderKind::Sandbox => Ok(Opened::without_config(Source::bare_root(Storage::Folder(
            path.into(),
        )))),
        FolderKind::Collection => {
            let wheels = contents(path).wheels;
            if wheels.is_empty() {
                bail!("this folder is not an image or a sandbox, and holds no wheels");
            }
            let open = |wheel: &PathBuf| {
                Ok((
                    wheel.strip_prefix(path).unwrap_or(wheel).into(),
                    Blob::closed(wheel)?,
                ))
            };
            Ok(Opened::without_config(Source::Wheels(
                wheels.iter().map(open).collect::<Result<_>>()?,
            )))
        }
    }
}

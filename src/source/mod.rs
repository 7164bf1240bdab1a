//! Where an image's bytes come from. Every form opens to one `Source`.

pub mod input;
mod oci;
pub mod registry;
mod saved;
mod select;
pub mod sif;
mod store;

use std::io::BufReader;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::blob::Blob;
use crate::definition::Definition;
use crate::error::{Doing, Result, bail};
use crate::image::config::Config;
use crate::image::digest::Digest;
use crate::image::platform::Platform;
use crate::layer::compression::Compression;
use crate::layer::{Content, Layer, Reported, squashfs, tar};
use crate::limits;
use crate::resources::{Event, Resources};
use input::{FolderKind, Input};
pub use select::Choice;
use store::Store;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    DockerArchive,
    OciArchive,
    OciLayout,
    SkopeoDir,
    ExtractedArchive,
    Flat,
    Registry,
    Sif,
    Sandbox,
    Wheels,
}

impl Form {
    /// As reports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::DockerArchive => "docker-archive",
            Self::OciArchive => "oci-archive",
            Self::OciLayout => "oci",
            Self::SkopeoDir => "dir",
            Self::ExtractedArchive => "extracted-archive",
            Self::Flat => "flat",
            Self::Registry => "registry",
            Self::Sif => "sif",
            Self::Sandbox => "sandbox",
            Self::Wheels => "wheels",
        }
    }

    /// Whether a runtime has already turned it into a container, with scripts in place of a config.
    pub fn is_built(self) -> bool {
        matches!(self, Self::Sif | Self::Sandbox)
    }

    /// The `Bootstrap:` that reads this form.
    pub fn bootstrap(self) -> Option<&'static str> {
        match self {
            Self::DockerArchive | Self::OciArchive | Self::OciLayout => Some(self.name()),
            Self::Registry => Some("docker"),
            Self::Sif | Self::Sandbox => Some("localimage"),
            _ => None,
        }
    }
}

/// A way of packing that some runtime trips over.
#[derive(Clone, Debug, PartialEq)]
pub enum Quirk {
    Compressed(Compression),
    LayerCompression(Compression),
    SeveralImages(usize),
    /// A Docker archive whose `manifest.json` lists one image, and whose `index.json` has this many entries.
    IndexEntries(usize),
    NestedIndex,
    /// The config no longer has the digest that its file is named by.
    EditedConfig,
    WrongDiffId {
        layer: usize,
    },
    DotEntry,
    NoFolderEntries,
    WrongMediaType {
        layer: usize,
        stated: String,
        found: Compression,
    },
}

pub struct Source {
    pub form: Form,
    pub name: Option<String>,
    /// Of the manifest where there is one, else of the config.
    pub digest: Option<Digest>,
    /// The whole of a SIF, whose digest is worked out only if it is wanted.
    pub file: Option<Blob>,
    pub config: Config,
    pub layers: Vec<Layer>,
    /// Loose wheels, each with the name to report it under.
    pub wheels: Vec<(PathBuf, Blob)>,
    pub quirks: Vec<Quirk>,
    /// What a SIF holds beside its file system.
    pub sif_objects: Vec<sif::Object>,
    /// What `From:` would say. Nothing where a runtime could not find this image by it.
    pub from: Option<String>,
    /// The definition file that named the image.
    pub definition: Option<Definition>,
    /// Everything on disk that the job reads, and so must not overwrite.
    pub paths: Vec<PathBuf>,
    /// The layers were left in the registry.
    pub is_config_only: bool,
}

impl Source {
    fn new(form: Form, config: Config, layers: Vec<Layer>) -> Self {
        Self {
            form,
            name: None,
            digest: None,
            file: None,
            config,
            layers,
            wheels: Vec::new(),
            quirks: Vec::new(),
            sif_objects: Vec::new(),
            from: None,
            definition: None,
            paths: Vec::new(),
            is_config_only: false,
        }
    }

    pub fn without_config(form: Form, contents: impl IntoIterator<Item = Content>) -> Self {
        Self::new(form, Config::synthetic("", json!({})), contents.into_iter().map(Layer::literal).collect())
    }
}

pub struct Opener<'a> {
    pub choice: Choice,
    pub registry: &'a registry::Settings,
    pub resources: &'a Resources,
    pub wants_layers: bool,
}

impl Opener<'_> {
    pub fn open(&self, typed: &Path) -> Result<Source> {
        let source = self.open_input(Input::parse(typed)?, true)?;
        refuse_windows(&source.config.platform())?;
        Ok(source)
    }

    fn open_input(&self, input: Input, may_be_definition: bool) -> Result<Source> {
        let (path, image) = match input {
            Input::Registry(reference) => return registry::open(&reference, self),
            Input::Stdin => {
                return self.open_blob(self.spool(&mut std::io::stdin().lock())?, Path::new("-"), &self.choice);
            }
            Input::Local { path, image } => (path, image),
        };
        let choice = Choice { image: self.choice.image.clone().or(image), ..self.choice.clone() };
        let mut source = if path.is_dir() {
            open_folder(&path, &choice)?
        } else if !path.is_file() {
            // A pipe, such as `<(docker save …)`.
            return self.open_blob(self.spool(&mut std::fs::File::open(&path)?)?, &path, &choice);
        } else if Definition::is_in(&Blob::open(&path)?) {
            if !may_be_definition {
                bail!("a definition file cannot be built from another one");
            }
            return self.open_definition(path);
        } else {
            self.open_blob(Blob::open(&path)?, &path, &choice)?
        };
        source.from = source.from.and(path.to_str().map(str::to_owned));
        source.paths.push(path);
        Ok(source)
    }

    fn open_definition(&self, path: PathBuf) -> Result<Source> {
        let definition = Definition::read(&path)?;
        let named = definition.image()?;
        let opened = Input::parse(Path::new(&named)).and_then(|input| self.open_input(input, false));
        let mut source = opened.doing(|| format!("it names {named}"))?;
        source.definition = Some(definition);
        source.paths.push(path);
        Ok(source)
    }

    fn spool(&self, stream: &mut dyn std::io::Read) -> Result<Blob> {
        self.resources.progress.tell(Event::Stage { name: "receiving", bytes: 0 });
        Blob::spool(
            &mut Reported { inner: stream, progress: &self.resources.progress },
            limits::DECOMPRESSED_BYTES,
            self.resources,
        )
    }

    fn open_blob(&self, blob: Blob, path: &Path, choice: &Choice) -> Result<Source> {
        let head = blob.head(2048)?;
        if head.starts_with(b"PK\x03\x04") {
            let name = path.file_name().unwrap_or_default().into();
            return Ok(Source { wheels: vec![(name, blob)], ..Source::without_config(Form::Wheels, []) });
        }
        let compression = Compression::sniff(&head);
        if compression == Compression::None {
            return open_uncompressed(blob, choice);
        }
        // The index of an archive usually comes last, so it cannot be read as a stream.
        self.resources.progress.tell(Event::Stage { name: "decompressing", bytes: blob.size });
        let reported = Reported { inner: blob.reader(), progress: &self.resources.progress };
        let mut decoded = compression.decoder(BufReader::with_capacity(1 << 17, reported), blob.size)?;
        let plain = Blob::spool(&mut decoded, limits::ARCHIVE_EXPANSION.of(blob.size), self.resources)?;
        let mut source = open_uncompressed(plain, choice)?;
        source.quirks.push(Quirk::Compressed(compression));
        Ok(source)
    }
}

pub fn open_uncompressed(blob: Blob, choice: &Choice) -> Result<Source> {
    let head = blob.head(2048)?;
    let legacy_squashfs =
        head.starts_with(b"#!").then(|| memchr::memmem::find(&head[..head.len().min(64)], squashfs::MAGIC)).flatten();
    if sif::is_sif(&head) {
        sif::open(&blob)
    } else if let Some(start) = legacy_squashfs.or(head.starts_with(squashfs::MAGIC).then_some(0)) {
        let content = blob.slice(start as u64, blob.size - start as u64).map(Content::SquashFs);
        Ok(Source { from: Some(String::new()), ..Source::without_config(Form::Sif, content) })
    } else if tar::is_tar(&head) {
        let store = Store::of_tar(&blob)?;
        match saved::open(&store, choice)? {
            Some(source) => Ok(source),
            None => store.ensure_root_file_system().map(|()| Source::without_config(Form::Flat, [Content::Tar(blob)])),
        }
    } else if head.is_empty() {
        bail!("it is empty")
    } else if [1080, 1111].iter().any(|&at| head.get(at..at + 2) == Some(b"\x53\xef")) {
        bail!("it is an ext3 image, which is not supported; convert it with `apptainer build new.sif old.img`")
    } else {
        bail!("it is not an image archive, SIF, wheel or definition file")
    }
}

fn open_folder(path: &Path, choice: &Choice) -> Result<Source> {
    match FolderKind::of(path) {
        FolderKind::Image => match saved::open(&Store::Folder(path.canonicalize()?), choice)? {
            Some(source) => Ok(source),
            None => bail!("it has neither an index.json nor a manifest.json that names an image"),
        },
        FolderKind::Sandbox => Ok(Source {
            from: Some(String::new()),
            ..Source::without_config(Form::Sandbox, [Content::Folder(path.into())])
        }),
        FolderKind::Collection => {
            let wheels = input::contents(path).wheels;
            if wheels.is_empty() {
                bail!("this folder is not an image or a sandbox, and holds no wheels");
            }
            let open = |wheel: &PathBuf| Ok((wheel.strip_prefix(path).unwrap_or(wheel).into(), Blob::closed(wheel)?));
            Ok(Source {
                wheels: wheels.iter().map(open).collect::<Result<_>>()?,
                ..Source::without_config(Form::Wheels, [])
            })
        }
    }
}

fn refuse_windows(platform: &Platform) -> Result<()> {
    if !matches!(platform.os.as_str(), "" | "linux") {
        bail!("it is a {} image; Apptainer and Singularity run only Linux images", platform.os);
    }
    Ok(())
}

//! What an input turned out to be, before any of its files is read.

use std::path::PathBuf;

use serde_json::json;

use super::layer::{Layer, Storage};
use crate::common::blob::Blob;
use crate::formats::compression::Compression;
use crate::formats::definition::Definition;
use crate::formats::oci::config::Config;
use crate::formats::oci::digest::Digest;
use crate::formats::sif::{Relations, SifObject};

/// An input with its documents read, and its layers ready to be walked.
#[derive(Clone)]
pub struct Opened {
    pub source: Source,
    pub config: Config,
    pub quirks: Vec<Quirk>,
    /// What `From:` would say. `None` where a runtime could not find this image by it.
    pub from: Option<String>,
    /// The definition file that named the image.
    pub definition: Option<Definition>,
    /// Everything on disk that the job reads.
    pub paths: Vec<PathBuf>,
}

impl Opened {
    pub fn new(source: Source, config: Config) -> Self {
        Self {
            source,
            config,
            quirks: Vec::new(),
            from: None,
            definition: None,
            paths: Vec::new(),
        }
    }

    /// For a bare root file system or loose wheels.
    pub fn without_config(source: Source) -> Self {
        Self::new(source, Config::synthetic("", json!({})))
    }
}

/// Where the files of an input are.
#[derive(Clone)]
pub enum Source {
    /// An image as Docker knows it, which a runtime has yet to build.
    Layered(LayeredImage),
    /// A SIF or sandbox, which has scripts in place of a config.
    Built(BuiltImage),
    /// Loose wheels, each with the name to report it under.
    Wheels(Vec<(PathBuf, Blob)>),
}

/// An image from an archive, a layout or a registry.
#[derive(Clone)]
pub struct LayeredImage {
    pub form: Form,
    pub name: Option<String>,
    /// Of the manifest where there is one, else of the config.
    pub digest: Option<Digest>,
    /// `None` where they were left in the registry.
    pub layers: Option<Vec<Layer>>,
    /// Whether a runtime that is given the same file would choose this image.
    pub is_default_choice: bool,
}

/// A container as a runtime starts it.
#[derive(Clone)]
pub struct BuiltImage {
    /// Its file system, and then what the user adds to it.
    pub layers: Vec<Layer>,
    /// Those of the partition in its SIF.
    pub root_relations: Relations,
    /// The whole file. `None` for a sandbox.
    pub file: Option<Blob>,
    /// That of the file, once it has been read.
    pub digest: Option<Digest>,
    /// What a SIF holds beside its file system.
    pub objects: Vec<SifObject>,
}

impl BuiltImage {
    fn is_sandbox(&self) -> bool {
        let root = self.layers.first();
        root.is_some_and(|root| matches!(root.content, Storage::Folder(_)))
    }
}

impl Source {
    /// A tar of a whole root file system, as `docker export` writes it.
    pub fn flat(tar: Blob) -> Self {
        let layers = Some(vec![Layer::literal(Storage::Tar(tar))]);
        Self::Layered(LayeredImage {
            form: Form::Flat,
            name: None,
            digest: None,
            layers,
            is_default_choice: false,
        })
    }

    /// A sandbox, or a SquashFS that is not inside a SIF.
    pub fn bare_root(storage: Storage, file: Option<Blob>) -> Self {
        Self::Built(BuiltImage {
            layers: vec![Layer::literal(storage)],
            root_relations: Relations::default(),
            file,
            digest: None,
            objects: Vec::new(),
        })
    }

    pub fn form(&self) -> Form {
        match self {
            Self::Layered(image) => image.form,
            Self::Built(image) if image.is_sandbox() => Form::Sandbox,
            Self::Built(_) => Form::Sif,
            Self::Wheels(_) => Form::Wheels,
        }
    }

    pub fn is_built(&self) -> bool {
        matches!(self, Self::Built(_))
    }

    /// Whether the layers were left in the registry.
    pub fn is_config_only(&self) -> bool {
        matches!(self, Self::Layered(LayeredImage { layers: None, .. }))
    }

    /// Oldest first.
    pub fn layers(&self) -> &[Layer] {
        match self {
            Self::Layered(image) => image.layers.as_deref().unwrap_or_default(),
            Self::Built(image) => &image.layers,
            Self::Wheels(_) => &[],
        }
    }

    /// `None` where the input has no layers that one could go on top of.
    pub fn layers_mut(&mut self) -> Option<&mut Vec<Layer>> {
        match self {
            Self::Layered(image) => image.layers.as_mut(),
            Self::Built(image) => Some(&mut image.layers),
            Self::Wheels(_) => None,
        }
    }

    pub fn name(&self) -> Option<&str> {
        if let Self::Layered(image) = self {
            image.name.as_deref()
        } else {
            None
        }
    }

    pub fn digest(&self) -> Option<&Digest> {
        match self {
            Self::Layered(image) => image.digest.as_ref(),
            Self::Built(image) => image.digest.as_ref(),
            Self::Wheels(_) => None,
        }
    }

    pub fn sif_objects(&self) -> &[SifObject] {
        if let Self::Built(image) = self {
            &image.objects
        } else {
            &[]
        }
    }
}

/// The kinds of input that a report tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    DockerArchive,
    OciArchive,
    /// An OCI layout in a folder.
    OciLayout,
    SkopeoDir,
    /// The members of a Docker archive in a folder.
    ExtractedArchive,
    /// A tar of a whole root file system.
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
    /// The archive as a whole is compressed.
    Compressed(Compression),
    /// A layer has a compression other than gzip.
    LayerCompression(Compression),
    /// The archive or layout lists this many images.
    SeveralImages(usize),
    /// A Docker archive whose `manifest.json` lists one image, and whose `index.json` has this many entries.
    IndexEntries(usize),
    /// `index.json` leads to the image only through a further index.
    NestedIndex,
    /// The config no longer has the digest that its file is named by.
    EditedConfig,
    /// A layer's tar does not have the digest that the config lists. Layers count from 0.
    WrongDiffId { layer: usize },
    /// The archive was packed as `.` or as a folder, and not member by member.
    DotEntry,
    /// An OCI archive has no entry for the folder of its blobs.
    NoFolderEntries,
    /// A layer's media type names another compression than the one that it has.
    WrongMediaType {
        layer: usize,
        stated: String,
        found: Compression,
    },
}

//! Which image an input is, and who made it.

use serde_json::{Map, Value};

use crate::cluster::runtime::Runtime;
use crate::common::version::Version;
use crate::formats::oci::digest::Digest;
use crate::formats::sif;
use crate::input::layer::{Layer, Verified};
use crate::input::source::{Form, Source};

/// The label that says which version of sifready wrote a SIF.
pub const VERSION_LABEL: &str = "org.sifready.version";

/// How the label of an addition begins. The path of a file or folder follows, or a package's name.
pub const ADDED_LABEL_PREFIX: &str = "org.sifready.added.";
/// The label that lists the rules whose repairs were made.
pub const REPAIRS_LABEL: &str = "org.sifready.repairs";

/// What an audit records of an input. It is taken before any addition or repair.
#[derive(Clone, Default)]
pub struct Identity {
    /// The digest of the file, the manifest or the config. A sandbox has none.
    pub digest: Option<Digest>,
    /// The size of the file, or of the layers as they are stored.
    pub stored_bytes: Option<u64>,
    pub built_by: Option<String>,
    /// Whether it holds a signature. `None` for a form that cannot hold one.
    pub is_signed: Option<bool>,
}

impl Identity {
    pub fn of(source: &Source, verified: &[Verified], labels: &Map<String, Value>) -> Self {
        let mut identity = Self {
            digest: source.digest().cloned(),
            ..Self::default()
        };
        match source {
            Source::Built(built) => {
                identity.stored_bytes = built.file.as_ref().map(|file| file.size);
                identity.built_by = builders(labels);
            }
            Source::Layered(_) if !source.is_config_only() => {
                identity.stored_bytes = Some(source.layers().iter().map(Layer::stored_size).sum());
            }
            _ => {}
        }
        match source.form() {
            Form::Flat => identity.digest = verified.first().map(|layer| layer.digest.clone()),
            Form::Sif => {
                let mut objects = source.sif_objects().iter();
                identity.is_signed = Some(objects.any(|object| object.kind == sif::SIGNATURE));
            }
            _ => {}
        }
        identity
    }
}

/// Returns the runtime that built a SIF or sandbox, from the label that it left.
pub fn builder(labels: &Map<String, Value>) -> Option<Runtime> {
    let labelled = |runtime: &str| {
        let name = format!("org.label-schema.usage.{runtime}.version");
        Version::leading(labels.get(&name)?.as_str()?)
    };
    let version = labelled("apptainer").or_else(|| labelled("singularity"))?;
    // Apptainer's first releases still wrote Singularity's label.
    Some(Runtime {
        is_apptainer: version.part(0) == 1,
        version: Some(version),
    })
}

/// Names the runtime and the sifready that made an image, from their labels. The labels do not say which came first.
fn builders(labels: &Map<String, Value>) -> Option<String> {
    let mut names = Vec::from_iter(builder(labels).map(|runtime| runtime.to_string()));
    if let Some(version) = labels.get(VERSION_LABEL).and_then(Value::as_str) {
        names.push(format!("sifready-{version}"));
    }
    (!names.is_empty()).then(|| names.join(" and "))
}

//! One image as an OCI layout, in a folder or in a tar that is also a Docker archive.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use oci_spec::distribution::Reference;
use oci_spec::image::MediaType;
use serde_json::{Value, json};

use super::atomic::Partial;
use super::repair_layer;
use super::request::{OutputRequest, Staged};
use crate::common::blob::{Blob, read_fully};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::resources::{Event, Resources, in_parallel};
use crate::common::text::list;
use crate::formats::compression::Compression;
use crate::formats::oci::digest::{Digest, Hasher, Hashing, digest_of_stream};
use crate::formats::oci::platform::Platform;
use crate::image::Image;
use crate::image::launcher::paths::FOLDER;
use crate::input::layer::{Reported, Storage, Verified};
use crate::input::source::Form;
use crate::model::output::OutputFormat;

/// Each piece becomes a gzip member of its own, so that all cores can share one layer.
const GZIP_PIECE_BYTES: usize = 2 << 20;

/// Files by name, each with the digest that it must still have when it is copied.
type Members = BTreeMap<String, (Blob, Option<Digest>)>;

/// `keeps_zstd` says whether the target reads zstd layers.
pub fn write(
    request: OutputRequest,
    image: &Image,
    keeps_zstd: bool,
    resources: &Resources,
) -> Result<Staged> {
    let mut files = Vec::new();
    if !request.dry_run {
        files.push(stage(request, image, keeps_zstd, resources)?);
    }
    let only_in_script = image
        .env
        .exact()
        .map(|(name, _)| name)
        .filter(|name| !image.env.is_in_config(name));
    let notes = [
        (
            list(only_in_script, 8),
            "set by a script that only Apptainer and Singularity read, so Docker no longer sees",
        ),
        (
            list(
                image
                    .rootfs
                    .removed
                    .iter()
                    .filter(|path| !path.starts_with(FOLDER))
                    .map(|path| path.display()),
                4,
            ),
            "the original layers are kept, and still hold",
        ),
    ];
    let notes = notes.into_iter().filter(|(names, _)| !names.is_empty());
    Ok(Staged {
        files,
        notes: notes
            .map(|(names, note)| format!("{note}: {names}"))
            .collect(),
    })
}

pub fn stage(
    request: OutputRequest,
    image: &Image,
    keeps_zstd: bool,
    resources: &Resources,
) -> Result<Partial> {
    ensure_no_whiteout_names(image)?;
    let is_folder = request.format == OutputFormat::Oci;
    let partial = if is_folder {
        Partial::folder(request.path, request.inputs)?
    } else {
        Partial::file(request.path, 0o666, request.inputs)?
    };
    let members = members(image, keeps_zstd, resources, !is_folder)?;
    resources.progress.tell(Event::Stage {
        name: "writing",
        bytes: members.values().map(|(blob, _)| blob.size).sum(),
    });
    let written = if is_folder {
        write_folder(&partial.path, &members, resources)
    } else {
        write_tar(&partial.file, &members, resources)
    };
    written.with_context(|| partial.cannot_write())?;
    Ok(partial)
}

/// A flat tar becomes a layer as it stands, and in a layer such a name deletes a file instead of being one.
fn ensure_no_whiteout_names(image: &Image) -> Result<()> {
    let mut found = None;
    if image.source.form() == Form::Flat {
        image.rootfs.walk_all(|path, _| {
            if path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b".wh."))
            {
                found = Some(path.to_owned());
            }
        });
    }
    match found {
        Some(path) => bail!(
            "{} would be lost, because a layer cannot hold that name; write a .sif",
            path.display()
        ),
        None => Ok(()),
    }
}

fn members(
    image: &Image,
    keeps_zstd: bool,
    resources: &Resources,
    is_docker_archive: bool,
) -> Result<Members> {
    let mut config = image.config.clone();
    let mut layers = readable_layers(image, keeps_zstd, resources)?;
    if let Some(blob) = repair_layer::write(image, resources)? {
        let digest = digest_of_stream(blob.reader(), None)?;
        layers.push((
            blob,
            Verified {
                diff_id: digest.clone(),
                digest,
                compression: Compression::None,
            },
        ));
        config.record_layer("sifready fix");
    }
    let platform = config.platform();
    if platform.os.is_empty() || platform.architecture.is_empty() {
        let known = image
            .architecture()
            .map(|architecture| architecture.oci)
            .or(Some(&*platform.architecture).filter(|name| !name.is_empty()));
        config.set_platform(&Platform::linux(known.unwrap_or("amd64")));
    }
    config.set_diff_ids(
        &layers
            .iter()
            .map(|(_, layer)| layer.diff_id.clone())
            .collect::<Vec<_>>(),
    );
    let mut members = Members::new();
    let mut add = |media_type: MediaType, blob: Blob, digest: &Digest| {
        let descriptor =
            json!({"mediaType": media_type, "digest": digest.to_string(), "size": blob.size});
        members.insert(digest.layout_path(), (blob, Some(digest.clone())));
        descriptor
    };
    let media_type = |compression| match compression {
        Compression::Gzip => MediaType::ImageLayerGzip,
        Compression::Zstd => MediaType::ImageLayerZstd,
        _ => MediaType::ImageLayer,
    };
    let descriptors: Vec<Value> = layers
        .iter()
        .map(|(blob, layer)| add(media_type(layer.compression), blob.clone(), &layer.digest))
        .collect();
    let config = config.bytes();
    let config_digest = Digest::of(&config);
    let config = add(
        MediaType::ImageConfig,
        Blob::of_bytes(config),
        &config_digest,
    );
    let manifest =
        json!({"schemaVersion": 2, "mediaType": MediaType::ImageManifest, "config": config, "layers": descriptors})
            .to_string();
    let mut manifest = add(
        MediaType::ImageManifest,
        Blob::of_bytes(manifest.as_bytes()),
        &Digest::of(manifest.as_bytes()),
    );
    let name = image.source.name();
    let reference = name
        .filter(|name| name.contains([':', '/']))
        .and_then(|name| name.parse::<Reference>().ok())
        .filter(|reference| reference.digest().is_none());
    // As Docker 25 names an image: the tag alone, with the full name beside it.
    match (&reference, name) {
        (Some(reference), _) => {
            manifest["annotations"] = json!({"io.containerd.image.name": reference.whole(), "org.opencontainers.image.ref.name": reference.tag()})
        }
        (None, Some(tag)) if !tag.contains(['@', ':']) => {
            manifest["annotations"] = json!({"org.opencontainers.image.ref.name": tag})
        }
        _ => {}
    }
    let layer_paths: Vec<String> = layers
        .iter()
        .map(|(_, layer)| layer.digest.layout_path())
        .collect();
    let tags = reference.map(|reference| [reference.whole()]);
    let documents = [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        (
            "index.json",
            json!({"schemaVersion": 2, "mediaType": MediaType::ImageIndex, "manifests": [manifest]}),
        ),
        (
            "manifest.json",
            json!([{"Config": config_digest.layout_path(), "RepoTags": tags, "Layers": layer_paths}]),
        ),
    ];
    let wanted = documents
        .into_iter()
        .filter(|(name, _)| is_docker_archive || *name != "manifest.json");
    members.extend(wanted.map(|(name, document)| {
        (
            name.to_owned(),
            (Blob::of_bytes(document.to_string().into_bytes()), None),
        )
    }));
    Ok(members)
}

/// The layers as they are, except those whose compression the target cannot read.
fn readable_layers(
    image: &Image,
    keeps_zstd: bool,
    resources: &Resources,
) -> Result<Vec<(Blob, Verified)>> {
    let blobs = image.source.layers().iter().filter_map(|layer| {
        if let Storage::Tar(blob) = &layer.content {
            Some(blob)
        } else {
            None
        }
    });
    // One file for all, since an image may have more layers than a process has descriptors.
    let mut scratch = None;
    let mut layers = Vec::new();
    for (blob, layer) in blobs.zip(&image.verified) {
        let is_readable = match layer.compression {
            Compression::None | Compression::Gzip => true,
            Compression::Zstd => keeps_zstd,
            Compression::Xz | Compression::Bzip2 => false,
        };
        if is_readable {
            layers.push((blob.clone(), layer.clone()));
            continue;
        }
        let file = match &scratch {
            Some(file) => file,
            None => scratch.insert(Arc::new(resources.scratch_file()?)),
        };
        let recompressed = to_gzip(blob, layer, file, resources);
        layers.push(recompressed.with_context(|| {
            format!(
                "cannot recompress a layer in {} (see --tmpdir)",
                resources.tmpdir.display()
            )
        })?);
    }
    Ok(layers)
}

/// Appends to `scratch`.
fn to_gzip(
    blob: &Blob,
    layer: &Verified,
    scratch: &Arc<File>,
    resources: &Resources,
) -> Result<(Blob, Verified)> {
    resources.progress.tell(Event::Stage {
        name: "recompressing",
        bytes: blob.size,
    });
    let stored = BufReader::with_capacity(
        1 << 17,
        Reported {
            inner: blob.reader(),
            progress: &resources.progress,
        },
    );
    let mut plain = Hashing {
        inner: layer.compression.decoder(stored, blob.size)?,
        hasher: Hasher::new(Some(&layer.diff_id)),
    };
    let start = scratch.metadata()?.len();
    let mut hasher = Hasher::new(None);
    let mut batch = vec![0; 16 * GZIP_PIECE_BYTES];
    let compress = |piece: &&[u8]| {
        let mut compressor = libdeflater::Compressor::new(libdeflater::CompressionLvl::default());
        let mut member = vec![0; compressor.gzip_compress_bound(piece.len())];
        let length = compressor
            .gzip_compress(piece, &mut member)
            .with_context(|| "gzip")?;
        member.truncate(length);
        Ok(member)
    };
    while let length @ 1.. = read_fully(&mut plain, &mut batch)? {
        for member in in_parallel(
            &batch[..length].chunks(GZIP_PIECE_BYTES).collect::<Vec<_>>(),
            resources.jobs,
            compress,
        )? {
            hasher.update(&member);
            (&**scratch).write_all(&member)?;
        }
    }
    Ok((
        Blob::of_end(scratch.clone(), start)?,
        Verified {
            digest: hasher.finish()?,
            diff_id: plain.hasher.finish()?,
            compression: Compression::Gzip,
        },
    ))
}

/// Hashes while it copies: the input could have changed since it was checked.
fn copy(
    (blob, digest): &(Blob, Option<Digest>),
    resources: &Resources,
    to: impl FnOnce(&mut dyn Read) -> io::Result<()>,
) -> Result<()> {
    let mut hashing = Hashing {
        inner: Reported {
            inner: blob.reader(),
            progress: &resources.progress,
        },
        hasher: Hasher::new(digest.as_ref()),
    };
    to(&mut BufReader::with_capacity(1 << 20, &mut hashing))?;
    hashing
        .hasher
        .finish()
        .map(drop)
        .with_context(|| "the input changed while it was read")
}

fn write_tar(file: &File, members: &Members, resources: &Resources) -> Result<()> {
    let mut builder = tar::Builder::new(BufWriter::with_capacity(1 << 20, file));
    // Apptainer extracts an OCI archive without making missing folders.
    for folder in ["blobs/", "blobs/sha256/"] {
        builder.append_data(
            &mut repair_layer::header(tar::EntryType::Directory, 0o755, 0),
            folder,
            io::empty(),
        )?;
    }
    for (name, member) in members {
        copy(member, resources, |bytes| {
            builder.append_data(
                &mut repair_layer::header(tar::EntryType::Regular, 0o644, member.0.size),
                name,
                bytes,
            )
        })?;
    }
    Ok(builder.into_inner()?.flush()?)
}

fn write_folder(folder: &Path, members: &Members, resources: &Resources) -> Result<()> {
    // One level at a time, so that a folder removed by a signal handler is not made again.
    ["blobs", "blobs/sha256"]
        .iter()
        .try_for_each(|name| fs::create_dir(folder.join(name)))?;
    for (name, member) in members {
        let mut file = BufWriter::with_capacity(1 << 20, File::create(folder.join(name))?);
        copy(member, resources, |bytes| {
            io::copy(bytes, &mut file).map(drop)
        })?;
        file.into_inner()
            .map_err(io::IntoInnerError::into_error)?
            .sync_all()?;
    }
    Ok(())
}

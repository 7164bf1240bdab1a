//! `fix` to a definition file: the repairs go into `%setup` where a runtime can build from the input, and else into a
//! clean archive beside the file.

use super::job::Job;
use crate::analysis::context::Context;
use crate::analysis::secrets::{Secret, SecretPlace};
use crate::cluster::runtime::{Affects, Runtime};
use crate::cluster::site::BuildMethod;
use crate::common::error::Result;
use crate::common::text::{list, shorten};
use crate::formats::compression::Compression;
use crate::formats::oci::config::Config;
use crate::image::Image;
use crate::image::env::Env;
use crate::input::source::{Form, Quirk};
use crate::model::output::OutputFormat;
use crate::output::atomic::Partial;
use crate::output::request::{OutputRequest, Staged};
use crate::output::sif::{self, SifWriter};
use crate::output::{archive, definition};
use crate::repair::runtime_files;
use crate::rules::file::mount_point_dangling;

const DROPPED_NAMES_SHOWN: usize = 12;
const NAME_CHARACTERS_SHOWN: usize = 80;

/// Whether a build from the input as it stands would get as far as `%setup`.
pub fn can_build_from(context: &Context) -> bool {
    let image = context.image;
    let runtime = context.site.runtime.as_ref();
    // A build embeds the original config, and `%setup` cannot take a secret out of that.
    let is_in_the_input = |place: &SecretPlace| {
        !matches!(
            place,
            SecretPlace::OwnDefinition | SecretPlace::LowerLayer(_)
        ) && !place.is_in_a_definitions_section()
    };
    let has_secrets = Secret::all(context)
        .iter()
        .any(|secret| secret.everywhere().any(is_in_the_input));
    let has_owners_that_fail = context.site.build == Some(BuildMethod::OneId)
        && image.source.is_built()
        && image.rootfs.has_other_owners();
    !has_secrets
        && !has_owners_that_fail
        && from_line_can_name(image)
        && image.quirks.iter().all(|quirk| is_harmless(quirk, runtime))
        && (mount_point_dangling::RULE.check)(context).is_empty()
}

fn from_line_can_name(image: &Image) -> bool {
    let Some(from) = &image.from else {
        return false;
    };
    let form = image.source.form();
    form.bootstrap().is_some() && (form == Form::Registry || definition::fits_from_line(from))
}

fn is_harmless(quirk: &Quirk, runtime: Option<&Runtime>) -> bool {
    match quirk {
        Quirk::LayerCompression(Compression::Zstd) => Affects::NO_ZSTD_LAYERS.spares(runtime),
        Quirk::IndexEntries(_) => Affects::PREFERS_INDEX.spares(runtime),
        Quirk::NestedIndex => !Affects::NO_NESTED_INDEX.hits(runtime),
        _ => false,
    }
}

/// `original_config` is what a build would embed, or `None` where the input cannot be built from.
pub fn stage(
    job: &Job,
    request: OutputRequest,
    image: &mut Image,
    original_config: Option<Config>,
) -> Result<Staged> {
    let Some(original_config) = original_config.filter(|_| !image.has_new_layers()) else {
        return stage_with_clean_copy(job, request, image);
    };
    let has_repairs = has_repairs(image);
    if has_repairs {
        if job.engine.site.build == Some(BuildMethod::Proot) || !definition::fits_in_setup(image) {
            return stage_with_clean_copy(job, request, image);
        }
        runtime_files::install_env_and_command(image, false)?;
    }
    // A build embeds the original, whatever `%setup` does, and the final check must see that.
    image.config = original_config;
    let context = job.engine.context(image, Some(request.format));
    stage_with_block(&context, request, has_repairs)
}

fn has_repairs(image: &Image) -> bool {
    image.env != image.original_env
        || image.command != image.original_command
        || !image.rootfs.changed.is_empty()
        || !image.rootfs.removed.is_empty()
}

/// A definition file that builds from the input, and repairs it in `%setup`.
fn stage_with_block(
    context: &Context,
    request: OutputRequest,
    has_repairs: bool,
) -> Result<Staged> {
    let image = context.image;
    let mut notes = Vec::from_iter(note_on_embedded_config(image));
    let block = if has_repairs {
        Some(definition::repairs_block(image, &notes)?)
    } else {
        None
    };
    if let Some(own) = &image.definition
        && let Some(name) = own.argument_in_from()
    {
        notes.push(format!(
            "From: now names the image that the repairs are for, so the build argument {name} no longer changes it"
        ));
    }
    let mut files = Vec::new();
    if !request.dry_run {
        let bootstrap = image.source.form().bootstrap().unwrap_or_default();
        let from = image.from.as_deref().unwrap_or_default();
        let bytes = definition::render(image, bootstrap, from, block);
        files.push(Partial::with_bytes(request.path, &bytes, request.inputs)?);
    }
    Ok(Staged {
        files,
        notes,
        ..Staged::default()
    })
}

/// Says which dropped variables a SIF that is built from the input still lists, whatever `%setup` does.
fn note_on_embedded_config(image: &Image) -> Option<String> {
    let original = Env::of(&image.config.list("Env"));
    let mut dropped = original.names();
    dropped.retain(|name| !image.env.has(name));
    if dropped.is_empty() || image.source.is_built() {
        return None;
    }
    let quoted = dropped
        .iter()
        .map(|name| format!("`{}`", shorten(name, NAME_CHARACTERS_SHOWN)));
    let names = list(quoted, DROPPED_NAMES_SHOWN);
    Some(format!(
        "a definition file cannot remove anything from the config that a SIF embeds, so it still lists {names}"
    ))
}

/// Writes a repaired copy of the image, and a definition file that builds from it.
fn stage_with_clean_copy(job: &Job, request: OutputRequest, image: &mut Image) -> Result<Staged> {
    let (format, bootstrap) = if image.source.is_built() {
        (OutputFormat::Sif, "localimage")
    } else {
        (OutputFormat::DockerArchive, "docker-archive")
    };
    let path = definition::clean_copy_beside(request.path, format);
    let copy_request = OutputRequest {
        path: &path,
        format,
        ..request
    };
    copy_request.ensure_free()?;

    let cause = if !image.has_new_layers() {
        "a runtime cannot repair the input as it builds"
    } else {
        "the input lacks the additions"
    };
    let mut notes = vec![format!(
        "{cause}, so the definition file names a repaired copy, {}",
        path.display()
    )];
    let from = if path.to_str().is_some_and(definition::fits_from_line) {
        path.as_os_str()
    } else {
        notes.push("From: cannot spell the output's folder, so run the build inside it".into());
        path.file_name().unwrap_or_default()
    };

    let mut files = Vec::new();
    if !request.dry_run {
        files.extend(stage_copy(job, copy_request, image)?);
        let bytes = definition::render(image, bootstrap, &from.to_string_lossy(), None);
        files.push(Partial::with_bytes(request.path, &bytes, request.inputs)?);
    }
    Ok(Staged {
        files,
        notes,
        ..Staged::default()
    })
}

fn stage_copy(job: &Job, request: OutputRequest, image: &mut Image) -> Result<Vec<Partial>> {
    if request.format == OutputFormat::Sif {
        runtime_files::install_everything(image)?;
        let writer = SifWriter::new(request, &mut image.source, &job.resources)?;
        return Ok(sif::finish(Some(writer), request, image, &job.resources)?.files);
    }
    runtime_files::install_exact_values(image)?;
    Ok(vec![archive::stage(
        request,
        image,
        job.target_reads_zstd_layers(),
        &job.resources,
    )?])
}

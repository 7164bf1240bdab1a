//! `fix` to a definition file: the repairs go into `%setup` where a runtime can build from the input, and else into a
//! clean archive beside the file.

use super::job::Job;
use crate::analysis::context::Context;
use crate::analysis::secrets::{Mask, Secret};
use crate::common::error::{Result, bail};
use crate::common::text::{list, shorten};
use crate::formats::compression::Compression;
use crate::formats::oci::config::Config;
use crate::image::Image;
use crate::image::env::Env;
use crate::input::source::{Form, Quirk};
use crate::model::output::OutputFormat;
use crate::output::atomic::Partial;
use crate::output::request::{OutputRequest, Staged};
use crate::output::{archive, definition};
use crate::repair::runtime_files;
use crate::rules::file::mount_point_dangling;
use crate::target::runtime::{Affects, Runtime};

const DROPPED_NAMES_SHOWN: usize = 12;
const NAME_CHARACTERS_SHOWN: usize = 80;

/// Whether a build from the input as it stands would get as far as `%setup`.
pub fn can_build_from(context: &Context) -> bool {
    let image = context.image;
    let runtime = context.site.runtime.as_ref();
    image.added.is_empty()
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

/// `original_config` is what a build would embed, or nothing where the input cannot be built from.
pub fn stage(
    job: &Job,
    request: OutputRequest,
    image: &mut Image,
    original_config: Option<Config>,
) -> Result<Staged> {
    let Some(original_config) = original_config else {
        return stage_with_clean_archive(job, request, image);
    };
    let has_repairs = has_repairs(image);
    if has_repairs {
        if !definition::fits_in_setup(image) {
            return stage_with_clean_archive(job, request, image);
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
    let mut notes = notes_on_embedded_config(context)?;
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
    Ok(Staged { files, notes })
}

/// What stays in a SIF that is built from the input, whatever `%setup` does.
fn notes_on_embedded_config(context: &Context) -> Result<Vec<String>> {
    let image = context.image;
    let secrets = Secret::all(context);
    let mask = Mask::new(secrets)?;
    let original = Env::of(&image.config.list("Env"));
    let mut dropped = original.names();
    dropped.retain(|name| !image.env.has(name));

    let mut notes = Vec::new();
    if !dropped.is_empty() && !image.source.is_built() {
        let quoted = dropped.iter().map(|name| quoted_name(name, &mask));
        let names = list(quoted, DROPPED_NAMES_SHOWN);
        notes.push(format!(
            "a definition file cannot remove anything from the config that a SIF embeds, so it still lists {names}"
        ));
    }
    if !secrets.is_empty() {
        notes.push("a secret stays readable in the built SIF; only a .sif or .tar from sifready removes it".into());
    }
    Ok(notes)
}

fn quoted_name(name: &str, mask: &Mask) -> String {
    format!("`{}`", shorten(&mask.apply(name), NAME_CHARACTERS_SHOWN))
}

/// A repaired archive, and a definition file that builds from it.
fn stage_with_clean_archive(
    job: &Job,
    request: OutputRequest,
    image: &mut Image,
) -> Result<Staged> {
    if image.source.is_built() {
        bail!("a definition file cannot name, repair or add to this SIF or sandbox; write a .sif");
    }
    let archive_path = definition::clean_archive_beside(request.path);
    let archive_request = OutputRequest {
        path: &archive_path,
        format: OutputFormat::DockerArchive,
        ..request
    };
    archive_request.ensure_free()?;

    let cause = if image.added.is_empty() {
        "a runtime cannot build from the input"
    } else {
        "the input lacks the additions"
    };
    let mut notes = vec![format!(
        "{cause}, so the definition file names a repaired copy, {}",
        archive_path.display()
    )];
    let from = if archive_path
        .to_str()
        .is_some_and(definition::fits_from_line)
    {
        archive_path.as_os_str()
    } else {
        notes.push("From: cannot spell the output's folder, so run the build inside it".into());
        archive_path.file_name().unwrap_or_default()
    };

    let mut files = Vec::new();
    if !request.dry_run {
        runtime_files::install_exact_values(image)?;
        let keeps_zstd = job.target_reads_zstd_layers();
        let archive = archive::stage(archive_request, image, keeps_zstd, &job.resources)?;
        files.push(archive);
        let bytes = definition::render(image, "docker-archive", &from.to_string_lossy(), None);
        files.push(Partial::with_bytes(request.path, &bytes, request.inputs)?);
    }
    Ok(Staged { files, notes })
}

//! `fix` to a definition file: the repairs go into `%setup` where a runtime can build from the input, and else into a
//! clean archive beside the file.

use super::job::Job;
use crate::analysis::context::Context;
use crate::analysis::secrets::{Mask, Secret};
use crate::common::error::{Result, bail};
use crate::common::text::{list, shorten};
use crate::formats::compression::Compression;
use crate::formats::definition::Definition;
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
use crate::target::runtime::Affects;

/// Whether a build from the input as it stands would get as far as `%setup`.
pub fn can_build_from(context: &Context) -> bool {
    let image = context.image;
    let runtime = context.site.runtime.as_ref();
    let is_harmless = |quirk: &Quirk| match quirk {
        Quirk::LayerCompression(Compression::Zstd) => Affects::NO_ZSTD_LAYERS.spares(runtime),
        Quirk::IndexEntries(_) => Affects::PREFERS_INDEX.spares(runtime),
        Quirk::NestedIndex => !Affects::NO_NESTED_INDEX.hits(runtime),
        _ => false,
    };
    let form = image.source.form();
    let can_be_named = image
        .from
        .as_ref()
        .is_some_and(|from| form == Form::Registry || definition::fits_from_line(from));
    form.bootstrap().is_some()
        && can_be_named
        && image.quirks.iter().all(is_harmless)
        && (mount_point_dangling::RULE.check)(context).is_empty()
}

/// `original_config` is what a build would embed, or nothing where the input cannot be built from.
pub fn stage(
    job: &Job,
    request: OutputRequest,
    image: &mut Image,
    original_config: Option<Config>,
) -> Result<Staged> {
    let needs_repair = image.env != image.original.0
        || image.command != image.original.1
        || !image.rootfs.changed.is_empty()
        || !image.rootfs.removed.is_empty();
    match original_config {
        Some(config) if !needs_repair || definition::fits_in_setup(image) => {
            if needs_repair {
                runtime_files::install_env_and_command(image, false)?;
            }
            // A build embeds the original, whatever `%setup` does, and the final check must see that.
            image.config = config;
            stage_with_block(
                &job.engine.context(image, Some(request.format)),
                request,
                needs_repair,
            )
        }
        _ => stage_with_clean_archive(job, request, image),
    }
}

fn stage_with_block(
    context: &Context,
    request: OutputRequest,
    needs_repair: bool,
) -> Result<Staged> {
    let image = context.image;
    let mut staged = Staged {
        files: Vec::new(),
        notes: what_stays(context)?,
    };
    let block = if needs_repair {
        Some(definition::repairs_block(image, &staged.notes)?)
    } else {
        None
    };
    if let Some(name) = image
        .definition
        .as_ref()
        .and_then(Definition::argument_in_from)
    {
        staged.notes.push(format!(
            "From: now names the image that the repairs are for, so the build argument {name} no longer changes it"
        ));
    }
    if !request.dry_run {
        let bootstrap = image.source.form().bootstrap().unwrap_or_default();
        let bytes = definition::bytes(
            image,
            bootstrap,
            image.from.as_deref().unwrap_or_default(),
            block,
        );
        staged
            .files
            .push(Partial::with_bytes(request.path, &bytes, request.inputs)?);
    }
    Ok(staged)
}

fn what_stays(context: &Context) -> Result<Vec<String>> {
    let image = context.image;
    let secrets = Secret::all(context);
    let mask = Mask::new(secrets)?;
    let original = Env::of(&image.config.list("Env"));
    let mut dropped = original.names();
    dropped.retain(|name| !image.env.has(name));

    let mut notes = Vec::new();
    if !dropped.is_empty() && !image.source.is_built() {
        let names = list(
            dropped
                .iter()
                .map(|name| format!("`{}`", shorten(&mask.apply(name), 80))),
            12,
        );
        notes.push(format!(
            "a definition file cannot remove anything from the config that a SIF embeds, so it still lists {names}"
        ));
    }
    if !secrets.is_empty() {
        notes.push("a secret stays readable in the built SIF; only a .sif or .tar from sifready removes it".into());
    }
    Ok(notes)
}

fn stage_with_clean_archive(
    job: &Job,
    request: OutputRequest,
    image: &mut Image,
) -> Result<Staged> {
    if image.source.is_built() {
        bail!("a definition file cannot name or repair this SIF or sandbox; write a .sif");
    }
    let path = definition::clean_archive_beside(request.path);
    let beside = OutputRequest {
        path: &path,
        format: OutputFormat::DockerArchive,
        ..request
    };
    beside.ensure_free()?;

    let mut staged = Staged::default();
    staged.notes.push(format!(
        "a runtime cannot build from the input, so the definition file names a repaired copy, {}",
        path.display()
    ));
    let mut from = path.to_string_lossy();
    if path
        .to_str()
        .is_none_or(|path| !definition::fits_from_line(path))
    {
        staged
            .notes
            .push("From: cannot spell the output's folder, so run the build inside it".into());
        from = path.file_name().unwrap_or_default().to_string_lossy();
    }
    if !request.dry_run {
        runtime_files::install_exact_values(image)?;
        staged.files.push(archive::stage(
            beside,
            image,
            job.reads_zstd_layers(),
            &job.resources,
        )?);
        let bytes = definition::bytes(image, "docker-archive", &from, None);
        staged
            .files
            .push(Partial::with_bytes(request.path, &bytes, request.inputs)?);
    }
    Ok(staged)
}

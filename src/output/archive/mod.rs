//! One image as an OCI layout, in a folder or in a tar that is also a Docker archive.

pub mod layer_writer;
mod layers;
mod layout;
mod members;
mod repair_layer;
mod tar_header;

use layout::Layout;

use super::atomic::Partial;
use super::request::{OutputRequest, Staged};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::progress::Event;
use crate::common::resources::Resources;
use crate::common::text::list;
use crate::formats::entry::WHITEOUT_PREFIX;
use crate::image::Image;
use crate::image::launcher::paths::FOLDER;
use crate::input::source::Form;
use crate::model::output::OutputFormat;

const VARIABLES_IN_A_NOTE: usize = 8;
const PATHS_IN_A_NOTE: usize = 4;

/// Stages the archive unless this is a dry run, and notes what the format cannot do.
/// `keeps_zstd` says whether the target reads zstd layers.
pub fn write(
    request: OutputRequest,
    image: &Image,
    keeps_zstd: bool,
    resources: &Resources,
) -> Result<Staged> {
    let mut staged = Staged::default();
    if !request.dry_run {
        let archive = stage(request, image, keeps_zstd, resources)?;
        staged.files.push(archive);
    }
    staged.notes.extend(note_on_script_variables(image));
    staged.notes.extend(note_on_removed_files(image));
    Ok(staged)
}

/// Writes the archive under its hidden name.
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
    let layout = Layout::new(image, keeps_zstd, resources)?;
    let members = if is_folder {
        layout.oci_members()
    } else {
        layout.docker_archive_members()
    };
    resources.progress.tell(Event::Stage {
        name: "writing",
        bytes: members.values().map(|member| member.blob.size).sum(),
    });
    let written = if is_folder {
        members::write_folder(&partial.path, &members, resources)
    } else {
        members::write_tar(&partial.file, &members, resources)
    };
    written.with_context(|| partial.cannot_write())?;
    Ok(partial)
}

/// Fails if a flat tar has a name that begins with `.wh.`.
/// The tar becomes a layer as it stands, and there such a name deletes a file.
fn ensure_no_whiteout_names(image: &Image) -> Result<()> {
    if image.source.form() != Form::Flat {
        return Ok(());
    }
    let mut found = None;
    image.rootfs.walk_all(|path, _| {
        let name = path.file_name().unwrap_or_default();
        if name
            .as_encoded_bytes()
            .starts_with(WHITEOUT_PREFIX.as_bytes())
        {
            found = Some(path.to_owned());
        }
    });
    if let Some(path) = found {
        bail!(
            "{} would be lost, because a layer cannot hold that name; write a .sif",
            path.display()
        );
    }
    Ok(())
}

/// Makes a note on the variables that only the script of exact values sets, which Docker does not read.
fn note_on_script_variables(image: &Image) -> Option<String> {
    let exact = image.env.exact().map(|(name, _)| name);
    let only_in_script = exact.filter(|name| !image.env.is_in_config(name));
    let names = list(only_in_script, VARIABLES_IN_A_NOTE);
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "set by a script that only Apptainer and Singularity read, so Docker no longer sees: {names}"
    ))
}

/// Makes a note on the removed files that the original layers still hold.
fn note_on_removed_files(image: &Image) -> Option<String> {
    let mut kept = image.rootfs.removed.clone();
    kept.retain(|path| !path.starts_with(FOLDER) && !image.left_out.contains(path));
    if kept.is_empty() {
        return None;
    }
    let paths = list(kept.iter().map(|path| path.display()), PATHS_IN_A_NOTE);
    Some(format!(
        "the original layers are kept, and still hold: {paths}"
    ))
}

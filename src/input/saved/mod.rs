//! Images on disk: `docker save`, the OCI layout and skopeo's `dir:`, packed in a tar or not.

mod budget;
mod docker_save;
mod layout;

use layout::Layout;

use super::select::ImageChoice;
use super::source::{Form, Opened, Quirk, Source};
use super::store::{Store, TarIndex};
use crate::common::error::{Result, ResultExt};
use crate::formats::oci::manifest::{SavedImage, parse_json};

/// What a store's `manifest.json` is. Two formats use that name.
enum ManifestJson {
    Absent,
    /// The list of images that `docker save` writes.
    DockerSave(Vec<SavedImage>),
    /// The one manifest or index of skopeo's `dir:`.
    SkopeoDir(Vec<u8>),
}

impl ManifestJson {
    fn read(store: Store) -> Result<Self> {
        let Some(bytes) = store.document("manifest.json")? else {
            return Ok(Self::Absent);
        };
        if bytes.trim_ascii_start().starts_with(b"{") {
            return Ok(Self::SkopeoDir(bytes));
        }
        let images = parse_json(&bytes).with_context(|| "manifest.json")?;
        Ok(Self::DockerSave(images))
    }
}

/// Opens the chosen image in a store, whichever format it has. Returns `None` if the store has no manifest of any kind.
pub fn open(store: Store, selection: &ImageChoice) -> Result<Option<Opened>> {
    let manifest_json = ManifestJson::read(store)?;
    let index_json = store.document("index.json")?;
    let mut opened = match (manifest_json, index_json) {
        (ManifestJson::DockerSave(images), index_json) => {
            open_docker_archive(store, images, index_json.as_deref(), selection)?
        }
        (_, Some(index_json)) => open_oci_layout(store, &index_json, selection)?,
        (ManifestJson::SkopeoDir(manifest), None) => {
            let mut layout = Layout::new(store);
            layout.read_manifest_json(&manifest)?;
            layout.open(Form::SkopeoDir, selection)?
        }
        (ManifestJson::Absent, None) => return Ok(None),
    };
    if let Store::Tar(index) = store {
        add_packing_quirks(&mut opened, index);
    }
    Ok(Some(opened))
}

fn open_oci_layout(store: Store, index_json: &[u8], selection: &ImageChoice) -> Result<Opened> {
    let mut layout = Layout::new(store);
    let index_entries = layout.read_index_json(index_json)?;
    let form = if store.is_tar() {
        Form::OciArchive
    } else {
        Form::OciLayout
    };
    let mut opened = layout.open(form, selection)?;
    add_listing_quirks(&mut opened, index_entries, Some(index_entries));
    Ok(opened)
}

/// Opens an archive of `docker save`.
/// Since Docker 25 it is an OCI layout as well, and its two lists of images may disagree.
fn open_docker_archive(
    store: Store,
    images: Vec<SavedImage>,
    index_json: Option<&[u8]>,
    selection: &ImageChoice,
) -> Result<Opened> {
    let mut layout = Layout::new(store);
    layout.skips_edited_configs = true;
    let mut index_entries = None;
    if let Some(index_json) = index_json {
        index_entries = Some(layout.read_index_json(index_json)?);
    }

    let mut listed_images = images.len();
    let mut opened = if images.len() > layout.image_count() {
        // Docker 25 can write an index that lists fewer images than manifest.json does, or none.
        docker_save::open(store, images, selection)?
    } else if store.is_tar() {
        let mut opened = layout.open(Form::DockerArchive, selection)?;
        view_through_manifest_json(&mut opened, &images);
        opened
    } else {
        listed_images = index_entries.unwrap_or(0);
        layout.open(Form::OciLayout, selection)?
    };
    add_listing_quirks(&mut opened, listed_images, index_entries);
    Ok(opened)
}

/// Adjusts the quirks and the default choice to what most runtimes see. They read a Docker archive through
/// manifest.json, which lists one platform, and never see the index or its media types.
fn view_through_manifest_json(opened: &mut Opened, images: &[SavedImage]) {
    opened.quirks.retain(|quirk| {
        !matches!(
            quirk,
            Quirk::LayerCompression(_) | Quirk::WrongMediaType { .. } | Quirk::NestedIndex
        )
    });
    let id = opened.config.original_digest().hex;
    if let Source::Layered(image) = &mut opened.source {
        image.is_default_choice = images.iter().any(|listed| listed.config.contains(&id));
    }
}

/// Notes an input that lists several images, or a Docker archive whose index does not have exactly one entry.
/// `listed_images` counts the list that a runtime reads, and `index_entries` counts `index.json` where there is one.
fn add_listing_quirks(opened: &mut Opened, listed_images: usize, index_entries: Option<usize>) {
    if listed_images > 1 {
        opened.quirks.push(Quirk::SeveralImages(listed_images));
    } else if opened.source.form() == Form::DockerArchive
        && let Some(entries) = index_entries
        && entries != 1
    {
        opened.quirks.push(Quirk::IndexEntries(entries));
    }
}

/// Notes the ways of packing a tar that runtimes trip over: `./` names, an enclosing folder, and
/// missing folder entries.
fn add_packing_quirks(opened: &mut Opened, index: &TarIndex) {
    let is_oci = opened.source.form() == Form::OciArchive;
    let has_dot = if is_oci {
        index.has_dot_entry
    } else {
        index.has_dot_prefix
    };
    if has_dot || index.has_enclosing_folder() {
        opened.quirks.push(Quirk::DotEntry);
    }
    if is_oci && !index.has_entry("blobs/sha256") {
        opened.quirks.push(Quirk::NoFolderEntries);
    }
}

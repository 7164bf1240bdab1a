//! The inputs that the arguments of `check` stand for: a list stands for its lines, and a folder for its images.

use std::path::{Path, PathBuf};

use super::batch::{list, made_from};
use super::job::Job;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text::read_text_file;
use crate::input::name::{Input, definition_named, strip_image_ending};
use crate::input::search::{FolderKind, expand};
use crate::output::place::location;

/// A file with one of these endings is a list whatever it holds, so that a mistake in it gets a list's message.
const LIST_ENDINGS: [&str; 5] = [".txt", ".list", ".lst", ".csv", ".tsv"];

pub fn inputs_of(job: &Job, argument: &Path) -> Result<Vec<PathBuf>> {
    let named = match listed_in(argument).with_context(|| argument.display())? {
        Some(lines) => lines.into_iter().map(PathBuf::from).collect(),
        None => vec![argument.to_owned()],
    };
    let expanded = named
        .iter()
        .flat_map(|path| expand(path, &job.exclude, &job.resources.progress));
    Ok(expanded.collect())
}

/// The images in a folder, without what a batch has written to `out_dir`.
pub fn images_to_convert(job: &Job, folder: &Path, out_dir: &Path) -> Result<Vec<PathBuf>> {
    let mut images = expand(folder, &job.exclude, &job.resources.progress);
    // The folder itself stands for its wheels, unless it is an image.
    if FolderKind::detect(folder) == FolderKind::Collection {
        images.retain(|image| image != folder);
    }
    let out_dir = out_dir.canonicalize().ok();
    let is_inside = out_dir != folder.canonicalize().ok();
    let is_an_output = |image: &PathBuf| {
        let name = image.file_name().unwrap_or_default().to_string_lossy();
        out_dir.as_ref().is_some_and(|out_dir| {
            let is_there = location(image).is_some_and(|real| real.parent() == Some(out_dir));
            is_there && (is_inside || made_from(out_dir, &name).is_some())
        })
    };
    images.retain(|image| !is_an_output(image));
    if images.is_empty() {
        bail!("{} holds no image", folder.display());
    }
    Ok(images)
}

/// `None` where the file is not a list.
fn listed_in(path: &Path) -> Result<Option<Vec<String>>> {
    let name = path.to_string_lossy().to_lowercase();
    let is_something_else =
        strip_image_ending(&name).is_some() || !matches!(definition_named(path), Ok(None));
    if !path.is_file() || is_something_else {
        return Ok(None);
    }
    let lines = read_text_file(path).and_then(|text| list::inputs(&text));
    if LIST_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        return lines.map(Some);
    }
    let names_an_input = |line: &String| Input::parse(Path::new(line)).is_ok();
    Ok(lines.ok().filter(|lines| lines.iter().any(names_an_input)))
}

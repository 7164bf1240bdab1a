//! `--add-wheels`: one wheel, or a folder that may hold them for several versions and platforms.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::selection::Selection;
use super::wheel_file::{WheelFile, name_and_version};
use crate::additions::listing::{ItemKind, Links, Listing};
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text::list;

const SOURCE_ENDINGS: [&str; 2] = [".tar.gz", ".zip"];
const NAMES_SHOWN: usize = 3;

/// The wheels at one path.
#[derive(Clone)]
pub struct Wheelhouse {
    /// Of its wheels only.
    pub listing: Listing,
    /// Each package's files, by its name.
    packages: BTreeMap<String, Vec<PathBuf>>,
    /// The source releases among them, which `pip download` leaves where a package has no wheel.
    sources: Vec<String>,
}

impl Wheelhouse {
    pub fn read(root: &Path) -> Result<Self> {
        let mut listing = Listing::read(root, Links::Follow, None)?;
        let is_folder = listing.is_folder();
        let mut packages: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
        let mut sources = Vec::new();
        let mut kept = Vec::new();
        for item in listing.items {
            let path = item.path_under(root);
            let file_name = file_name(&path);
            // Such as a project's `.venv`, or the `._NAME` that macOS leaves beside each file on a foreign disk.
            if item
                .relative
                .iter()
                .any(|name| name.as_encoded_bytes().starts_with(b"."))
            {
                continue;
            }
            if item.kind == ItemKind::Folder {
                kept.push(item);
            } else if file_name.ends_with(".whl") || !is_folder {
                let (name, _) = name_and_version(&file_name).with_context(|| path.display())?;
                packages.entry(name).or_default().push(path);
                kept.push(item);
            } else if SOURCE_ENDINGS
                .iter()
                .any(|ending| file_name.ends_with(ending))
            {
                sources.push(file_name);
            }
        }
        if packages.is_empty() {
            bail!("{} holds no wheels", root.display());
        }
        listing.items = kept;
        Ok(Self {
            listing,
            packages,
            sources,
        })
    }

    /// Chooses the newest wheel that fits of each package, and returns notes on what it leaves out.
    ///
    /// A folder that `pip download` filled also holds the image's own packages, so their versions stay as the vendor
    /// built them. A wheel that is named by itself is always installed: it may have been rebuilt.
    pub fn choose(&self, selection: &mut Selection) -> Result<Vec<String>> {
        let mut installed_already = Vec::new();
        for (name, files) in &self.packages {
            let path = best_fit(files, selection)?;
            let (_, version) = name_and_version(&file_name(path))?;
            if self.listing.is_folder() && selection.has(name, &version) {
                installed_already.push(format!("{name} {version}"));
            } else {
                let mut wheel = WheelFile::open(path)?;
                wheel.index = self
                    .listing
                    .is_folder()
                    .then(|| self.listing.root.display().to_string());
                selection.choose(wheel)?;
            }
        }
        let root = self.listing.root.display();
        let mut notes = Vec::new();
        if !installed_already.is_empty() {
            let packages = list(installed_already, NAMES_SHOWN);
            notes.push(format!(
                "installed already, and so not taken from {root}: {packages}"
            ));
        }
        if !self.sources.is_empty() {
            let files = list(&self.sources, NAMES_SHOWN);
            notes.push(format!("not wheels, and so not taken from {root}: {files}"));
        }
        Ok(notes)
    }
}

fn best_fit<'a>(files: &'a [PathBuf], selection: &Selection) -> Result<&'a Path> {
    let mut fitting = Vec::new();
    for path in files {
        let name = file_name(path);
        if let Some(fit) = selection.tags.fit(&name) {
            let (_, version) = name_and_version(&name)?;
            fitting.push((version, fit, path));
        }
    }
    let Some((_, _, path)) = fitting.into_iter().max() else {
        let names = list(files.iter().map(|path| file_name(path)), NAMES_SHOWN);
        bail!("{names} cannot be installed: {}", selection.tags.mismatch())
    };
    Ok(path)
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

//! Gives the image a conda environment, which micromamba makes on this machine for the image's place and platform.

mod micromamba;
mod prefix;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use self::micromamba::Platform;
use self::prefix::Prefix;
use crate::additions::layer::{FileBody, public_mode};
use crate::additions::python::reader::RequestReader;
use crate::additions::transaction::Transaction;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::text::read_text_file;
use crate::formats::conda_file::CondaFile;
use crate::formats::package_file::PackageFile;
use crate::formats::pip::pylock::Lock;
use crate::image::launcher::paths::{CONDA_ENV, CONDA_HOOKS, CONDA_PREFIX};
use crate::model::addition::{Addition, AdditionKind};
use crate::repair::exports;

/// Sources the scripts by which packages set their variables, as `conda activate` would.
const HOOKS: &str = include_str!("hooks.sh");
/// What the runtime sources to run those.
const ACTIVATION: &str = include_str!("activation.sh");

/// One `--conda`, with its file read.
pub struct CondaRequest {
    pub path: PathBuf,
    file: CondaFile,
}

impl CondaRequest {
    /// Reads the file, and adds its packages for pip to a request.
    pub fn read(path: &Path, pip: &mut RequestReader) -> Result<Self> {
        if path.is_dir() {
            bail!(
                "{} is a folder; name its environment.yml, or pass a Python project to --pip",
                path.display()
            );
        }
        let text = read_text_file(path)?;
        let file = match PackageFile::of(path, &text) {
            _ if text.trim().is_empty() => Err(Error::new("it is empty")),
            PackageFile::CondaEnvironment => CondaFile::parse_yaml(&text),
            PackageFile::CondaList => CondaFile::parse_list(&text),
            PackageFile::Pylock
                if let Some(own) = Lock::parse(&text)
                    .ok()
                    .and_then(|lock| Self::in_lock(path, &lock)) =>
            {
                pip.add_file(path);
                return Ok(own);
            }
            other => Err(Error::new(other.advice())),
        };
        let file = file.with_context(|| path.display())?;
        let folder = std::path::absolute(path)?.with_file_name("");
        for line in &file.pip {
            pip.add_line_in(&folder, line)
                .with_context(|| format!("{}: `{line}` under `pip:`", path.display()))?;
        }
        Ok(Self {
            path: path.into(),
            file,
        })
    }

    /// The environment that a lock of sifready's records, if it has one.
    pub fn in_lock(path: &Path, lock: &Lock) -> Option<Self> {
        let own = lock
            .tool
            .as_ref()
            .map(|tool| &tool.sifready)
            .filter(|own| !own.conda.is_empty())?;
        let file = CondaFile {
            packages: own.conda.clone(),
            is_explicit: true,
            variables: own.conda_variables.clone(),
            ..CondaFile::default()
        };
        Some(Self {
            path: path.into(),
            file,
        })
    }

    /// Adds the environment and activates it. Returns the explicit lock of what it holds.
    pub fn apply(&self, transaction: &mut Transaction) -> Result<CondaFile> {
        let platform = Platform::of(&transaction.context(), transaction.network)?;
        let scratch = transaction.resources.scratch_folder()?;
        transaction
            .resources
            .progress
            .begin_stage("solving the conda environment", 0);
        let prefix = Prefix::at(micromamba::create(
            &self.file,
            &platform,
            scratch.path(),
            transaction.network,
        )?);
        let packages = prefix.forget_this_machine()?;
        prefix.run_post_link_scripts(&packages, transaction)?;

        let digest = prefix.add_to_image(transaction)?;
        let name = self.path.display().to_string();
        transaction.image.added.push(Addition::new(
            AdditionKind::Folder,
            name,
            Path::new(CONDA_PREFIX),
            digest,
        ));
        self.activate(prefix.variables()?, transaction)?;
        let urls = packages
            .iter()
            .map(|package| package.locked_url())
            .collect();
        Ok(CondaFile {
            packages: urls,
            is_explicit: true,
            variables: self.file.variables.clone(),
            ..CondaFile::default()
        })
    }

    /// Sets the environment's variables in Env, so that they hold under `run`, `exec` and Docker alike.
    /// `variables` are those that its packages declare.
    fn activate(
        &self,
        mut variables: BTreeMap<String, String>,
        transaction: &mut Transaction,
    ) -> Result<()> {
        let image = &mut *transaction.image;
        exports::extend_path(image, "PATH", &[format!("{CONDA_PREFIX}/bin")], &[])?;
        variables.extend(
            ["CONDA_PREFIX", "CONDA_DEFAULT_ENV"].map(|name| (name.into(), CONDA_PREFIX.into())),
        );
        variables.extend(self.file.variables.clone());
        for (name, value) in &variables {
            exports::set(image, name, value)?;
        }
        transaction.add_layer("sifready: activate the conda environment", |layer| {
            for (path, text) in [(CONDA_HOOKS, HOOKS), (CONDA_ENV, ACTIVATION)] {
                let body = FileBody {
                    size: text.len() as u64,
                    mode: public_mode(true),
                    bytes: &mut text.as_bytes(),
                };
                layer.file(Path::new(path), body)?;
            }
            Ok(())
        })
    }
}

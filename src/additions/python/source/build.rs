//! Lets uv build one wheel: a pure one on this machine, and a compiled one inside the image.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use super::compilers;
use super::tree::SourceTree;
use crate::additions::python::indexes::ResolveOptions;
use crate::additions::python::selection::Selection;
use crate::additions::python::uv;
use crate::common::child;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::http::settings::{Settings, files_with_extension};
use crate::http::tls;
use crate::image::Image;
use crate::running::runner::{Permission, Runner};
use crate::running::runtime::{HOW_TO_GET_ONE, Network, ensure_same_processor};

/// Where the build's folder is inside the image.
const FOLDER_IN_THE_IMAGE: &str = "/.singularity.d/sifready-build";
/// How the variables begin by which a user sets the version of a project that asks git for it.
pub const VERSION_VARIABLES: &str = "SETUPTOOLS_SCM_";
/// The time of the files in a wheel, so that the same source gives the same bytes. A ZIP file has none before 1980.
const FIXED_TIME: (&str, &str) = ("SOURCE_DATE_EPOCH", "315619200");
const LINES_IN_AN_ERROR: usize = 15;

/// One build.
pub struct Build<'a> {
    pub tree: &'a SourceTree,
    /// A private folder that holds the source.
    pub folder: &'a Path,
    pub selection: &'a Selection,
    pub options: &'a ResolveOptions,
    pub settings: &'a Settings,
}

/// What a build has made.
pub enum Built {
    /// It suits any image with this version of Python.
    Pure(PathBuf),
    ForThisImage(PathBuf),
}

/// The file that a run of uv has made, or all that it printed when it failed.
type Attempt = std::result::Result<PathBuf, String>;

impl Build<'_> {
    /// Builds on this machine, unless the source looks compiled. What turns out not to be pure is built in the image.
    pub fn run(&self, image: &Image, permission: &mut Permission) -> Result<Built> {
        let runner = ensure_same_processor(image).and_then(|()| permission.runner());
        let looks_pure = self.tree.compilers.is_empty();
        if !self.options.no_build_isolation && (looks_pure || runner.is_err()) {
            match self.on_this_machine("--wheel", "whl")? {
                Ok(wheel) if wheel.to_string_lossy().ends_with("-any.whl") => {
                    return Ok(Built::Pure(wheel));
                }
                Err(printed) if looks_pure && runner.is_err() => return Err(failure(&printed)),
                _ => {}
            }
        }
        match runner {
            Ok(runner) => self.in_the_image(image, runner).map(Built::ForThisImage),
            Err(cause) => {
                let why = if self.options.no_build_isolation {
                    "--no-build-isolation is set"
                } else {
                    "it has compiled code"
                };
                if ensure_same_processor(image).is_err() {
                    bail!(
                        "{why}, so it must be built inside the image, but {cause}; build it on a machine of the image's kind"
                    );
                }
                bail!("{why}, so it must be built inside the image, but {cause}; {HOW_TO_GET_ONE}")
            }
        }
    }

    /// Adds the arguments of `uv build`. `folder` is the path at which uv sees the build's folder.
    fn add_arguments(&self, command: &mut Command, kind: &str, folder: &Path, output: &str) {
        let source = self
            .tree
            .path
            .strip_prefix(self.folder)
            .unwrap_or(&self.tree.path);
        command.args(["build", kind, "--no-sources"]);
        command.arg("--config-file").arg(folder.join("uv.toml"));
        command.arg("--out-dir").arg(folder.join(output));
        command.arg(folder.join(source));
    }

    /// Makes a wheel or a source release with a Python of this machine. `ending` is that of the file's name.
    fn on_this_machine(&self, kind: &str, ending: &str) -> Result<Attempt> {
        let configuration = self
            .options
            .uv_configuration(&self.options.host_wheelhouses)?;
        fs::write(self.folder.join("uv.toml"), configuration)?;
        let mut command = uv::command(self.settings, self.folder)?;
        command.current_dir(self.folder).envs([FIXED_TIME]);
        self.add_arguments(&mut command, kind, self.folder, "outside");
        // `setup.py` may choose requirements by the version of the Python that runs it.
        let version = self.selection.python.version_text().unwrap_or_default();
        if let Some(python) = uv::find_python(&version, self.settings) {
            command.arg("--python").arg(python);
        }
        attempt(&mut command, &self.folder.join("outside"), ending)
    }

    /// Builds with the image's Python and compilers. This machine's uv runs there, since it needs only a C library.
    fn in_the_image(&self, image: &Image, runner: &mut Runner) -> Result<PathBuf> {
        let variables = self.variables_in_the_image()?;
        let variables = Vec::from_iter(
            variables
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str())),
        );
        self.provide_tools()?;
        runner.unpack(
            image,
            &[(format!("{FOLDER_IN_THE_IMAGE}/mount-point"), String::new())],
        )?;

        let (inside, python) = (Path::new(FOLDER_IN_THE_IMAGE), &self.selection.python);
        let mut command = runner.command(
            Network::Host,
            &[(self.folder, FOLDER_IN_THE_IMAGE)],
            &variables,
        );
        command.arg(inside.join("uv")).args(["--color", "never"]);
        self.add_arguments(&mut command, "--wheel", inside, "inside");
        command.arg("--python").arg(&python.command);
        command.args(
            self.options
                .no_build_isolation
                .then_some("--no-build-isolation"),
        );
        attempt(&mut command, &self.folder.join("inside"), "whl")?.map_err(|printed| {
            failure(&printed).with_rows(compilers::advice(
                image,
                python,
                &self.tree.compilers,
                &printed,
            ))
        })
    }

    /// Puts uv into the build's folder, with its settings, its certificates and the folders of wheels that it is to search.
    fn provide_tools(&self) -> Result<()> {
        link_or_copy(&uv::program(self.settings)?, &self.folder.join("uv"))?;
        fs::write(
            self.folder.join("certificates.pem"),
            tls::trusted_bundle(self.settings)?,
        )?;
        fs::create_dir_all(self.folder.join("tmp"))?;

        let mut options = self.options.clone();
        let folders = options
            .find_links
            .iter_mut()
            .filter(|location| Path::new(location).is_dir());
        for (number, location) in folders.enumerate() {
            let copy = self.folder.join(format!("links-{number}"));
            fs::create_dir_all(&copy)?;
            for wheel in files_with_extension(Path::new(location), "whl") {
                link_or_copy(&wheel, &copy.join(wheel.file_name().unwrap_or_default()))?;
            }
            *location = format!("{FOLDER_IN_THE_IMAGE}/links-{number}");
        }
        Ok(fs::write(
            self.folder.join("uv.toml"),
            options.uv_configuration(&[])?,
        )?)
    }

    /// The variables that a build gets on top of the image's. Of this machine's, only proxies, logins and a version pass.
    fn variables_in_the_image(&self) -> Result<BTreeMap<String, String>> {
        let mut variables = BTreeMap::from([(FIXED_TIME.0.to_owned(), FIXED_TIME.1.to_owned())]);
        for (name, file) in [
            ("SSL_CERT_FILE", "certificates.pem"),
            ("TMPDIR", "tmp"),
            ("XDG_CACHE_HOME", "tmp"),
            ("UV_CACHE_DIR", "tmp/uv"),
        ] {
            variables.insert(name.into(), format!("{FOLDER_IN_THE_IMAGE}/{file}"));
        }
        if self.tree.asks_git() {
            let name = format!("{VERSION_VARIABLES}PRETEND_VERSION");
            variables.extend(self.version_from_git()?.map(|version| (name, version)));
        }
        let is_passed_on = |name: &str| {
            let is_a_login = name.starts_with("UV_INDEX_")
                && (name.ends_with("_USERNAME") || name.ends_with("_PASSWORD"));
            is_a_login
                || name.starts_with(VERSION_VARIABLES)
                || name.to_lowercase().ends_with("_proxy")
        };
        variables.extend(
            self.settings
                .environment
                .clone()
                .into_iter()
                .filter(|(name, _)| is_passed_on(name)),
        );
        Ok(variables)
    }

    /// Learns the version from a source release that is made on this machine, which has git and the repository.
    /// That also leaves the list of the tracked files in the folder, where setuptools finds the package's data by it.
    fn version_from_git(&self) -> Result<Option<String>> {
        let Ok(release) = self.on_this_machine("--sdist", "gz")? else {
            return Ok(None);
        };
        let name = release.file_name().unwrap_or_default().to_string_lossy();
        Ok(name
            .trim_end_matches(".tar.gz")
            .rsplit('-')
            .next()
            .map(String::from))
    }
}

/// Runs a build, which is to put a file with this ending into the folder `output`.
fn attempt(command: &mut Command, output: &Path, ending: &str) -> Result<Attempt> {
    let finished = child::output(command).with_context(|| "cannot run uv")?;
    let made = files_with_extension(output, ending)
        .pop()
        .filter(|_| finished.status.success());
    Ok(made.ok_or_else(|| {
        String::from_utf8_lossy(&[finished.stdout, finished.stderr].concat()).into_owned()
    }))
}

/// The error for a build that has printed this and failed.
fn failure(printed: &str) -> Error {
    let lines: Vec<&str> = printed
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    let last_lines = &lines[lines.len().saturating_sub(LINES_IN_AN_ERROR)..];
    Error::new("its build fails with these lines:")
        .with_rows(last_lines.iter().map(|line| format!("| {line}")))
}

fn link_or_copy(file: &Path, to: &Path) -> io::Result<()> {
    let real = file.canonicalize()?;
    fs::hard_link(&real, to).or_else(|_| fs::copy(&real, to).map(drop))
}

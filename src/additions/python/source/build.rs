//! Lets uv build one wheel: a pure one on this machine, and a compiled one inside the image.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::tree::SourceTree;
use crate::additions::python::indexes::ResolveOptions;
use crate::additions::python::selection::Selection;
use crate::additions::python::uv;
use crate::analysis::ownership::installing::{SystemInstall, SystemNeed};
use crate::analysis::startup::environment::Environment;
use crate::common::child;
use crate::common::error::{Error, Result, ResultExt, bail};
use crate::common::resources::Resources;
use crate::formats::shell::quote::quote_if_needed;
use crate::http::settings::{Settings, files_with_extension};
use crate::http::tls;
use crate::image::Image;
use crate::running::runner::{Permission, Runner};
use crate::running::runtime::{HOW_TO_GET_ONE, Network, ensure_same_processor};

/// Where the build's folder is inside the image.
const FOLDER_IN_THE_IMAGE: &str = "/.singularity.d/sifready-build";
/// The variables of this machine that a build inside the image gets, by how their names begin or end.
const PASSED_ON: [&str; 4] = ["UV_INDEX_", "SETUPTOOLS_SCM_", "_proxy", "_PROXY"];
const LINES_IN_AN_ERROR: usize = 12;

/// One build.
pub struct Build<'a> {
    pub tree: &'a SourceTree,
    /// A private folder that holds the source.
    pub folder: &'a Path,
    pub selection: &'a Selection,
    pub options: &'a ResolveOptions,
    pub settings: &'a Settings,
    pub resources: &'a Resources,
}

impl Build<'_> {
    /// Returns the wheel, and whether it suits any image with this version of Python.
    pub fn run(&self, image: &Image, permission: &mut Permission) -> Result<(PathBuf, bool)> {
        fs::write(
            self.folder.join("uv.toml"),
            self.options.uv_configuration(&[])?,
        )?;
        let runner = permission
            .runner()
            .and_then(|runner| ensure_same_processor(image).map(|()| runner));
        let needs_the_image = self.options.no_build_isolation || self.tree.looks_compiled;
        let on_this_machine = match &runner {
            Ok(_) if needs_the_image => None,
            _ => Some(self.on_this_machine()),
        };
        match (on_this_machine, runner) {
            (Some(Ok(wheel)), _) if wheel.to_string_lossy().ends_with("-any.whl") => {
                Ok((wheel, true))
            }
            (_, Ok(runner)) => Ok((self.in_the_image(image, runner)?, false)),
            (Some(Err(error)), Err(_)) if !needs_the_image => Err(error),
            (_, Err(error)) => bail!(
                "it has compiled code, which must be built inside the image, and {error}; {HOW_TO_GET_ONE}"
            ),
        }
    }

    /// Adds the arguments of `uv build`, where the build's folder has this path.
    fn add_arguments(&self, command: &mut Command, folder: &Path, output: &str) {
        let source = folder.join(
            self.tree
                .path
                .strip_prefix(self.folder)
                .unwrap_or(&self.tree.path),
        );
        command
            .args(["build", "--wheel", "--no-sources", "--config-file"])
            .arg(folder.join("uv.toml"));
        command
            .arg("--out-dir")
            .arg(folder.join(output))
            .arg(source);
    }

    fn on_this_machine(&self) -> Result<PathBuf> {
        let mut command = uv::command(self.settings, self.folder)?;
        self.add_arguments(command.current_dir(self.folder), self.folder, "pure");
        // `setup.py` may choose requirements by the version of the Python that runs it.
        let version = self.selection.python.version_text().unwrap_or_default();
        if let Some(python) = uv::find_python(&version, self.settings, false) {
            command.arg("--python").arg(python);
        }
        self.wheel_from(&mut command, "pure")
    }

    /// Starts this machine's uv in the image, which needs nothing but a C library.
    fn in_the_image(&self, image: &Image, runner: &mut Runner) -> Result<PathBuf> {
        let inside = Path::new(FOLDER_IN_THE_IMAGE);
        let uv = uv::program(self.settings)?.canonicalize()?;
        fs::hard_link(&uv, self.folder.join("uv"))
            .or_else(|_| fs::copy(&uv, self.folder.join("uv")).map(drop))?;
        fs::write(
            self.folder.join("certificates.pem"),
            tls::trusted_bundle(self.settings)?,
        )?;
        fs::write(
            self.folder.join("uv.toml"),
            self.with_links_inside()?.uv_configuration(&[])?,
        )?;
        fs::create_dir_all(self.folder.join("tmp"))?;

        let own = [
            ("SSL_CERT_FILE", "certificates.pem"),
            ("TMPDIR", "tmp"),
            ("UV_CACHE_DIR", "tmp/uv"),
        ]
        .map(|(name, file)| (name, format!("{FOLDER_IN_THE_IMAGE}/{file}")));
        let version = self.version_from_git();
        let is_passed_on = |name: &str| {
            PASSED_ON
                .iter()
                .any(|part| name.starts_with(part) || name.ends_with(part))
                && name != "UV_INDEX_URL"
        };
        let mut variables: Vec<(&str, &str)> = own
            .iter()
            .map(|(name, value)| (*name, value.as_str()))
            .collect();
        variables.extend(
            version
                .as_deref()
                .map(|version| ("SETUPTOOLS_SCM_PRETEND_VERSION", version)),
        );
        variables.extend(
            self.settings
                .environment
                .iter()
                .filter(|(name, _)| is_passed_on(name))
                .map(|(name, value)| (name.as_str(), value.as_str())),
        );

        runner.unpack(
            image,
            &[(format!("{FOLDER_IN_THE_IMAGE}/mount-point"), String::new())],
        )?;
        let mut command = runner.command(
            Network::Host,
            &[(self.folder, FOLDER_IN_THE_IMAGE)],
            &variables,
        );
        self.add_arguments(
            command.arg(inside.join("uv")).args(["--color", "never"]),
            inside,
            "compiled",
        );
        command
            .arg("--python")
            .arg(&self.selection.python.command)
            .args(
                self.options
                    .no_build_isolation
                    .then_some("--no-build-isolation"),
            );
        self.wheel_from(&mut command, "compiled")
            .map_err(|error| self.with_missing_tools(image, error))
    }

    /// The options with each folder of wheels copied to where the image can see it.
    fn with_links_inside(&self) -> Result<ResolveOptions> {
        let mut options = self.options.clone();
        for (number, location) in options
            .find_links
            .iter_mut()
            .enumerate()
            .filter(|(_, location)| Path::new(location).is_dir())
        {
            let copy = self.folder.join(format!("links-{number}"));
            fs::create_dir_all(&copy)?;
            for wheel in files_with_extension(Path::new(location), "whl") {
                let to = copy.join(wheel.file_name().unwrap_or_default());
                fs::hard_link(&wheel, &to).or_else(|_| fs::copy(&wheel, &to).map(drop))?;
            }
            *location = format!("{FOLDER_IN_THE_IMAGE}/links-{number}");
        }
        Ok(options)
    }

    /// The version that the repository's last tag gives, since the image has neither the repository nor, often, git.
    fn version_from_git(&self) -> Option<String> {
        let uses_it = ["pyproject.toml", "setup.py"]
            .iter()
            .filter_map(|name| fs::read_to_string(self.tree.path.join(name)).ok());
        uses_it.into_iter().find(|text| {
            [
                "setuptools_scm",
                "setuptools-scm",
                "hatch-vcs",
                "use_scm_version",
            ]
            .iter()
            .any(|word| text.contains(word))
        })?;
        let mut command = Command::new(child::find_program("git", &self.settings.environment)?);
        command
            .env_clear()
            .envs(&self.settings.environment)
            .current_dir(&self.tree.path)
            .args(["describe", "--tags", "--long", "--match", "*[0-9]*"]);
        let described = String::from_utf8(child::output(&mut command).ok()?.stdout).ok()?;
        match described.trim().rsplitn(3, '-').collect::<Vec<_>>()[..] {
            [_, "0", tag] => Some(
                tag.trim_start_matches(|first: char| !first.is_ascii_digit())
                    .into(),
            ),
            [commit, distance, tag] => Some(format!(
                "{}+{distance}.{commit}",
                tag.trim_start_matches(|first: char| !first.is_ascii_digit())
            )),
            _ => Some("0.0".into()),
        }
    }

    /// Runs a build, and returns the wheel that it has put into this folder.
    fn wheel_from(&self, command: &mut Command, output: &str) -> Result<PathBuf> {
        self.resources.progress.begin_stage("building a wheel", 0);
        let finished = child::output(command).with_context(|| "cannot run uv")?;
        if let Some(wheel) = files_with_extension(&self.folder.join(output), "whl")
            .pop()
            .filter(|_| finished.status.success())
        {
            return Ok(wheel);
        }
        let printed =
            String::from_utf8_lossy(&[finished.stdout, finished.stderr].concat()).into_owned();
        let lines: Vec<&str> = printed
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        let last_lines = lines[lines.len().saturating_sub(LINES_IN_AN_ERROR)..]
            .iter()
            .map(|line| line.to_string());
        Err(Error::new("its build fails with these lines:").with_rows(last_lines))
    }

    /// Adds to a build's error the `--post` line that brings the compiler or the headers which the image lacks.
    fn with_missing_tools(&self, image: &Image, error: Error) -> Error {
        let (rootfs, python) = (&image.rootfs, &self.selection.python);
        let environment = Environment::evaluate(image);
        let has = |names: &[&str]| {
            names.iter().any(|name| {
                environment
                    .folders("PATH")
                    .any(|folder| rootfs.is_file(folder.join(name)))
            })
        };
        let words = error.to_string();
        let mut needs = Vec::new();
        for (program, others, signs) in [
            ("gcc", ["cc", "clang"], &["gcc", "cc'", "C compiler"][..]),
            ("g++", ["c++", "clang++"], &["++", "cc1plus", "CXX"]),
            ("gfortran", ["flang", "f95"], &["ortran"]),
        ] {
            let is_wanted = (program == "gcc" && self.tree.looks_compiled)
                || signs.iter().any(|sign| words.contains(sign));
            needs.extend(
                (is_wanted && !has(&[program]) && !has(&others))
                    .then(|| SystemNeed::Program(program.into())),
            );
        }
        if !python.has_headers(rootfs) && (!needs.is_empty() || words.contains("Python.h")) {
            needs.extend(python.version_text().map(SystemNeed::PythonHeaders));
        }
        let command = SystemInstall::of(rootfs, needs.clone())
            .command
            .filter(|_| !needs.is_empty());
        error.with_rows(command.map(|command| {
            format!(
                "The image lacks a compiler or Python's headers. Add: --post {}",
                quote_if_needed(&command)
            )
        }))
    }
}

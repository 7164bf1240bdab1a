//! Runs uv's resolver for the image's Python and platform, whatever this machine is.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use super::indexes::ResolveOptions;
use super::place::{file_url, path_in};
use super::selection::Selection;
use super::uv_settings::READ_VARIABLES;
use crate::analysis::secrets::without_url_logins;
use crate::common::child;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text::read_text_file;
use crate::formats::libc::Flavour;
use crate::formats::pip::compatibility::SupportedTags;
use crate::formats::pip::pylock::{Lock, LockedPackage};
use crate::formats::wheel::WheelName;
use crate::http::settings::{Settings, files_with_extension};
use crate::http::tls;

/// The minor versions of glibc 2 that uv's `--python-platform` has a name for.
const KNOWN_GLIBCS: [u32; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];
const KNOWN_MACHINES: [&str; 2] = ["x86_64", "aarch64"];
const HOW_TO_GET_UV: &str =
    "install it with `pip install uv` or `brew install uv`, or pass wheels to --add-wheels";
/// What a report calls the index that is used where none is named.
const PUBLIC_INDEX: &str = "PyPI";
/// Holds the links to this machine's own wheels.
const PORTABLE_FOLDER: &str = "portable";

/// What uv is asked.
pub struct Question<'a> {
    pub requirements: Vec<String>,
    pub constraints: Vec<String>,
    /// Requirements that take the place of any other for the same package.
    pub overrides: &'a [String],
    /// The packages that are taken from a source release. uv may run their code to learn what they require.
    pub built: &'a BTreeSet<String>,
    /// The versions to take where they will do.
    pub preferences: Lock,
    pub options: &'a ResolveOptions,
    /// The folder of the wheels that stand for the installed packages.
    pub stubs: &'a Path,
    pub selection: &'a Selection,
}

/// What uv answers where it could do its work.
pub enum Resolution {
    /// Each package that comes from an index names it.
    Solved(Lock),
    /// With uv's explanation.
    Unsolvable(String),
}

/// One question, written to files for uv.
struct Compile<'a> {
    question: &'a Question<'a>,
    /// It is private, since the files may hold logins. A command line would show them to other users.
    folder: &'a Path,
    settings: &'a Settings,
}

/// The path of uv: the one beside this program, where pip puts it, or else the one on PATH.
pub fn program(settings: &Settings) -> Result<PathBuf> {
    let beside = std::env::current_exe()
        .ok()
        .map(|own| own.with_file_name("uv"))
        .filter(|uv| uv.is_file());
    match beside.or_else(|| child::find_program("uv", &settings.environment)) {
        Some(program) => Ok(program),
        None => bail!("requirements are resolved by uv, which is not on PATH; {HOW_TO_GET_UV}"),
    }
}

/// A command that starts uv without the settings that sifready reads itself. `folder` is for its certificates.
pub fn command(settings: &Settings, folder: &Path) -> Result<Command> {
    let mut command = Command::new(program(settings)?);
    command
        .env_clear()
        .envs(&settings.environment)
        .args(["--color", "never"]);
    for name in READ_VARIABLES {
        command.env_remove(name);
    }
    if !settings.ca_files.is_empty() {
        fs::write(
            folder.join("certificates.pem"),
            tls::trusted_bundle(settings)?,
        )?;
        command.env("SSL_CERT_FILE", folder.join("certificates.pem"));
    }
    Ok(command)
}

/// A CPython of this minor version that uv knows of. With `may_download`, uv may fetch one, if its settings allow it.
pub fn find_python(version: &str, settings: &Settings, may_download: bool) -> Option<PathBuf> {
    let mut command = Command::new(program(settings).ok()?);
    command
        .env_clear()
        .envs(&settings.environment)
        .current_dir("/");
    let request = format!("cpython@{version}");
    if may_download {
        command.args([
            "run",
            "--no-project",
            "--python",
            &request,
            "python",
            "-I",
            "-c",
            "import sys; print(sys.executable)",
        ]);
    } else {
        command.args(["python", "find", "--no-project", &request]);
    }
    let output = child::output(&mut command)
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim_end().into())
}

/// The `pylock.toml` of what `uv sync` would install from the `uv.lock` in this folder. It runs no code.
pub fn export(project: &Path, extras: &[&str], settings: &Settings) -> Result<Lock> {
    let mut command = Command::new(program(settings)?);
    command
        .env_clear()
        .envs(&settings.environment)
        .current_dir(project);
    command.args([
        "export",
        "--frozen",
        "--quiet",
        "--color",
        "never",
        "--format",
        "pylock.toml",
        "--no-editable",
    ]);
    command.args(extras.iter().map(|extra| format!("--extra={extra}")));
    let output = child::output(&mut command).with_context(|| "cannot run uv")?;
    if !output.status.success() {
        bail!(
            "uv cannot read it: {}",
            one_line(&String::from_utf8_lossy(&output.stderr)).trim_start_matches("error: ")
        );
    }
    Lock::parse(&String::from_utf8_lossy(&output.stdout))
}

/// Asks uv. `folder` is for the files that it reads and writes.
pub fn resolve(question: &Question, folder: &Path, settings: &Settings) -> Result<Resolution> {
    let compile = Compile {
        question,
        folder,
        settings,
    };
    compile.write_files()?;
    let lock_file = folder.join("pylock.toml");
    // uv prefers the versions that its output has already.
    fs::write(&lock_file, question.preferences.text()?)?;

    let output = compile.run(&lock_file, &["--format", "pylock.toml"])?;
    if !output.status.success() {
        return explanation(&output, question).map(Resolution::Unsolvable);
    }
    let mut lock = Lock::parse(&read_text_file(&lock_file)?).with_context(|| "uv's answer")?;
    compile.follow_links(&mut lock)?;
    compile.name_indexes(&mut lock)?;
    Ok(Resolution::Solved(lock))
}

impl Compile<'_> {
    fn write_files(&self) -> Result<()> {
        let Question {
            requirements,
            constraints,
            options,
            stubs,
            ..
        } = self.question;
        let mut folders = vec![stubs.to_path_buf()];
        if !options.host_wheelhouses.is_empty() {
            folders.push(self.portable_wheels()?);
        }
        fs::write(self.folder.join("requirements.in"), requirements.join("\n"))?;
        fs::write(self.folder.join("constraints.txt"), constraints.join("\n"))?;
        fs::write(
            self.folder.join("uv.toml"),
            options.uv_configuration(&folders)?,
        )?;
        fs::write(
            self.folder.join("overrides.txt"),
            self.question.overrides.join("\n"),
        )?;
        Ok(())
    }

    /// Makes a folder of links to this machine's own wheels, without those that are built for it alone.
    fn portable_wheels(&self) -> Result<PathBuf> {
        let links = self.folder.join(PORTABLE_FOLDER);
        fs::create_dir(&links)?;
        let wheelhouses = self.question.options.host_wheelhouses.iter();
        for wheel in wheelhouses.flat_map(|folder| files_with_extension(folder, "whl")) {
            let name = wheel.file_name().unwrap_or_default();
            let tags = WheelName::parse(&name.to_string_lossy())
                .map(|name| name.tags())
                .unwrap_or_default();
            if tags.iter().any(|tag| !tag.platform.starts_with("linux_"))
                && !links.join(name).is_symlink()
            {
                std::os::unix::fs::symlink(&wheel, links.join(name))?;
            }
        }
        Ok(links)
    }

    /// Names each of this machine's own wheels by its real path, since the links go with the folder.
    fn follow_links(&self, lock: &mut Lock) -> Result<()> {
        let wheels = lock
            .packages
            .iter_mut()
            .flat_map(|package| &mut package.wheels);
        for wheel in wheels {
            let in_url = wheel.url.as_deref().and_then(path_in);
            let path = wheel
                .path
                .as_ref()
                .map(|path| self.folder.join(path))
                .or(in_url);
            let link = self.folder.join(PORTABLE_FOLDER).join(wheel.file_name());
            if let Ok(real) = link.canonicalize()
                && path.is_some_and(|path| path.canonicalize().is_ok_and(|path| path == real))
            {
                (wheel.url, wheel.path) = (Some(file_url(&link.read_link()?)?), None);
            }
        }
        Ok(())
    }

    /// Runs `uv pip compile`. It takes the ABI from a Python of this machine, so it is told which kind to use.
    fn run(&self, output_file: &Path, flags: &[&str]) -> Result<Output> {
        let abi = self.question.selection.tags.abi;
        if abi.is_free_threaded {
            return self.run_with(
                output_file,
                &[flags, &["--python", &format!("3.{}t", abi.minor)]].concat(),
            );
        }
        let output = self.run_with(output_file, &[flags, &["--python", "3+gil"]].concat())?;
        // An older uv does not know that request, and passes over free-threaded Pythons by itself.
        if !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("3+gil") {
            return self.run_with(output_file, flags);
        }
        Ok(output)
    }

    fn run_with(&self, output_file: &Path, flags: &[&str]) -> Result<Output> {
        let Question {
            options, selection, ..
        } = self.question;
        let mut command = command(self.settings, self.folder)?;
        command.args([
            "pip",
            "compile",
            "--quiet",
            "--only-binary",
            ":all:",
            "--no-sources",
        ]);
        for name in self.question.built {
            command.args(["--no-binary", name]);
        }
        command
            .arg("--override")
            .arg(self.folder.join("overrides.txt"));
        command.arg("--project").arg(self.folder);
        command
            .arg("--config-file")
            .arg(self.folder.join("uv.toml"));
        command.args(["--python-version", &selection.full_version.to_string()]);
        command.args(["--python-platform", &platform_name(&selection.tags)?]);
        command.arg(self.folder.join("requirements.in"));
        command
            .arg("--constraint")
            .arg(self.folder.join("constraints.txt"));
        command.arg("--output-file").arg(output_file).args(flags);
        if options.no_dependencies {
            command.arg("--no-deps");
        }

        child::output(&mut command).with_context(|| "cannot run uv")
    }

    /// Fills in the index of each package. Only uv's other format says which of several it took a package from.
    fn name_indexes(&self, lock: &mut Lock) -> Result<()> {
        let options = self.question.options;
        let further = options.urls().count() - usize::from(options.default_index.is_some());
        if further == 0 {
            let only = options
                .default_index
                .as_ref()
                .map_or(PUBLIC_INDEX.into(), |index| without_url_logins(&index.url));
            lock.packages
                .iter_mut()
                .for_each(|package| package.index = Some(only.clone()));
            return Ok(());
        }

        let file = self.folder.join("annotated.txt");
        let pin = |package: &LockedPackage| {
            Some(format!("{}=={}\n", package.name, package.version.as_ref()?))
        };
        fs::write(
            &file,
            lock.packages.iter().filter_map(pin).collect::<String>(),
        )?;
        self.run(
            &file,
            &["--no-header", "--no-annotate", "--emit-index-annotation"],
        )?;

        let text = read_text_file(&file)?;
        for (pinned, annotation) in text.lines().zip(text.lines().skip(1)) {
            if let Some(index) = annotation.trim().strip_prefix("# from ")
                && let Some((name, _)) = pinned.split_once("==")
                && let Some(package) = lock
                    .packages
                    .iter_mut()
                    .find(|package| package.name == name)
            {
                package.index = Some(without_url_logins(index));
            }
        }
        Ok(())
    }
}

/// Why there is no solution. Any other failure of uv is an error.
fn explanation(output: &Output, question: &Question) -> Result<String> {
    let message = one_line(&String::from_utf8_lossy(&output.stderr));
    if let Some((_, explanation)) =
        message.split_once("No solution found when resolving dependencies")
    {
        return Ok(explanation
            .trim_start_matches([' ', ':'])
            .trim_start_matches("cause: ")
            .to_owned());
    }
    if message.contains("'--format") {
        bail!("this uv is too old to write a pylock.toml; upgrade it");
    }
    let abi = question.selection.tags.abi;
    if message.contains("python-build-standalone") || message.contains("No interpreter found") {
        let kind = if abi.is_free_threaded {
            format!("free-threaded Python 3.{}", abi.minor)
        } else {
            "Python 3".into()
        };
        bail!(
            "uv needs a {kind} on this machine, and could neither find nor download one; put one on PATH"
        );
    }
    bail!(
        "uv failed ({}): {}",
        output.status,
        message.trim_start_matches("error: ")
    )
}

/// The words of an explanation, among which are the packages that it blames.
pub fn names_in(explanation: &str) -> BTreeSet<&str> {
    explanation
        .split(|next: char| !next.is_alphanumeric() && next != '-')
        .collect()
}

/// The newest platform that uv has a name for and the image can run.
fn platform_name(tags: &SupportedTags) -> Result<String> {
    let machine = tags.machine;
    let system = match &tags.libc {
        Some((Flavour::Glibc, version)) => {
            let known = KNOWN_GLIBCS
                .iter()
                .rfind(|&&known| (2, known) <= version.major_minor());
            known.map(|minor| format!("manylinux_2_{minor}"))
        }
        Some((Flavour::Musl, _)) => Some("unknown-linux-musl".into()),
        None => None,
    };
    match system {
        Some(system) if KNOWN_MACHINES.contains(&machine) => Ok(format!("{machine}-{system}")),
        _ => bail!(
            "uv cannot resolve for {tags}; download the wheels, and pass them to --add-wheels"
        ),
    }
}

/// uv wraps its messages, and some releases draw lines beside them.
fn one_line(message: &str) -> String {
    let words = message.split_whitespace();
    let words: Vec<&str> = words
        .filter(|word| !word.starts_with(['×', '╰', '├', '│']))
        .collect();
    words.join(" ")
}

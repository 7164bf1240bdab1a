//! Runs uv's resolver for the image's Python and platform, whatever this machine is.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use super::request::ResolveOptions;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text::read_text_file;
use crate::formats::pip::compatibility::{Interpreter, LibcVersion};
use crate::formats::pip::pylock::Lock;
use crate::input::registry::settings::Settings;

/// The minor versions of glibc 2 that uv's `--python-platform` has a name for.
const KNOWN_GLIBCS: [u32; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];
const KNOWN_MACHINES: [&str; 2] = ["x86_64", "aarch64"];
const HOW_TO_GET_UV: &str =
    "install it with `pip install uv` or `brew install uv`, or pass wheels to --add-wheels";

/// What uv is asked.
pub struct Question<'a> {
    pub requirements: Vec<String>,
    pub constraints: Vec<String>,
    /// The versions to take where they will do.
    pub preferences: Lock,
    pub options: &'a ResolveOptions,
    /// A further folder of wheels to choose from.
    pub find_links: &'a Path,
    pub interpreter: &'a Interpreter,
}

/// What uv answers where it could do its work.
pub enum Resolution {
    Solved(Lock),
    /// With uv's explanation.
    Unsolvable(String),
}

/// `folder` is for the files that uv reads and writes. It runs in the current folder, whose `uv.toml` counts.
pub fn resolve(question: &Question, folder: &Path, settings: &Settings) -> Result<Resolution> {
    let requirements = folder.join("requirements.in");
    let constraints = folder.join("constraints.txt");
    let lock = folder.join("pylock.toml");
    fs::write(&requirements, question.requirements.join("\n"))?;
    fs::write(&constraints, question.constraints.join("\n"))?;
    // uv prefers the versions that its output has already.
    fs::write(&lock, question.preferences.text()?)?;

    let mut command = Command::new("uv");
    command.env_clear().envs(&settings.environment);
    command.args([
        "pip",
        "compile",
        "--quiet",
        "--color",
        "never",
        "--format",
        "pylock.toml",
    ]);
    command.args(["--only-binary", ":all:", "--no-sources"]);
    command.args(["--python-version", &question.interpreter.version_text()]);
    command.args(["--python-platform", &platform_name(question.interpreter)?]);
    command.arg(&requirements).arg("--output-file").arg(&lock);
    command.arg("--constraint").arg(&constraints);
    command.arg("--find-links").arg(question.find_links);
    add_options(&mut command, question.options, settings);

    let output = match command.stdin(Stdio::null()).output() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            bail!("requirements are resolved by uv, which is not on PATH; {HOW_TO_GET_UV}")
        }
        other => other.with_context(|| "cannot run uv")?,
    };
    if output.status.success() {
        let lock = Lock::parse(&read_text_file(&lock)?).with_context(|| "uv's answer")?;
        return Ok(Resolution::Solved(lock));
    }
    let message = one_line(&String::from_utf8_lossy(&output.stderr));
    if let Some((_, explanation)) =
        message.split_once("No solution found when resolving dependencies")
    {
        let explanation = explanation
            .trim_start_matches([' ', ':'])
            .trim_start_matches("cause: ");
        return Ok(Resolution::Unsolvable(explanation.to_owned()));
    }
    if message.contains("'--format") {
        bail!("this uv is too old to write a pylock.toml; upgrade it");
    }
    bail!(
        "uv failed ({}): {}",
        output.status,
        message.trim_start_matches("error: ")
    )
}

/// URLs go into variables, since they may hold a login and other users can see a command line.
fn add_options(command: &mut Command, options: &ResolveOptions, settings: &Settings) {
    if let Some(url) = &options.index_url {
        command
            .env("UV_DEFAULT_INDEX", url)
            .env_remove("UV_INDEX_URL");
    }
    if !options.extra_index_urls.is_empty() {
        let mut urls = options.extra_index_urls.clone();
        urls.extend(
            settings
                .variable(&["UV_EXTRA_INDEX_URL"])
                .map(str::to_owned),
        );
        command.env("UV_EXTRA_INDEX_URL", urls.join(" "));
    }
    // A flag overrides its variable, so the user's own are repeated.
    let own_links = settings
        .variable(&["UV_FIND_LINKS"])
        .into_iter()
        .flat_map(|list| list.split(','));
    for location in options
        .find_links
        .iter()
        .map(String::as_str)
        .chain(own_links)
    {
        command.arg(format!("--find-links={location}"));
    }
    for file in settings
        .variable(&["UV_CONSTRAINT"])
        .unwrap_or_default()
        .split_whitespace()
    {
        command.arg(format!("--constraint={file}"));
    }
    for host in &options.trusted_hosts {
        command.arg(format!("--allow-insecure-host={host}"));
    }
    if options.no_index {
        command.arg("--no-index");
    }
    if options.pre_releases {
        command.arg("--prerelease=allow");
    }
    if options.no_dependencies {
        command.arg("--no-deps");
    }
}

/// The newest platform that uv has a name for and the image can run.
fn platform_name(interpreter: &Interpreter) -> Result<String> {
    let machine = interpreter.machine;
    let system = match interpreter.libc {
        LibcVersion::Glibc(major, minor) => {
            let known = KNOWN_GLIBCS
                .iter()
                .rfind(|&&known| (2, known) <= (major, minor));
            known.map(|minor| format!("manylinux_2_{minor}"))
        }
        LibcVersion::Musl(..) => Some("unknown-linux-musl".into()),
        LibcVersion::Unknown => None,
    };
    match system {
        Some(system) if KNOWN_MACHINES.contains(&machine) => Ok(format!("{machine}-{system}")),
        _ => bail!(
            "uv cannot resolve for {interpreter}; download the wheels, and pass them to --add-wheels"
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

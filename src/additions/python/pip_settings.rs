//! Finds pip's settings, on this machine or in the image, and turns them into arguments.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::place::ImageFiles;
use crate::common::error::{Result, ResultExt, bail};
use crate::common::text::read_text_file;
use crate::formats::pip::arguments;
use crate::formats::pip::arguments::Argument;
use crate::formats::pip::configuration::PipConfiguration;

/// They say what to install from, and so count on this machine too. The others are about its own Pythons.
const ABOUT_THE_SOURCE: [&str; 12] = [
    "index-url",
    "extra-index-url",
    "no-index",
    "find-links",
    "trusted-host",
    "cert",
    "proxy",
    "constraint",
    "pre",
    "no-deps",
    "require-hashes",
    "uploaded-prior-to",
];
/// They change which files are fetched, in a way that sifready cannot follow.
const UNSUPPORTED: [&str; 3] = ["no-binary", "client-cert", "override"];
/// In the image, they send the packages to another place.
const ABOUT_THE_DESTINATION: [&str; 7] = [
    "user",
    "target",
    "prefix",
    "root",
    "python",
    "dry-run",
    "require-virtualenv",
];

/// The arguments that this machine's `pip.conf` files and `PIP_` variables stand for.
pub fn of_this_machine(variables: &BTreeMap<String, String>) -> Result<Vec<Argument>> {
    let prefix = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .iter()
        .find_map(|name| variables.get(*name));
    let read = |path: &Path| path.is_file().then(|| read_text_file(path)).transpose();
    let mut settings = read_settings(variables, prefix.map(Path::new), &read)?;
    ensure_none_of(&UNSUPPORTED, &settings)?;
    settings.retain(|name, _| ABOUT_THE_SOURCE.contains(&name.as_str()));

    // pip's HTTP library reads these.
    let bundle = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
        .iter()
        .find_map(|name| variables.get(*name));
    if let Some(bundle) = bundle.filter(|path| Path::new(path).is_file()) {
        settings.entry("cert".into()).or_insert(bundle.clone());
    }
    Ok(as_arguments(&settings))
}

/// The same for a pip that `%post` starts with these variables, in the Python with this prefix.
pub fn of_the_image(
    files: &ImageFiles,
    variables: &BTreeMap<String, String>,
    prefix: &Path,
) -> Result<Vec<Argument>> {
    arguments_in_the_image(&read_settings(variables, Some(prefix), &|path| {
        files.text(path)
    })?)
}

/// The arguments that settings in the image stand for. Refuses one that cannot be honoured.
pub fn arguments_in_the_image(settings: &BTreeMap<String, String>) -> Result<Vec<Argument>> {
    ensure_none_of(&UNSUPPORTED, settings)?;
    ensure_none_of(&ABOUT_THE_DESTINATION, settings)?;
    Ok(as_arguments(settings))
}

fn as_arguments(settings: &BTreeMap<String, String>) -> Vec<Argument> {
    settings
        .iter()
        .flat_map(|(name, value)| arguments::of_setting(name, value))
        .collect()
}

fn ensure_none_of(names: &[&str], settings: &BTreeMap<String, String>) -> Result<()> {
    match names.iter().find(|name| {
        settings
            .get(**name)
            .is_some_and(|value| arguments::is_on(value))
    }) {
        Some(name) => {
            bail!("the installer's setting `{name}` cannot be honoured; unset it for this command")
        }
        None => Ok(()),
    }
}

/// `read` gives the text of a file, or `None` where there is no such file.
fn read_settings(
    variables: &BTreeMap<String, String>,
    prefix: Option<&Path>,
    read: &dyn Fn(&Path) -> Result<Option<String>>,
) -> Result<BTreeMap<String, String>> {
    let path_in = |name: &str| {
        variables
            .get(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let named_file = path_in("PIP_CONFIG_FILE");
    let mut configuration = PipConfiguration::default();
    if named_file.as_deref() == Some(Path::new("/dev/null")) {
        return Ok(configuration.settings(variables));
    }

    let shared_folders = variables
        .get("XDG_CONFIG_DIRS")
        .map_or("/etc/xdg", String::as_str);
    let mut files: Vec<PathBuf> = shared_folders
        .split(':')
        .map(|folder| Path::new(folder).join("pip/pip.conf"))
        .collect();
    files.extend([
        "/etc/pip.conf".into(),
        "/Library/Application Support/pip/pip.conf".into(),
    ]);

    // A file that the variable names takes the place of the user's own.
    let has_named_file = named_file
        .as_deref()
        .map(read)
        .transpose()?
        .flatten()
        .is_some();
    if let Some(home) = path_in("HOME")
        && !has_named_file
    {
        let own_folder = path_in("XDG_CONFIG_HOME").unwrap_or(home.join(".config"));
        files.push(home.join(".pip/pip.conf"));
        files.push(home.join("Library/Application Support/pip/pip.conf"));
        files.push(own_folder.join("pip/pip.conf"));
    }
    files.extend(prefix.map(|prefix| prefix.join("pip.conf")));
    files.extend(named_file);

    for file in files {
        if let Some(text) = read(&file)? {
            configuration
                .add_file(&text)
                .with_context(|| file.display())?;
        }
    }
    Ok(configuration.settings(variables))
}

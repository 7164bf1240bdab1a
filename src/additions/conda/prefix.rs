//! The folder that micromamba has made, on its way into the image.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::additions::copy::{CopyStyle, FileCopy};
use crate::additions::listing::{Links, Listing};
use crate::additions::transaction::Transaction;
use crate::analysis::secrets::without_url_logins;
use crate::common::error::{Error, Result, ResultExt};
use crate::common::text::list;
use crate::formats::bytecode::CACHE_FOLDER;
use crate::formats::oci::digest::Digest;
use crate::formats::oci::manifest::parse_json;
use crate::formats::shell::name::is_valid_name;
use crate::http::settings::files_with_extension;
use crate::image::launcher::paths::CONDA_PREFIX;
use crate::running::builder::run_showing_output;
use crate::running::runtime::{HOW_TO_GET_ONE, Network, ensure_same_processor};

/// The fields of a package's record that hold paths of this machine.
const LOCAL_FIELDS: [&str; 3] = ["extracted_package_dir", "package_tarball_full_path", "link"];

/// A conda environment on this machine.
pub struct Prefix(PathBuf);

/// One package in it.
#[derive(Deserialize)]
pub struct CondaPackage {
    name: String,
    version: String,
    #[serde(default)]
    build_number: u64,
    url: String,
    sha256: Option<String>,
    md5: Option<String>,
}

impl CondaPackage {
    /// Its line in an explicit lock.
    pub fn locked_url(&self) -> String {
        let hash = self
            .sha256
            .iter()
            .chain(&self.md5)
            .find(|hash| !hash.is_empty());
        hash.map_or(self.url.clone(), |hash| format!("{}#{hash}", self.url))
    }

    /// The variables that conda gives its post-link script. The runtime puts the last one in front of PATH.
    fn script_variables(&self) -> [(&'static str, String); 6] {
        [
            ("PREFIX", CONDA_PREFIX.into()),
            ("CONDA_PREFIX", CONDA_PREFIX.into()),
            ("PKG_NAME", self.name.clone()),
            ("PKG_VERSION", self.version.clone()),
            ("PKG_BUILDNUM", self.build_number.to_string()),
            ("PREPEND_PATH", format!("{CONDA_PREFIX}/bin")),
        ]
    }

    /// Where that script would be in the environment.
    fn post_link_script(&self) -> String {
        format!("bin/.{}-post-link.sh", self.name)
    }
}

impl Prefix {
    pub fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// Takes this machine's paths, times and logins out of conda's records.
    /// Returns the packages in the order in which they were linked.
    pub fn forget_this_machine(&self) -> Result<Vec<CondaPackage>> {
        let records = self.0.join("conda-meta");
        let history = fs::read_to_string(records.join("history"))
            .with_context(|| "micromamba has left no history")?;
        let mut linked: Vec<&str> = history
            .lines()
            .filter(|line| line.starts_with('+'))
            .collect();

        let paths = files_with_extension(&records, "json");
        let cleaned = paths
            .iter()
            .map(|path| clean_record(path).with_context(|| path.display()));
        let mut packages: Vec<CondaPackage> = cleaned.collect::<Result<_>>()?;
        packages.sort_by_cached_key(|package| {
            let label = format!("::{}-{}-", package.name, package.version);
            (
                linked.iter().position(|line| line.contains(&label)),
                package.name.clone(),
            )
        });

        linked.sort_unstable();
        let lines: String = linked
            .iter()
            .map(|line| format!("+{}\n", public_url(&line[1..])))
            .collect();
        fs::write(
            records.join("history"),
            format!("==> 1980-01-02 00:00:00 <==\n{lines}"),
        )?;
        Ok(packages)
    }

    /// The variables that its packages declare in `etc/conda/env_vars.d`.
    pub fn variables(&self) -> Result<BTreeMap<String, String>> {
        let mut variables = BTreeMap::new();
        let mut paths = files_with_extension(&self.0.join("etc/conda/env_vars.d"), "json");
        paths.sort();
        for path in paths {
            let own: BTreeMap<String, String> =
                parse_json(&fs::read(&path)?).with_context(|| path.display())?;
            variables.extend(own.into_iter().filter(|(name, _)| is_valid_name(name)));
        }
        Ok(variables)
    }

    /// Runs the scripts by which some packages complete themselves. They run in the image, with this folder in its place.
    pub fn run_post_link_scripts(
        &self,
        packages: &[CondaPackage],
        transaction: &mut Transaction,
    ) -> Result<()> {
        let has_script =
            |package: &&CondaPackage| self.0.join(package.post_link_script()).is_file();
        let with_scripts: Vec<&CondaPackage> = packages.iter().filter(has_script).collect();
        if with_scripts.is_empty() {
            return Ok(());
        }
        let names = list(with_scripts.iter().map(|package| &package.name), 4);
        let problem = format!("a post-link script must complete the installation of {names}");
        if !transaction.permission.may_run {
            return Err(Error::needs_running(format!(
                "{problem}, which needs --run"
            )));
        }
        ensure_same_processor(transaction.image).with_context(|| &problem)?;
        let runner = transaction.permission.runner();
        let runner = runner
            .map_err(|error| Error::new(format!("{problem}, but {error}; {HOW_TO_GET_ONE}")))?;
        runner.unpack(
            transaction.image,
            &[(format!("{CONDA_PREFIX}/mount-point"), String::new())],
        )?;

        let shell = if transaction.image.rootfs.is_file("/bin/bash") {
            "/bin/bash"
        } else {
            "/bin/sh"
        };
        let of_this_machine = transaction.network.environment.iter();
        let proxies = of_this_machine.filter(|(name, _)| name.to_lowercase().ends_with("_proxy"));
        for package in with_scripts {
            let own = package.script_variables();
            let mut variables =
                Vec::from_iter(own.iter().map(|(name, value)| (*name, value.as_str())));
            variables.extend(
                proxies
                    .clone()
                    .map(|(name, value)| (name.as_str(), value.as_str())),
            );

            let mut command = runner.command(Network::Host, &[(&self.0, CONDA_PREFIX)], &variables);
            command
                .arg(shell)
                .arg(format!("{CONDA_PREFIX}/{}", package.post_link_script()));
            run_showing_output(
                &mut command,
                &str::to_owned,
                &transaction.resources.progress,
            )
            .with_context(|| format!("the post-link script of {} failed", package.name))?;
        }
        Ok(())
    }

    /// Puts the environment in the place of any earlier one, and returns the digest of its files.
    pub fn add_to_image(&self, transaction: &mut Transaction) -> Result<Digest> {
        if let Some(earlier) = transaction
            .image
            .rootfs
            .resolve_link(CONDA_PREFIX)
            .filter(|resolved| resolved.opened().is_some())
        {
            transaction.add_layer("sifready: remove the earlier conda environment", |layer| {
                layer.remove(&earlier.path)
            })?;
        }
        let mut listing = Listing::read(&self.0, Links::Keep, None)?;
        // Its bytecode goes by the times of the files, which an added layer does not keep.
        listing
            .items
            .retain(|item| !item.relative.iter().any(|name| name == CACHE_FOLDER));
        FileCopy {
            listing,
            destination: CONDA_PREFIX.into(),
            style: CopyStyle::Docker,
        }
        .write_layer(transaction)
    }
}

/// Rewrites one package's record without this machine's paths and logins, and returns the package.
fn clean_record(path: &Path) -> Result<CondaPackage> {
    let bytes = fs::read(path)?;
    let mut record: serde_json::Map<String, Value> = parse_json(&bytes)?;
    record.retain(|key, _| !LOCAL_FIELDS.contains(&key.as_str()));
    for key in ["url", "channel", "base_url"] {
        if let Some(Value::String(url)) = record.get_mut(key) {
            *url = public_url(url);
        }
    }
    fs::write(path, format!("{:#}\n", Value::Object(record)))?;

    let package: CondaPackage = parse_json(&bytes)?;
    Ok(CondaPackage {
        url: without_logins(&package.url),
        ..package
    })
}

/// A URL as the image may have it. A channel in a folder of this machine is called `local`.
fn public_url(url: &str) -> String {
    static LOCAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:file:|/).*?(/(?:noarch|linux-\w+)(?:$|/[^/]*$|::.*))?$").expect("valid")
    });
    LOCAL.replace(&without_logins(url), "local$1").into_owned()
}

/// A URL without its password, and without the token that a private channel has in its path.
fn without_logins(url: &str) -> String {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^(https?://.*?)/t/[^/]+").expect("valid"));
    TOKEN.replace(&without_url_logins(url), "$1").into_owned()
}

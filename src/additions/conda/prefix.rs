//! The folder that micromamba has made, on its way into the image.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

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
use crate::http::settings::files_with_extension;
use crate::image::launcher::paths::CONDA_PREFIX;
use crate::running::builder::run_showing_output;
use crate::running::runtime::{HOW_TO_GET_ONE, Network};

/// The fields of a package's record that hold paths of this machine.
const LOCAL_FIELDS: [&str; 3] = ["extracted_package_dir", "package_tarball_full_path", "link"];
/// A private channel has its token in its URLs.
static TOKEN: LazyLock<regex::Regex> =
    LazyLock::new(|| regex::Regex::new("/t/[^/]+").expect("valid"));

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

    fn post_link_script(&self) -> String {
        format!("bin/.{}-post-link.sh", self.name)
    }
}

impl Prefix {
    pub fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// Takes this machine's paths, times and logins out of conda's records. Returns the packages in the order of their linking.
    pub fn forget_this_machine(&self) -> Result<Vec<CondaPackage>> {
        let records = self.0.join("conda-meta");
        let history = fs::read_to_string(records.join("history"))?;
        let kept = history
            .lines()
            .filter(|line| line.starts_with('+') || line.starts_with("# update specs"));
        let kept: String = kept.map(|line| without_logins(line) + "\n").collect();
        fs::write(
            records.join("history"),
            format!("==> 1980-01-02 00:00:00 <==\n{kept}"),
        )?;

        let mut packages = Vec::new();
        for path in files_with_extension(&records, "json") {
            let mut record: serde_json::Map<String, Value> =
                parse_json(&fs::read(&path)?).with_context(|| path.display())?;
            record.retain(|key, _| !LOCAL_FIELDS.contains(&key.as_str()));
            for key in ["url", "channel", "base_url"] {
                if let Some(Value::String(url)) = record.get_mut(key) {
                    *url = without_logins(url);
                }
            }
            let record = Value::Object(record);
            fs::write(&path, format!("{record:#}\n"))?;
            packages.push(CondaPackage::deserialize(record).with_context(|| path.display())?);
        }
        packages.sort_by_cached_key(|package| {
            (
                history.find(&format!("::{}-{}-", package.name, package.version)),
                package.name.clone(),
            )
        });
        Ok(packages)
    }

    /// Runs the scripts by which some packages complete themselves. They run in the image, with this folder in its place.
    pub fn run_post_link_scripts(
        &self,
        packages: &[CondaPackage],
        transaction: &mut Transaction,
    ) -> Result<()> {
        let with_scripts: Vec<&CondaPackage> = packages
            .iter()
            .filter(|package| self.0.join(package.post_link_script()).is_file())
            .collect();
        if with_scripts.is_empty() {
            return Ok(());
        }
        let problem = format!(
            "a script must complete the installation of {}",
            list(with_scripts.iter().map(|package| &package.name), 4)
        );
        if !transaction.permission.may_run {
            return Err(Error::needs_running(format!(
                "{problem}, which needs --run"
            )));
        }
        let runner = transaction
            .permission
            .runner()
            .map_err(|error| Error::new(format!("{problem}, and {error}; {HOW_TO_GET_ONE}")))?;
        runner.unpack(
            transaction.image,
            &[(format!("{CONDA_PREFIX}/mount-point"), String::new())],
        )?;

        let shell = if transaction.image.rootfs.is_file("/bin/bash") {
            "/bin/bash"
        } else {
            "/bin/sh"
        };
        let proxies = transaction
            .network
            .environment
            .iter()
            .filter(|(name, _)| name.to_lowercase().ends_with("_proxy"));
        for package in with_scripts {
            let (build_number, bin) = (
                package.build_number.to_string(),
                format!("{CONDA_PREFIX}/bin"),
            );
            let mut variables = vec![
                ("PREFIX", CONDA_PREFIX),
                ("CONDA_PREFIX", CONDA_PREFIX),
                ("PREPEND_PATH", &bin),
            ];
            variables.extend([
                ("PKG_NAME", &*package.name),
                ("PKG_VERSION", &package.version),
                ("PKG_BUILDNUM", &build_number),
            ]);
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
            .with_context(|| format!("the script of {} failed", package.name))?;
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

fn without_logins(text: &str) -> String {
    TOKEN
        .replace_all(&without_url_logins(text), "")
        .into_owned()
}

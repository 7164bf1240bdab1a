//! The variables that an image's MPI needs for ranks in separate containers to reach each other.

use std::sync::LazyLock;

use serde::Deserialize;

use super::installed::Mpi;
use super::launch::MpiLaunch;
use super::usage::MpiUse;
use crate::analysis::context::Context;
use crate::analysis::startup::environment::Environment;
use crate::common::table::table;
use crate::common::version::Version;

#[derive(Deserialize)]
struct Table {
    setting: Vec<MpiSetting>,
}

/// A row of `src/data/mpi_settings.toml`.
#[derive(Deserialize)]
struct MpiSetting {
    /// `NAME=value`.
    variable: String,
    fabric: Option<String>,
    family: Option<String>,
    since: Option<String>,
    before: Option<String>,
}

static TABLE: LazyLock<Table> = table!("mpi_settings.toml");

impl MpiSetting {
    /// Whether the setting applies to this MPI's network, family and release.
    /// An unknown release matches, since an MPI ignores a variable that it does not know.
    fn holds_for(&self, mpi: &Mpi) -> bool {
        let version = mpi.version.as_deref().and_then(Version::leading);
        let is_since = |bound: &String| {
            version
                .as_ref()
                .map(|own| Some(own) >= Version::parse(bound).as_ref())
        };
        self.fabric
            .as_ref()
            .is_none_or(|fabric| mpi.fabrics.contains(fabric.as_str()))
            && self
                .family
                .as_ref()
                .is_none_or(|family| *family == mpi.family.to_string())
            && self.since.as_ref().and_then(is_since) != Some(false)
            && self.before.as_ref().and_then(is_since) != Some(true)
    }
}

/// Returns the variables that the ranks need, each as `NAME=value`, without those that the image sets itself.
/// The list is empty unless the job uses the image's own MPI.
pub fn settings_for_ranks(context: &Context) -> Vec<&'static str> {
    let Some(MpiLaunch::OwnMpi(_)) = MpiLaunch::of(context) else {
        return Vec::new();
    };
    let Some(mpi) = MpiUse::of(context).and_then(|used| used.installed(context)) else {
        return Vec::new();
    };
    let mut settings = Vec::new();
    for setting in &TABLE.setting {
        let name = setting.variable.split('=').next().unwrap_or_default();
        if setting.holds_for(mpi) && Environment::of(context).get(name).is_none() {
            settings.push(setting.variable.as_str());
        }
    }
    settings
}

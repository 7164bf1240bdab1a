//! The command as an ordinary user runs it, with the real uv, git and micromamba at hand.

use std::process::Command;

use serde_json::Value;

use crate::support::peers::{NEW, USER, cached, peer};
use crate::support::workspace::{Finished, Workspace, binary, finish};

/// The variables by which this machine's programs trust its package cache.
const TRUST: [&str; 3] = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"];

/// A workspace that belongs to that user, in whose shell `sifready` is the command under test.
pub struct Researcher {
    pub work: Workspace,
    path: String,
}

impl Researcher {
    /// A user whose machine has no container runtime, as a laptop has none.
    pub fn on_a_laptop() -> Self {
        let work = Workspace::new();
        let own = binary().display();
        work.shell(&format!("mkdir bin home; ln {own} bin/sifready || cp {own} bin/sifready; cp $(command -v micromamba) bin")).exits(0);
        let path = format!(
            "{}:{}:/usr/bin:/bin:/usr/sbin",
            work.path("bin").display(),
            peer("tools/bin").display()
        );
        Self { work, path }
    }

    pub fn with_apptainer() -> Self {
        let user = Self::on_a_laptop();
        Self {
            path: format!("{}:{}", peer(NEW).join("bin").display(), user.path),
            ..user
        }
    }

    /// Runs shell code as the user, who first gets all that the test has written.
    pub fn shell(&self, script: &str) -> Finished {
        let work = &self.work;
        work.shell(&format!("find . -path ./bin -prune -o -path ./root -prune -o -user root -exec chown -h {USER} {{}} +")).exits(0);
        // Solving starts with a download of the channel's whole list, so that is kept between runs.
        let conda_cache = cached("user-conda-cache", |path| {
            work.shell(&format!("install -d -o {USER} {}", path.display()))
                .exits(0);
        });
        let mut command = Command::new("runuser");
        command.args(["-u", USER, "--", "env", "-i", "UV_PYTHON_DOWNLOADS=never"]);
        command.args(
            TRUST
                .iter()
                .filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?))),
        );
        command.arg(format!("PATH={}", self.path));
        command.arg(format!("HOME={}", work.path("home").display()));
        command.arg(format!("MAMBA_ROOT_PREFIX={}", conda_cache.display()));
        finish(
            command
                .args(["sh", "-ec", script])
                .current_dir(work.path("")),
            &[],
        )
    }

    /// The packages that `fix` adds with these arguments, as `a==1 b==2`. It writes `out.sif`.
    #[track_caller]
    pub fn added_by(&self, arguments: &str) -> String {
        let fixed = self.shell(&format!(
            "sifready fix {arguments} -o out.sif --force --fail-on never --format json"
        ));
        let report = fixed.exits(0).json();
        let added = report["reports"][0]["added"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|added| added["name"].is_string());
        let title =
            |added: &Value| format!("{}=={}", added["name"], added["version"]).replace('"', "");
        let mut titles: Vec<String> = added.map(title).collect();
        titles.sort();
        titles.join(" ")
    }

    /// Unpacks `out.sif` to the folder `root`, which a runtime starts faster.
    pub fn unpack(&self) {
        let offset = "$(grep -m1 -abo hsqs out.sif | head -1 | cut -d: -f1)";
        self.work
            .shell(&format!(
                "rm -rf root; unsquashfs -q -n -o {offset} -d root out.sif"
            ))
            .exits(0);
    }
}

//! Whether a broken environment really imports after `sifready fix --mend`.

use std::path::Path;
use std::time::Instant;

use serde_json::Value;

use crate::support::environments::{private_copy, run_in};
use crate::support::workspace::Workspace;
use crate::verdict::report;

pub const HEADER: &str = "\
| Set | Broken | Import after `--mend` | Median seconds | Import after `--mend --run` | Median seconds | Own package changed |
|---|---|---|---|---|---|---|";

/// The least shares that must import, in percent: without `--run`, and with it.
const TARGETS: [usize; 2] = [50, 70];

/// What came of one `fix --mend`.
pub struct Cure {
    imports: bool,
    changed_own_package: bool,
    seconds: u64,
    /// The changes and the trials that failed, a line each.
    pub evidence: Vec<String>,
}

impl Cure {
    /// Mends a sandbox without `--run` and with it, and imports the user's own package in each SIF.
    pub fn both(sandbox: &Path, package: &str, module: &str) -> [Self; 2] {
        let work = Workspace::new();
        let sandbox = private_copy(sandbox, &work);
        [&["--mend"][..], &["--mend", "--run"]]
            .map(|flags| Self::make(&sandbox, package, module, flags))
    }

    fn make(sandbox: &Path, package: &str, module: &str, flags: &[&str]) -> Self {
        let work = Workspace::new();
        let sif = work.path("mended.sif");
        let output = [
            "-o",
            sif.to_str().unwrap(),
            "--compression",
            "zstd",
            "--no-bytecode",
        ];
        let start = Instant::now();
        let report = report("fix", sandbox, &[flags, &output].concat());
        let seconds = start.elapsed().as_secs();

        let items = |field: &str| report[field].as_array().unwrap().iter();
        let changes_version =
            |added: &Value| added["name"] == package && added["replaces"] != added["version"];
        let imports = run_in(&sif, &format!("python3 -c 'import {module}'")).status == Some(0);
        let mut evidence = vec![format!(
            "{}: imports: {imports}, after {seconds} s",
            flags.join(" ")
        )];
        let details = items("findings").flat_map(|finding| finding["details"].as_array().unwrap());
        let texts = items("changes")
            .map(|change| &change["description"])
            .chain(details);
        let is_of_a_cure = |text: &&str| text.starts_with("tried ") || text.contains(", since ");
        evidence.extend(
            texts
                .filter_map(Value::as_str)
                .filter(is_of_a_cure)
                .map(|text| format!("  {text:.300}")),
        );
        Self {
            imports,
            changed_own_package: items("added").any(changes_version),
            seconds,
            evidence,
        }
    }

    fn is_good(&self) -> bool {
        self.imports && !self.changed_own_package
    }
}

/// The cures of one set, each without `--run` and with it.
pub struct CureRow<'a>(pub &'a [[Cure; 2]]);

impl CureRow<'_> {
    fn good(&self, column: usize) -> usize {
        self.0.iter().filter(|pair| pair[column].is_good()).count()
    }

    fn own_packages_changed(&self) -> usize {
        self.0
            .iter()
            .flatten()
            .filter(|cure| cure.changed_own_package)
            .count()
    }

    /// Returns its line of the table. The times are those of the cures that worked, with the writing of the SIF.
    pub fn line(&self, title: &str) -> String {
        let cells = |column: usize| {
            let cures = self.0.iter().map(|pair| &pair[column]);
            let mut seconds: Vec<u64> = cures
                .filter(|cure| cure.is_good())
                .map(|cure| cure.seconds)
                .collect();
            seconds.sort();
            let median = seconds
                .get(seconds.len() / 2)
                .map(u64::to_string)
                .unwrap_or_default();
            let share = 100.0 * seconds.len() as f64 / self.0.len() as f64;
            format!("{} ({share:.0}%) | {median}", seconds.len())
        };
        format!(
            "| {title} | {} | {} | {} | {} |",
            self.0.len(),
            cells(0),
            cells(1),
            self.own_packages_changed()
        )
    }

    pub fn reaches_targets(&self) -> bool {
        let reaches =
            |(column, target): (usize, &usize)| 100 * self.good(column) >= target * self.0.len();
        self.own_packages_changed() == 0 && TARGETS.iter().enumerate().all(reaches)
    }
}

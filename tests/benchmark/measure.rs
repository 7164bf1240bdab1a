//! Spells the commands, and times them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::peers::{NEW, Runtime};
use crate::support::workspace::Workspace;

/// The argument that makes every figure come from a single run.
pub const ONCE: &str = "--once";
const SAMPLING_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub wall: f64,
    /// That of the largest process.
    pub peak_mib: Option<f64>,
    /// The size of `out.sif`, or 0 if the command writes none.
    pub output_bytes: f64,
}

/// The release build, unless `SIFREADY` names another.
fn binary() -> PathBuf {
    let release = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/release/sifready");
    std::env::var_os("SIFREADY").map_or(release, PathBuf::from)
}

pub fn sifready(arguments: &str, image: &Path) -> String {
    format!("{} {arguments} {}", binary().display(), image.display())
}

pub fn apptainer(work: &Workspace, arguments: &str) -> String {
    let runtime = Runtime { name: NEW, work };
    format!("{} {arguments}", runtime.words(&[]).join(" "))
}

/// sifready as the user who runs Apptainer, and with that on PATH.
pub fn sifready_beside_apptainer(work: &Workspace, arguments: &str) -> String {
    // The checkout may be closed to that user.
    fs::copy(binary(), work.path("sifready")).unwrap();
    let mut words = Runtime { name: NEW, work }.words(&[]);
    words.pop();
    format!("{} ./sifready {arguments}", words.join(" "))
}

/// How many runs to make of those that are wanted.
pub fn runs(wanted: usize) -> usize {
    if std::env::args().any(|word| word == ONCE) {
        1
    } else {
        wanted
    }
}

/// Each run starts with no output, and with an empty `blobs` for a command that has its cache there.
fn reset(work: &Workspace) {
    work.shell("rm -rf out.sif blobs; sync").exits(0);
}

/// The run with the median wall time. The output of the last run stays in `out.sif`.
pub fn measure(work: &Workspace, command: &str, wanted_runs: usize) -> Figures {
    let [figures] = measure_in_turns(work, [command], wanted_runs);
    figures
}

/// The median run of each command. They take turns, so that a change in the host's speed slows all alike.
pub fn measure_in_turns<const N: usize>(
    work: &Workspace,
    commands: [&str; N],
    wanted_runs: usize,
) -> [Figures; N] {
    let mut runs_of_each = commands.map(|_| Vec::new());
    for _ in 0..runs(wanted_runs) {
        for (command, all) in commands.iter().zip(&mut runs_of_each) {
            all.push(run_once(work, command));
        }
    }
    runs_of_each.map(|mut all| {
        all.sort_by(|a, b| a.wall.total_cmp(&b.wall));
        all[all.len() / 2]
    })
}

fn run_once(work: &Workspace, command: &str) -> Figures {
    reset(work);
    let finished = work.shell(&format!("/usr/bin/time -q -o figures -f '%e %M' {command}"));
    // sifready exits 1 for findings, which a benchmark image may have.
    let has_findings = finished.status == Some(1) && command.contains("sifready ");
    assert!(
        finished.status == Some(0) || has_findings,
        "{command}: {finished:#?}"
    );
    let text = work.text("figures");
    let (seconds, kib) = text.trim().split_once(' ').unwrap();
    Figures {
        wall: seconds.parse().unwrap(),
        peak_mib: Some(kib.parse::<f64>().unwrap() / 1024.0),
        output_bytes: work
            .path("out.sif")
            .metadata()
            .map_or(0.0, |file| file.len() as f64),
    }
}

/// The percentages of the CPU time that more cores cannot divide, in a run of their own. The main thread inspects
/// files, runs the rules and writes the tables. The other inflates one tar layer after the other.
pub fn shares_of_single_threads(work: &Workspace, command: &str) -> (f64, f64) {
    reset(work);
    let mut child = Command::new("sh")
        .args(["-c", &format!("exec {command}")])
        .current_dir(work.path(""))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    // The name and the nanoseconds on a CPU of each thread that has been seen.
    let mut threads: HashMap<String, (String, f64)> = HashMap::new();
    while child.try_wait().unwrap().is_none() {
        for task in fs::read_dir(format!("/proc/{}/task", child.id()))
            .into_iter()
            .flatten()
            .flatten()
        {
            if let Ok(name) = fs::read_to_string(task.path().join("comm"))
                && let Ok(statistics) = fs::read_to_string(task.path().join("schedstat"))
                && let Some(time) = statistics.split(' ').next()
            {
                let id = task.file_name().into_string().unwrap();
                threads.insert(id, (name.trim().into(), time.parse().unwrap()));
            }
        }
        std::thread::sleep(SAMPLING_INTERVAL);
    }
    let total: f64 = threads.values().map(|(_, time)| time).sum();
    let (_, main) = threads[&child.id().to_string()];
    let inflaters = threads.values().filter(|(name, _)| name == "read-ahead");
    let inflating = inflaters.fold(0.0, |sum, (_, time)| sum + time);
    (100.0 * main / total, 100.0 * inflating / total)
}

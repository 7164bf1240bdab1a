//! Times one command, and prints it as a row of a table.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::peers::{NEW, Runtime};
use crate::support::workspace::Workspace;

const SAMPLING_INTERVAL: Duration = Duration::from_millis(5);

pub struct Figures {
    pub wall: f64,
    pub cpu: f64,
    pub peak_mib: f64,
}

pub fn sifready(arguments: &str, image: &Path) -> String {
    format!(
        "{}/target/release/sifready {arguments} {}",
        env!("CARGO_MANIFEST_DIR"),
        image.display()
    )
}

pub fn apptainer(work: &Workspace, arguments: &str) -> String {
    let runtime = Runtime { name: NEW, work };
    format!("{} {arguments}", runtime.words(&[]).join(" "))
}

/// Each run starts with no output, and with an empty `blobs` for a command that has its cache there.
fn reset(work: &Workspace) {
    work.shell("rm -rf out.sif blobs; sync").exits(0);
}

/// The run with the median wall time.
pub fn measure(work: &Workspace, command: &str, runs: usize) -> Figures {
    let mut all = Vec::new();
    for _ in 0..runs {
        reset(work);
        let finished = work.shell(&format!(
            "/usr/bin/time -q -o figures -f '%e %U %S %M' {command} >/dev/null"
        ));
        // sifready exits 1 for findings, which a benchmark image may have.
        assert!(matches!(finished.status, Some(0 | 1)), "{finished:?}");
        let text = work.text("figures");
        let numbers: Vec<f64> = text
            .split_whitespace()
            .map(|number| number.parse().unwrap())
            .collect();
        all.push(Figures {
            wall: numbers[0],
            cpu: numbers[1] + numbers[2],
            peak_mib: numbers[3] / 1024.0,
        });
    }
    all.sort_by(|a, b| a.wall.total_cmp(&b.wall));
    all.swap_remove(runs / 2)
}

pub fn heading(first_column: &str) {
    println!(
        "\n| {first_column} | Wall s | CPU s | Peak MiB | Output MB | Main thread | Inflating thread |"
    );
    println!("|---|---|---|---|---|---|---|");
}

/// Returns the wall time. The output of the last run stays in `out.sif`.
pub fn row(work: &Workspace, title: &str, command: &str, runs: usize) -> f64 {
    let Figures {
        wall,
        cpu,
        peak_mib,
    } = measure(work, command, runs);
    let mut shares = " | ".to_owned();
    if command.contains("release/sifready") {
        let (main, inflating) = shares_of_single_threads(work, command);
        shares = format!("{main:.0}% | {inflating:.0}%");
    }
    let size = match work.path("out.sif").metadata() {
        Ok(file) => format!("{:.1}", file.len() as f64 / 1e6),
        Err(_) => String::new(),
    };
    println!("| {title} | {wall:.2} | {cpu:.1} | {peak_mib:.0} | {size} | {shares} |");
    wall
}

/// The percentages of the CPU time that more cores cannot divide, in a run of their own. The main thread inspects
/// files, runs the rules and writes the tables. The other inflates one tar layer after the other.
fn shares_of_single_threads(work: &Workspace, command: &str) -> (f64, f64) {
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

//! Solves a conda environment as of a date, for which micromamba has no flag.

use std::path::Path;

use serde_json::Value;

use super::peers::cached;
use super::workspace::Workspace;

/// Returns the exact specs of a solution among conda-forge's builds from before `date`, or the solver's refusal.
pub fn solve(date: &str, specs: &str) -> Result<Vec<String>, String> {
    let work = Workspace::new();
    let midnight: jiff::Timestamp = format!("{date}T00:00:00Z").parse().unwrap();
    for mut index in indexes() {
        for format in ["packages", "packages.conda"] {
            // The oldest builds have no time.
            let is_older =
                |build: &Value| build["timestamp"].as_i64() < Some(midnight.as_millisecond());
            let builds = index[format].as_object_mut().unwrap();
            builds.retain(|_, build| is_older(build));
        }
        let platform = index["info"]["subdir"].as_str().unwrap();
        work.write(&format!("then/{platform}/repodata.json"), index.to_string());
    }
    let solved = work.shell(&format!(
        "micromamba create --dry-run --json -r $PWD/root -n solved --override-channels -c file://$PWD/then {specs}"
    ));
    if solved.status != Some(0) {
        return Err(format!(
            "no solution as of {date}: {specs}\n{}{}",
            solved.stdout, solved.stderr
        ));
    }
    let solution = solved.json();
    let builds = solution["actions"]["LINK"].as_array().unwrap().iter();
    Ok(builds.map(exact_spec).collect())
}

fn exact_spec(build: &Value) -> String {
    let [name, version, string] =
        ["name", "version", "build"].map(|key| build[key].as_str().unwrap());
    format!("{name}=={version}={string}")
}

/// Returns conda-forge's index for each platform, as micromamba has cached it.
fn indexes() -> Vec<Value> {
    let root = cached("conda-index", |root| {
        let fetch = format!(
            "CONDA_PKGS_DIRS={0}/pkgs MAMBA_USE_SHARDED_REPODATA=false \
             micromamba create -q --dry-run -r {0} -n any -c conda-forge python",
            root.display()
        );
        Workspace::new().shell(&fetch).exits(0);
    });
    let files = root.join("pkgs/cache").read_dir().unwrap();
    files
        .map(|file| file.unwrap().path())
        .filter(|file| is_index(file))
        .map(|file| serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap())
        .collect()
}

fn is_index(file: &Path) -> bool {
    let name = file.to_string_lossy();
    name.ends_with(".json") && !name.ends_with(".state.json")
}

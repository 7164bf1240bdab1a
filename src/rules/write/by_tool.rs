use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::analysis::writes::tool_write::ToolWrite;
use crate::analysis::writes::tools::tool_writes;
use crate::cluster::runtime::Affects;
use crate::image::rootfs::tree::Rootfs;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "write-by-tool",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "A tool writes into the image in order to run something",
    docs: "\
Under Docker these writes go unnoticed. Where a variable turns one off, `fix` sets it. For the others the printed command
has `--writable-tmpfs`, and `fix` lets every user write to that place.

| Tool | What it writes | `fix` |
|---|---|---|
| `uv run` | The project, again, since conversion changes its files' times; its cache | `UV_NO_SYNC=1`, `UV_NO_CACHE=1` |
| `pixi run` | The environment and the lock | `PIXI_NO_INSTALL=true`, `PIXI_FROZEN=true` |
| `conda run` before 4.13 | A script in the environment | Opens it |
| A compiled MATLAB program with a `.ctf` file | Its unpacked code, and a lock | Opens it; `MCR_INHIBIT_CTF_LOCK=1` |
| R's basilisk and Bioconductor's hubs | A lock in a filled store | Opens it |
| RStudio Server | Its database | Opens it |
| Julia and others whose cache a start-up script sets | That cache | Opens it |

It is a note where only another command leads to the tool, or where the tool may find nothing to do.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    tool_writes(context)
        .iter()
        .map(|write| fault(context, write))
        .collect()
}

fn fault(context: &Context, write: &ToolWrite) -> Fault {
    let target = write.target.display();
    let fault = Fault::new(
        &target,
        format!("{} {target}, in the read-only image", write.action),
    )
    .severity(write.demand.severity())
    .affects(Affects::ALL)
    .effect(format!("\"{}\"", write.error));
    if !write.settings.is_empty() {
        let settings: Vec<String> = write
            .settings
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let edits = write
            .settings
            .iter()
            .map(|(name, value)| Edit::Override((*name).into(), (*value).into()));
        return fault
            .fix(format!("set {}", settings.join(" and ")), edits)
            .advice(format!("run with --env {}", settings.join(",")));
    }
    let advice = match write.avoidance {
        Some(avoidance) => format!("run with --writable-tmpfs, or {avoidance}"),
        None => "run with --writable-tmpfs, or bind a folder there".into(),
    };
    let is_writable = context
        .site
        .advice
        .flags
        .iter()
        .any(|flag| flag == "--writable-tmpfs");
    let fault = fault
        .advice(advice)
        .severity_if(Severity::Note, is_writable);
    let places = if write.needs_an_overlay() {
        places_to_open(context.rootfs, &write.target)
    } else {
        Vec::new()
    };
    let openings: Vec<Edit> = places
        .iter()
        .filter_map(|place| Edit::opening_for_writes(context.rootfs, place))
        .collect();
    if openings.is_empty() {
        return fault;
    }
    let message = format!("{}, where only root may write", fault.message);
    Fault { message, ..fault }.fix(
        "let every user write there, under --writable-tmpfs",
        openings,
    )
}

/// The folder in which the write happens, and the locks, logs and compiled files that a tool keeps just below it.
fn places_to_open(rootfs: &Rootfs, target: &Path) -> Vec<PathBuf> {
    const DEEPEST: usize = 3;
    let Some(id) = rootfs.find(target) else {
        return Vec::from_iter(
            target
                .ancestors()
                .find(|folder| rootfs.is_directory(folder))
                .map(Path::to_owned),
        );
    };
    let mut places = vec![target.to_owned()];
    if rootfs.exists(target.join("conda-meta")) {
        return places;
    }
    rootfs.walk(target, id, &mut |path, id| {
        let inside = path.strip_prefix(target).unwrap_or(path);
        let name = inside.to_string_lossy().to_lowercase();
        let is_state =
            name.ends_with("lock") || name.ends_with(".sqlite") || name.starts_with("logs");
        let is_compiled = name.starts_with("compiled") && rootfs[id].is_directory();
        if is_state || is_compiled {
            places.push(path.to_owned());
        }
        inside.iter().count() < DEEPEST
    });
    places
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn tool(path: &str) -> Tar {
        Tar::new().program(path, ElfFile::program().bytes())
    }

    fn has_overlay(case: &Case) -> bool {
        case.printed()[0].contains("--writable-tmpfs")
    }

    #[test]
    fn uv_installs_a_project_again() {
        let project = || {
            tool("usr/bin/uv")
                .file("app/pyproject.toml", "")
                .file("app/uv.lock", "")
        };
        let synced = || project().file("app/.venv/pyvenv.cfg", "");
        let built = || {
            synced().file(
                "app/.venv/lib/python3.11/site-packages/a-1.dist-info/direct_url.json",
                r#"{"dir_info":{}}"#,
            )
        };
        let case = |files, line| {
            Case::new()
                .files(files)
                .config("WorkingDir", json!("/app"))
                .command(line)
        };
        case(built(), "uv run a").hits(&RULE, Warning, "set UV_NO_SYNC=1");
        case(synced(), "uv run a").hits(&RULE, Note, "set UV_NO_SYNC=1");
        case(project(), "uv run a").hits(&RULE, Warning, "`uv sync` as the image is built");
        case(built(), "uv run --no-sync a")
            .env(&["UV_CACHE_DIR=/opt/cache"])
            .hits(&RULE, Warning, "set UV_NO_CACHE=1");
        case(built(), "uv run --no-sync a").spares(&RULE);
        case(built(), "UV_NO_SYNC=1 uv run a")
            .env(&["UV_CACHE_DIR=/tmp/uv"])
            .spares(&RULE);
        case(built(), "cd /tmp && uv run a").spares(&RULE);
        assert!(case(built(), "uv run a").printed()[0].contains("--pwd /app"));
        assert!(!has_overlay(&case(built(), "uv run a")));
        assert_snapshot(&RULE);
    }

    #[test]
    fn pixi_and_an_old_conda() {
        let pixi = || {
            tool("usr/bin/pixi")
                .file("app/pixi.toml", "")
                .file("app/pixi.lock", "")
                .file("app/.pixi/envs/default/bin/a", "")
        };
        let case = |files, line| Case::new().files(files).command(line);
        case(pixi(), "cd /app; pixi run a").hits(
            &RULE,
            Warning,
            "PIXI_NO_INSTALL=true and PIXI_FROZEN=true",
        );
        case(
            pixi().file("app/.pixi/envs/default/conda-meta/pixi", ""),
            "cd /app; pixi run a",
        )
        .hits(&RULE, Note, "pixi run");
        case(pixi(), "cd /app; pixi run --as-is a").spares(&RULE);
        let conda = |version| {
            let files = tool("opt/conda/bin/conda")
                .file("opt/conda/conda-meta/conda-build-3.0-0.json", "")
                .file("opt/conda/envs/e/conda-meta/history", "");
            case(
                files.file(&format!("opt/conda/conda-meta/conda-{version}-0.json"), ""),
                "/opt/conda/bin/conda run -n e true",
            )
        };
        conda("4.10.3").hits(&RULE, Warning, "/opt/conda/envs/e");
        conda("23.1.0").spares(&RULE);
        assert!(has_overlay(&conda("4.10.3")) && !has_overlay(&conda("23.1.0")));
        assert_snapshot(&RULE);
    }

    #[test]
    fn matlab_unpacks_beside_the_program() {
        let packed = || tool("opt/spm/spm12").file("opt/spm/spm12.ctf", "x");
        let unpacked = || Case::new().files(packed().file("opt/spm/spm12_mcr/a.m", "x"));
        Case::new()
            .files(packed())
            .hits(&RULE, Warning, "spm12_mcr");
        unpacked().hits(&RULE, Note, "set MCR_INHIBIT_CTF_LOCK=1");
        unpacked().env(&["MCR_INHIBIT_CTF_LOCK=1"]).spares(&RULE);
        Case::new()
            .files(Tar::new().file("opt/data/scan.ctf", "x"))
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn stores_that_no_variable_can_move() {
        let store = || {
            Case::new().files(
                Tar::new()
                    .file("opt/store/1.18.0/00LOCK", "")
                    .file("opt/store/1.18.0/env/python", "x"),
            )
        };
        store().env(&["BASILISK_EXTERNAL_DIR=/opt/store"]).hits(
            &RULE,
            Warning,
            "locked even for reading",
        );
        store().env(&["HF_HOME=/opt/store"]).spares(&RULE);
        let julia = |first: &str| {
            let script = format!(
                "#!/bin/sh\nexport JULIA_DEPOT_PATH=\"{first}:$JULIA_DEPOT_PATH\"\nexec julia a.jl\n"
            );
            store()
                .files(tool("usr/bin/julia").program("start", script))
                .config("Cmd", json!(["/start"]))
        };
        julia("/opt/store").hits(&RULE, Warning, "sets JULIA_DEPOT_PATH");
        julia("/tmp/depot:/opt/store").spares(&RULE);
        julia("$HOME/.julia:/opt/store").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

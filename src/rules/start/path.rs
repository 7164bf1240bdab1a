use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::invocation::PathAddition;
use crate::analysis::startup::trace::Startup;
use crate::common::text::list;

use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;

pub const RULE: Rule = Rule {
    id: "start-path",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Startup,
    summary: "PATH is completed only by the entrypoint or a shell profile",
    docs: "\
`exec` skips the entrypoint, and no container start reads `/root/.bashrc`. A venv or conda environment that is
activated there is then not on PATH: commands are not found, or the system's Python runs instead. On request,
`fix` puts the folder first on PATH in Env.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    faults.extend(check_path(context));
    faults.extend(check_library_path(context));
    faults
}

fn check_path(context: &Context) -> Option<Fault> {
    let additions = &Startup::of(context).path_additions;
    let first = additions.first()?;
    // Each addition goes in front of those before it.
    let folders: Vec<_> = additions
        .iter()
        .rev()
        .map(|addition| addition.folder.to_string_lossy().into_owned())
        .collect();
    let names = list(&folders, 3);
    let message = format!("only {} puts {names} on PATH", first.script.display());
    let effect = if first.is_from_profile {
        "neither `run` nor `exec` finds the programs there"
    } else {
        "`run` finds the programs there, and `exec` does not"
    };
    let edit = Edit::ExtendPath {
        name: "PATH".into(),
        front: folders,
        back: Vec::new(),
    };
    let mut fault = Fault::new("PATH", message)
        .brought_by(&first.script)
        .affects(Affects::ALL)
        .effect(effect)
        .opt_in_fix(format!("put {names} first on PATH"), [edit]);
    if additions.iter().all(is_from_a_system_profile) {
        fault = fault.severity(Severity::Note);
    }
    Some(fault)
}

/// A distribution's own profiles add conveniences, not the image's software.
fn is_from_a_system_profile(addition: &PathAddition) -> bool {
    addition.is_from_profile && addition.script.starts_with("/etc")
}

fn check_library_path(context: &Context) -> Option<Fault> {
    let mut added = Vec::new();
    for folder in Startup::of(context).library_path.split(':') {
        let has_files = folder.starts_with('/') && context.rootfs.names_in(folder).next().is_some();
        if has_files && !is_on_library_path(context, Path::new(folder)) {
            added.push(folder);
        }
    }
    if added.is_empty() {
        return None;
    }
    let names = list(&added, 3);
    let message = format!("only the entrypoint puts {names} on LD_LIBRARY_PATH");
    let fault = Fault::new("LD_LIBRARY_PATH", message)
        .affects(Affects::ALL)
        .effect("`run` finds the libraries there, and `exec` does not")
        .add_to_library_path(context, added);
    Some(fault)
}

fn is_on_library_path(context: &Context, folder: &Path) -> bool {
    Environment::of(context)
        .folders("LD_LIBRARY_PATH")
        .any(|known| known == folder)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn case(script: &str, text: &str) -> Case {
        let files = Tar::new()
            .program("opt/conda/envs/ml/bin/python3", "")
            .program("venv/bin/tool", "")
            .file("venv/bin/activate", "");
        Case::new()
            .files(
                files
                    .program("entry.sh", "#!/bin/sh\n")
                    .program(script, text),
            )
            .config("Entrypoint", json!(["/entry.sh"]))
    }

    #[test]
    fn follows_exports_and_activations() {
        case(
            "entry.sh",
            "#!/bin/sh\nV=/venv\nexport PATH=\"$V/bin:$PATH\"\nexec \"$@\"",
        )
        .hits(&RULE, Warning, "/venv/bin");
        case("root/.bashrc", "source /venv/bin/activate").hits(&RULE, Warning, "neither");
        case("root/.bashrc", "conda activate ml").hits(&RULE, Warning, "/opt/conda/envs/ml/bin");
        assert_snapshot(&RULE);
    }

    #[test]
    fn the_library_path_too() {
        case(
            "entry.sh",
            "#!/bin/sh\nexport LD_LIBRARY_PATH=/venv/bin:/gone",
        )
        .hits(&RULE, Warning, "puts /venv/bin on LD_LIBRARY_PATH");
        assert_snapshot(&RULE);
    }

    #[test]
    fn spares_what_env_has_or_the_image_lacks() {
        case("root/.bashrc", "export PATH=/venv/bin:$PATH")
            .env(&["PATH=/venv/bin"])
            .spares(&RULE);
        case("root/.profile", "PATH=\"$HOME/bin:$PATH\"").spares(&RULE);
    }

    #[test]
    fn micromamba_and_pixi_activate_environments_without_a_python() {
        let files = || {
            Tar::new()
                .program("opt/mm/bin/tool", "")
                .program("app/.pixi/envs/default/bin/tool", "")
        };
        let entry = |text| {
            case("entry.sh", text)
                .files(files())
                .env(&["MAMBA_ROOT_PREFIX=/opt/mm", "E=base"])
        };
        entry("#!/bin/sh\nmicromamba activate \"${E}\"").hits(&RULE, Warning, "/opt/mm/bin");
        entry("#!/bin/sh\ncd /app\neval \"$(pixi shell-hook)\"").hits(
            &RULE,
            Warning,
            "/app/.pixi/envs/default/bin",
        );
        entry("#!/bin/sh\nmicromamba activate other").spares(&RULE);
    }

    #[test]
    fn a_tools_own_wrapper_keeps_its_paths_to_itself() {
        let wrapper =
            "#!/bin/sh\nexport LD_LIBRARY_PATH=/venv/bin PATH=/venv/bin:$PATH\nexec tool \"$@\"";
        case("usr/bin/wrapped", wrapper)
            .config("Entrypoint", json!(["wrapped"]))
            .spares(&RULE);
    }
}

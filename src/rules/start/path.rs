use crate::analysis::context::Context;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::trace::Startup;
use crate::common::text::list;
use crate::image::launcher::paths::DEFAULT_PATH;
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
    programs(context)
        .into_iter()
        .chain(libraries(context))
        .collect()
}

fn libraries(context: &Context) -> Option<Fault> {
    let is_new = |folder: &&str| {
        folder.starts_with('/')
            && context.rootfs.names_in(folder).next().is_some()
            && !Environment::of(context)
                .folders("LD_LIBRARY_PATH")
                .any(|known| known == std::path::Path::new(folder))
    };
    let added: Vec<&str> = Startup::of(context)
        .library_path
        .split(':')
        .filter(is_new)
        .collect();
    let fault = Fault::new(
        "LD_LIBRARY_PATH",
        format!(
            "only the entrypoint puts {} on LD_LIBRARY_PATH",
            list(&added, 3)
        ),
    )
    .affects(Affects::ALL);
    (!added.is_empty()).then(|| {
        fault
            .effect("`run` finds the libraries there, and `exec` does not")
            .add_to_library_path(context, added)
    })
}

fn programs(context: &Context) -> Option<Fault> {
    let additions = &Startup::of(context).path_additions;
    let first = additions.first()?;
    let folders: Vec<String> = additions
        .iter()
        .rev()
        .map(|addition| addition.folder.to_string_lossy().into_owned())
        .collect();
    let path = format!(
        "{}:{}",
        folders.join(":"),
        context
            .image
            .env
            .get("PATH")
            .filter(|path| !path.is_empty())
            .unwrap_or(DEFAULT_PATH)
    );
    let (names, script) = (list(&folders, 3), first.script.display());
    let effect = if first.is_from_profile {
        "neither `run` nor `exec` finds the programs there"
    } else {
        "`run` finds the programs there, and `exec` does not"
    };
    let fault = Fault::new("PATH", format!("only {script} puts {names} on PATH"))
        .brought_by(&first.script)
        .affects(Affects::ALL)
        .effect(effect);
    // A distribution's own profiles add conveniences, not the image's software.
    let is_incidental = additions
        .iter()
        .all(|addition| addition.script.starts_with("/etc") && addition.is_from_profile);
    Some(fault.only(Severity::Note, is_incidental).opt_in_fix(
        format!("put {names} first on PATH"),
        [Edit::SetVariable("PATH".into(), path)],
    ))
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
}

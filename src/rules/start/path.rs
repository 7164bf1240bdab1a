use crate::analysis::context::Context;
use crate::analysis::startup::changes::VariableChange;
use crate::analysis::startup::trace::Startup;
use crate::cluster::runtime::Affects;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "start-path",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Startup),
    summary: "The environment is completed only by the entrypoint or a shell profile",
    docs: "\
`exec` skips the entrypoint, and no container start reads `/root/.bashrc`. A venv or conda environment that is
activated there is then not on PATH: commands are not found, or the system's Python runs instead.

`fix` puts into Env what the entrypoint certainly does for any command: the folders that it adds to PATH,
LD_LIBRARY_PATH and PYTHONPATH, the variables of an environment that it activates, and those that name a file of the
image. `--ignore start-path` leaves Env as it is. What a profile, CMD or a runscript sets waits for a request, and so
does a value that the entrypoint sets under a condition.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let startup = Startup::of(context);
    let mut faults = Vec::new();
    // With `--workflow`, a rule of its own says what the entrypoint sets.
    if context.workload.workflow.is_none() {
        let (changes, is_default) = to_copy(context, RULE.id);
        faults.extend(
            fault(&changes, "`run` has that, and `exec` does not")
                .map(|fault| fault.opt_in_if(!is_default)),
        );
    }
    let by_command = fault(
        &Vec::from_iter(&startup.set_by_command),
        "`run` has that, and `exec` does not",
    );
    let by_profiles = fault(
        &Vec::from_iter(&startup.set_by_profiles),
        "neither `run` nor `exec` finds the programs there",
    );
    // A distribution's own profiles add conveniences, not the image's software.
    let is_the_systems = startup.set_by_profiles.iter().all(|change| {
        change
            .script
            .file()
            .is_some_and(|file| file.starts_with("/etc"))
    });
    let by_profiles = by_profiles.map(|fault| fault.severity_if(Severity::Note, is_the_systems));
    faults.extend(
        by_command
            .into_iter()
            .chain(by_profiles)
            .map(|fault| fault.opt_in_if(true)),
    );
    faults
}

/// What the entrypoint sets that this rule would copy into Env, and whether it does so by default.
pub fn to_copy<'c>(context: &'c Context, rule: &str) -> (Vec<&'c VariableChange>, bool) {
    let all = &Startup::of(context).set_by_entrypoint;
    let certain: Vec<&VariableChange> = all.iter().filter(|change| change.is_certain).collect();
    if certain.is_empty() || context.repairs.opts_into(rule) {
        return (all.iter().collect(), false);
    }
    (certain, true)
}

/// The fault for what one script sets. `None` where it sets nothing.
fn fault(changes: &[&VariableChange], effect: &str) -> Option<Fault> {
    let (first, others) = changes.split_first()?;
    let names = list(changes.iter().map(|change| &change.name), 3);
    let fault = Fault::new(&first.name, format!("only {} {first}", first.script))
        .brought_by_script(&first.script)
        .affects(Affects::ALL)
        .effect(effect)
        .details(others.iter().map(|change| format!("it also {change}")))
        .copy_into_env(
            format!("always set {names} as {} does", first.script),
            changes,
        );
    // Values that only name a file rarely matter to another command.
    Some(fault.severity_if(Severity::Note, first.folders().is_empty()))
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

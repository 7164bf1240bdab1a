use crate::analysis::context::Context;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::references::References;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "env-scheduler",
    severity: Severity::Warning,
    reads: Reads::Config,
    phase: Phase::Names,
    summary: "A variable would override the scheduler's",
    docs: "\
When image and host both set a variable, the image wins. `CUDA_VISIBLE_DEVICES=0` in an image therefore replaces
the GPUs that Slurm assigned, and every task lands on the same one. `NVIDIA_VISIBLE_DEVICES` is Docker's own and
is left alone.

`fix` drops the variable. It waits for a request where start-up reads it, or where its value hides every GPU.",
    check,
};

const NAMES: [&str; 7] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
    "PMI_RANK",
    "PMIX_RANK",
];
/// `SLURM_VERSION` and `SLURM_CONF` describe an installation, not a job.
const PREFIXES: [&str; 13] = [
    "SLURM_JOB",
    "SLURM_ARRAY_",
    "SLURM_STEP",
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_NTASKS",
    "SLURM_NNODES",
    "SLURM_NODE",
    "SLURM_CPUS_",
    "SLURM_GPUS",
    "PBS_JOB",
    "LSB_JOB",
    "OMPI_COMM_WORLD_",
];

fn check(context: &Context) -> Vec<Fault> {
    let is_schedulers = |name: &str| {
        NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    let fault = |(name, value): (&str, &str)| {
        let fault = Fault::in_variable(
            name,
            format!("`{name}={value}` overrides what the scheduler sets"),
        );
        // These values hide every GPU, which is done on purpose.
        let is_meant = matches!(value, "" | "-1") || References::of(context).contains(name);
        fault
            .effect("the job ignores the GPUs or ranks that it was given")
            .drop_variable()
            .on_request(is_meant)
    };
    let in_scripts = Environment::of(context)
        .set_by_scripts
        .iter()
        .filter(|(name, _)| is_schedulers(name) && !context.repairs.keep_env.matches(name));
    let in_scripts = in_scripts.map(|(name, script)| {
        Fault::new(
            name,
            format!(
                "{} sets `{name}`, which overrides the scheduler's",
                script.display()
            ),
        )
        .advice("remove that line")
    });
    context
        .droppable_variables()
        .into_iter()
        .filter(|(name, _)| is_schedulers(name))
        .map(fault)
        .chain(in_scripts)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_what_a_job_is_given() {
        Case::new()
            .env(&["ROCR_VISIBLE_DEVICES=0"])
            .hits(&RULE, Warning, "ROCR_VISIBLE_DEVICES");
        Case::new()
            .files(Tar::new().file(
                ".singularity.d/env/90-environment.sh",
                "export SLURM_PROCID=0",
            ))
            .sandbox()
            .hits(&RULE, Warning, "90-environment");
        Case::new()
            .env(&["NVIDIA_VISIBLE_DEVICES=all", "SLURM_VERSION=23"])
            .spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_value_that_is_meant_stays_by_default() {
        let is_dropped = |case: Case| {
            case.hits(&RULE, Warning, "CUDA_VISIBLE_DEVICES")
                .fix
                .unwrap()
                .safe
        };
        let first_gpu = || Case::new().env(&["CUDA_VISIBLE_DEVICES=0"]);
        assert!(is_dropped(first_gpu()));
        assert!(!is_dropped(Case::new().env(&["CUDA_VISIBLE_DEVICES=-1"])));
        assert!(!is_dropped(first_gpu().config(
            "Cmd",
            json!(["sh", "-c", "train --gpu=$CUDA_VISIBLE_DEVICES"])
        )));
        assert_snapshot(&RULE);
    }
}

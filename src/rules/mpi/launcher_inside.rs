use crate::analysis::context::Context;
use crate::analysis::mpi::launcher::is_launcher;
use crate::analysis::shell::command_line::base_name;
use crate::analysis::startup::trace::Startup;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "mpi-launcher-inside",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "mpirun would run inside the container",
    docs: "\
Inside a Slurm job, the image's `mpirun` calls `srun` to reach the other nodes. The image has none, and those nodes
have no container running. The launcher belongs outside, with one container for each rank. Where the command begins
with `mpirun`, the printed one has `srun` in its place. It is judged with `--nodes`.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    if !context.workload.spans_nodes() {
        return Vec::new();
    }
    for start in &Startup::of(context).invocations {
        let program = start.program.to_string_lossy();
        if !start.is_job || !is_launcher(&program) {
            continue;
        }
        let name = base_name(&program);
        let message = format!(
            "`{}` starts {name} inside the container, from where it cannot reach other nodes",
            start.command
        );
        let fault = Fault::in_file(&start.program, message)
            .effect("it fails because the image has no srun, or starts every rank on one node")
            .advice(format!(
                "leave {name} out, and let srun start one container for each rank"
            ));
        return vec![fault];
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mpi::*;
    use crate::testing::*;

    fn case(command: &str) -> Case {
        let tools = Tar::new()
            .program("usr/bin/mpirun", ElfFile::program().bytes())
            .program("usr/bin/job", "#!/bin/sh\nmpirun solver\n");
        with_mpi("libmpi.so.40", OPEN_MPI)
            .files(tools)
            .command(command)
    }

    #[test]
    fn only_on_several_nodes() {
        case("mpirun -np 8 solver")
            .nodes(2)
            .hits(&RULE, Warning, "starts mpirun inside");
        case("job")
            .nodes(2)
            .hits(&RULE, Warning, "`job` starts mpirun");
        case("mpirun -np 8 solver").spares(&RULE);
        case("solver").nodes(2).spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn the_printed_command_has_srun_in_its_place() {
        let expected =
            ["srun --nodes=2 --ntasks=8 --mpi=pmix apptainer exec image.sif solver -n 'a b'"];
        assert_eq!(
            case("mpirun -np 8 solver -n 'a b'").nodes(2).printed(),
            expected
        );
        let cmd = with_mpi("libmpi.so.40", OPEN_MPI)
            .config("Cmd", json!(["mpirun", "-np", "8", "solver", "-n", "a b"]));
        assert_eq!(cmd.nodes(2).printed(), expected);
    }
}

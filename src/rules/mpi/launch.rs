use crate::analysis::context::Context;
use crate::analysis::mpi::launch::MpiLaunch;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "mpi-launch",
    severity: Severity::Error,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "The site's srun cannot start the image's MPI",
    docs: "\
A rank learns which one it is from the launcher. MPICH and Intel MPI need `srun --mpi=pmi2`; Open MPI, and an MPICH
that was built for PMIx, need `--mpi=pmix`. With any other, or with `--cleanenv`, most builds start as many copies
of rank 0 and exit with 0. The printed command has the right option. This finding is for a site whose `srun_mpi`
does not list it.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let Some(MpiLaunch::OwnMpi(pmi)) = MpiLaunch::of(context) else {
        return Vec::new();
    };
    let plugin = pmi.plugin();
    let offered = &context.site.srun_mpi;
    // A plugin may be listed with its version, as `pmix_v4`.
    if offered.is_empty() || offered.iter().any(|name| name.starts_with(plugin)) {
        return Vec::new();
    }
    let message = format!(
        "the image's MPI needs `srun --mpi={plugin}`, and {} has only {}",
        context.site.title(),
        list(offered, 6)
    );
    let fault = Fault::new(plugin, message)
        .effect("srun refuses the option, and without it each task runs alone as rank 0")
        .advice(
            "build with an MPI that supports one of those: MPICH for pmi2, or Open MPI for pmix",
        );
    vec![fault]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mpi::*;
    use crate::testing::*;

    #[test]
    fn wants_the_plugin_at_the_site() {
        let case = |plugins: &str| {
            with_mpi("libmpi.so.40", OPEN_MPI)
                .nodes(2)
                .site(&format!("srun_mpi = {plugins}"))
        };
        case("['none', 'pmi2']").hits(&RULE, Error, "--mpi=pmix");
        case("['pmix_v4']").spares(&RULE);
        case("'unknown'").spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn prints_the_line_for_each_mpi() {
        let line = |case: Case| case.nodes(2).printed().join("; ");
        let ucx = "--env UCX_POSIX_USE_PROC_LINK=n --env 'UCX_TLS=^cma'";
        assert_eq!(
            line(with_mpi("libmpi.so.12", MPICH)),
            format!("srun --nodes=2 --mpi=pmi2 apptainer run {ucx} image.sif")
        );
        assert_eq!(
            line(with_mpi("libmpi.so.40", OPEN_MPI).site("advice.flags = ['--cleanenv']")),
            "srun --nodes=2 --mpi=pmix apptainer run image.sif"
        );
        assert_eq!(
            line(with_mpi("libmpi.so.12", MPICH).site(CRAY_SITE)),
            "module load bindings; srun --nodes=2 apptainer run image.sif"
        );
        assert!(
            line(with_mpi("libmpich.so.12", MPICH).site(CRAY_SITE))
                .starts_with("srun --nodes=2 --mpi=pmi2 ")
        );
        assert_eq!(
            line(Case::new().python().command("python3")),
            "srun --nodes=2 apptainer exec image.sif python3"
        );
    }
}

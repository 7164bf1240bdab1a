use crate::analysis::context::Context;
use crate::analysis::mpi::usage::MpiUse;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "mpi-unused",
    severity: Severity::Note,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "The image has an MPI, which is checked only for several nodes",
    docs: "\
Many images hold an MPI that the job never uses, so nothing more is said without `--nodes`. With it, the printed
command has the `srun` line that this MPI needs, and it is compared with the host's.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    if context.workload.spans_nodes() {
        return Vec::new();
    }
    let Some(mpi) = MpiUse::of(context).and_then(|used| used.installed(context)) else {
        return Vec::new();
    };
    let plugin = mpi.pmi.plugin();
    let message = format!(
        "the image has {mpi}; pass --nodes to check it, and start its ranks with `srun --mpi={plugin}`"
    );
    vec![Fault::new(mpi.soname, message).brought_by(&mpi.library.path)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mpi::*;
    use crate::testing::*;

    #[test]
    fn one_note_without_nodes() {
        with_mpi("libmpich.so.12", MPICH).hits(&RULE, Note, "MPICH 4.0.2");
        with_mpi("libmpich.so.12", MPICH).nodes(2).spares(&RULE);
        with_mpi("libmpir.so.23", MPICH).spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn only_a_real_mpi_keeps_the_hosts_variables() {
        let has_cleanenv =
            |soname| with_mpi(soname, MPICH).command("python3").printed()[0].contains("--cleanenv");
        assert!(has_cleanenv("libmpir.so.23"));
        assert!(!has_cleanenv("libmpi.so.12"));
    }

    #[test]
    fn the_inventory_has_what_the_library_says() {
        let inventory = with_mpi("libmpi.so.12", MPICH).report().inventory;
        let expected = json!([{
            "family": "MPICH", "version": "4.0.2", "library": "/lib64/libmpi.so.12", "pmi": "pmi2", "fabrics": ["UCX"],
        }]);
        assert_eq!(json!(inventory.mpi), expected);
    }

    #[test]
    fn intel_is_told_from_the_mpich_that_it_derives_from() {
        let strings = b"I_MPI_Check_image_status\x003.4a2\0--with-device=ch4:ofi\x002021.19.2\0";
        with_mpi("libmpi.so.12", strings).hits(&RULE, Note, "Intel MPI 2021.19.2");
    }
}

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::context::Context;
use crate::analysis::gpu::host_libraries::is_a_clusters_own;
use crate::analysis::linker::host::is_supplied_by_host;
use crate::analysis::loading::{Demand, Loading};
use crate::analysis::site_libraries::SiteSupply;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "site-library",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "A library must come from a folder that the site binds",
    docs: "\
The image lacks it, and the loader's search leads into a folder of the host, so it is not called missing. What that
folder holds cannot be seen from here. For MPI and the other libraries of a cluster's network or scheduler, which
images are built to take from the host, this is a note. For any other it is a warning.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut by_folder: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    let outcomes = Loading::of(context).outcomes.iter();
    for missing in outcomes.flat_map(|outcome| &outcome.missing) {
        let library = &missing.library;
        if missing.affected.impact.demand > Demand::Optional
            && !is_supplied_by_host(context, &library.name)
            && let Some(requester) = context
                .rootfs
                .get(&library.needed_by)
                .and_then(|file| file.elf())
            && let Some(SiteSupply::Folder(folder)) =
                SiteSupply::of(context, &library.name, requester)
        {
            by_folder.entry(folder).or_default().insert(&library.name);
        }
    }
    let mut faults = Vec::new();
    for (folder, names) in by_folder {
        let message = format!(
            "the image lacks {}, and will look in {folder}, which {} puts into every container",
            list(&names, 4),
            context.site.title()
        );
        let fault = Fault::new(folder, message)
            .severity_if(
                Severity::Note,
                names.iter().all(|name| is_a_clusters_own(name)),
            )
            .effect("what needs it fails, unless the cluster has it there");
        faults.push(fault);
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::mpi::*;
    use crate::testing::*;

    fn graver_than_notes(case: Case) -> Vec<String> {
        let findings = case
            .findings()
            .into_iter()
            .filter(|finding| finding.severity > Note);
        findings.map(|finding| finding.rule).collect()
    }

    #[test]
    fn only_a_bound_folder_that_is_searched() {
        let case = |library, bind: &str| {
            without_mpi(library)
                .env(&["LD_LIBRARY_PATH=/opt/cray/lib"])
                .site(&format!("binds = ['{bind}']"))
        };
        case("libmpi.so.12", "/opt/cray").hits(&RULE, Note, "look in /opt/cray/lib");
        case("libGL.so.1", "/opt/cray").hits(&RULE, Warning, "libGL.so.1");
        assert_eq!(
            graver_than_notes(case("libmpi.so.12", "/opt/cray")),
            [""; 0]
        );
        assert_eq!(
            graver_than_notes(case("libcxi.so.1", "/usr/lib64/libcxi.so.1")),
            [""; 0]
        );
        assert_eq!(
            graver_than_notes(case("libmpi.so.12", "/scratch")),
            ["loader-missing-library"]
        );
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_recipe_brings_the_hosts_mpi() {
        let case = |library| without_mpi(library).site(CRAY_SITE);
        assert_eq!(graver_than_notes(case("libmpi.so.12").nodes(2)), [""; 0]);
        assert_eq!(
            graver_than_notes(case("libmpi.so.12")),
            ["loader-missing-library"]
        );
        assert!(
            graver_than_notes(case("libmpi.so.40").nodes(2))
                .contains(&"loader-missing-library".into())
        );
    }
}

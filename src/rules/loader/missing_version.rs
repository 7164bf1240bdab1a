use std::cmp::Reverse;
use std::path::PathBuf;

use super::causes::{Hit, SharedProblem, group};
use crate::analysis::context::Context;
use crate::analysis::index::Index;
use crate::analysis::loading::{LoadOutcome, Loading, Owner, UnmetVersion};
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "loader-missing-version",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "A library is too old for what uses it",
    docs: "\
The loader takes the first file of the right name and does not go on if a version is missing from it. The usual
case is conda's older `libstdc++.so.6`, which its Python's RPATH puts before the system's. The finding names the
copy that would do. The same check covers ROCm's versions, such as `hip_6.0`, and the image's own programs.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let of_wheels = faults(context, true).into_iter().map(|fault| Fault {
        is_fallback: true,
        ..fault
    });
    faults(context, false)
        .into_iter()
        .chain(of_wheels.filter(|fault| fault.severity > Some(Severity::Note)))
        .collect()
}

/// Whether a package is too new for the image's C or C++ runtime, which `wheel-needs-newer-libc` says more exactly.
fn is_about_the_wheel(context: &Context, outcome: &LoadOutcome, unmet: &UnmetVersion) -> bool {
    matches!(outcome.owner, Owner::Package(_)) && unmet.is_runtime_too_old(context)
}

fn faults(context: &Context, of_wheels: bool) -> Vec<Fault> {
    let mut hits = Vec::new();
    for outcome in &Loading::of(context).outcomes {
        for unmet in outcome
            .unmet
            .iter()
            .filter(|unmet| is_about_the_wheel(context, outcome, unmet) == of_wheels)
        {
            hits.push(Hit {
                key: provider_of(context, unmet).display().to_string(),
                problem: unmet,
                outcome,
                affected: &unmet.affected,
            });
        }
    }
    // The highest version of each library stands for it.
    hits.sort_by_cached_key(|hit| Reverse(hit.problem.rank()));
    group(hits)
        .iter()
        .map(|cause| fault(context, cause))
        .collect()
}

fn provider_of(context: &Context, unmet: &UnmetVersion) -> PathBuf {
    let path = &unmet.version.provider.path;
    context
        .rootfs
        .resolve_link(path)
        .map_or_else(|| path.clone(), |resolved| resolved.path)
}

fn fault(context: &Context, cause: &SharedProblem<UnmetVersion>) -> Fault {
    let worst = cause.problems[0];
    let need = worst.need();
    let provider = provider_of(context, worst);
    let message = format!(
        "{} a library that has the version {}, and {} is too old or a different build",
        cause.who_needs(),
        need.version,
        provider.display()
    );
    let mut fault = cause
        .fault(
            context,
            message,
            &format!("\"version `{}' not found\"", need.version),
        )
        .brought_by(&provider)
        .detail(format!("file: {}", worst.version.needed_by.path.display()));
    if !need.symbols.is_empty() {
        fault = fault.detail(format!("needed for: {}", need.symbols.join(", ")));
    }
    if let Some(path) = worst.better_copy(context) {
        fault = fault.detail(format!(
            "{} has it, but the other copy is found first",
            path.display()
        ));
    }
    for other in &cause.problems[1..] {
        fault = fault.detail(format!(
            "{} lacks {} too",
            other.need().library,
            other.need().version
        ));
    }
    let is_in_conda = Index::of(context)
        .conda_prefixes
        .iter()
        .any(|prefix| provider.starts_with(prefix));
    if worst.is_runtime_too_old(context) && !is_in_conda {
        return fault.advice("use a newer base image, or build the program in this one");
    }
    fault.advice(format!("upgrade or remove that copy of {}", need.library))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn the_first_match_is_final() {
        let old = Tar::new().file(
            "opt/conda/lib/libstdc++.so.6",
            ElfFile::library("libstdc++.so.6")
                .defines("GLIBCXX_3.4")
                .bytes(),
        );
        let case = || {
            Case::new()
                .python()
                .package(needing("libstdc++.so.6", "GLIBCXX_3.4.25"))
                .files(old.clone())
        };
        let conda_python = Tar::new().program(
            "usr/bin/python3.11",
            ElfFile::program().dynamic().rpath("/opt/conda/lib").bytes(),
        );
        case()
            .files(conda_python)
            .hits(&RULE, Error, "/lib64/libstdc++.so.6 has it");
        case().env(&["LD_LIBRARY_PATH=/opt/conda/lib"]).hits(
            &RULE,
            Error,
            "/opt/conda/lib/libstdc++.so.6 is too old",
        );
        case().spares(&RULE);
        assert_snapshot(&RULE);
    }
}

use crate::analysis::context::Context;
use crate::analysis::loading::{LoadOutcome, Loading, Owner, UnmetVersion};
use crate::analysis::python::packages::Package;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "loader-missing-version",
    severity: Severity::Error,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "The library that is found first lacks a symbol version",
    docs: "\
The loader takes the first file of the right name and does not go on if a version is missing from it. The usual
case is conda's older `libstdc++.so.6`, which its Python's RPATH puts before the system's. The finding names the
copy that would do. The same check covers ROCm's versions, such as `hip_6.0`, and the image's own programs.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let fault = |outcome: &LoadOutcome| {
        let package = if let Owner::Package(index) = outcome.owner {
            Some(&Package::all(context)[index])
        } else {
            None
        };
        let unmet: Vec<&UnmetVersion> = outcome
            .unmet
            .iter()
            .filter(|unmet| package.is_none() || !unmet.is_runtime_too_old(context))
            .collect();
        let worst = unmet
            .iter()
            .max_by_key(|unmet| (unmet.demand(), unmet.rank()))?;
        let (need, provider) = (
            worst.need(),
            context
                .rootfs
                .resolve_link(&worst.version.provider.path)?
                .path,
        );
        let message = format!(
            "{} needs {}, which {} does not define",
            outcome.title,
            need.version,
            provider.display()
        );
        let fault = Fault::new(
            package.map_or(&outcome.title, |package| &package.name),
            message,
        )
        .brought_by(&provider)
        .effect(format!(
            "loading fails with \"version `{}' not found\"",
            need.version
        ))
        .details([format!("file: {}", worst.version.needed_by.path.display())])
        .details(
            (!need.symbols.is_empty()).then(|| format!("symbols: {}", need.symbols.join(", "))),
        )
        .details(
            worst
                .better_copy(context)
                .map(|path| format!("{} has it, but is not found first", path.display())),
        )
        .advice(format!("upgrade or remove that copy of {}", need.library));
        Some(fault.severity(worst.demand().severity()))
    };
    Loading::of(context)
        .outcomes
        .iter()
        .filter_map(fault)
        .collect()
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
            "/opt/conda/lib/libstdc++.so.6 does not define",
        );
        case().spares(&RULE);
        assert_snapshot(&RULE);
    }
}

use crate::analysis::context::Context;
use crate::analysis::gpu::software::vendors;
use crate::analysis::image_libc::image_libc;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Package;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "check-skipped",
    severity: Severity::Note,
    reads: Reads::Always,
    phase: Phase::Startup,
    summary: "A check was not made for want of a fact",
    docs: "\
Nothing is passed unseen. This note lists the checks that need a fact which the target does not give, or a C
library or Python that the image does not have. Supply target facts with `--site`, `--glibc` and `--gpu`. Host
MPI is never checked.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let (site, source, packages) = (context.site, &context.image.source, Package::all(context));
    let has_gpu_software = !vendors(context).is_empty();
    let has_binaries = |installed: bool| {
        packages
            .iter()
            .any(|package| !package.binaries.is_empty() && package.python().is_some() == installed)
    };
    let is_orphan = |python: &Python| python.interpreter.is_none();
    let skipped = [
        (
            source.is_config_only(),
            "files and scripts (no layer was fetched)",
        ),
        (
            source.layers().iter().any(|layer| layer.diff_id.is_none())
                && source.digest().is_some(),
            "the layers' diff ids (the config lists none)",
        ),
        (
            context
                .image
                .definition
                .as_ref()
                .is_some_and(|definition| definition.has("post") || definition.has("files")),
            "what %post and %files add",
        ),
        (
            site.name.is_some() && site.architecture.is_none(),
            "the architecture (unknown for the site)",
        ),
        (
            site.glibc.is_none() && has_binaries(false),
            "wheel files against the host's glibc (unknown; see --glibc)",
        ),
        (
            site.glibc.is_none() && has_gpu_software && !context.image.is_wheels(),
            "host libraries against the image's glibc (the host's is unknown; see --glibc)",
        ),
        (
            site.gpus.is_none() && has_gpu_software,
            "GPU code (the GPUs are unknown; see --gpu)",
        ),
        (
            site.driver.is_none() && has_gpu_software,
            "ROCm or CUDA against the driver (unknown)",
        ),
        (
            has_binaries(true) && image_libc(context).is_none(),
            "the loading of packages (the image has no libc)",
        ),
        (
            has_binaries(true) && Python::all(context).iter().all(is_orphan),
            "requirements (the image has no Python)",
        ),
    ];
    skipped
        .iter()
        .filter(|(is_skipped, _)| *is_skipped)
        .map(|(_, what)| Fault::new("skipped", format!("not checked: {what}")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_checks_that_would_apply() {
        let wheel = || Case::wheel(needing("libc.so.6", "GLIBC_2.17"));
        wheel().hits(&RULE, Note, "--glibc");
        wheel()
            .site("glibc = '2.28'\narchitecture = 'amd64'")
            .spares(&RULE);
        Case::new()
            .package(needing("libc.so.6", "GLIBC_2.17"))
            .hits_all(&RULE, &[(Note, "no libc"), (Note, "no Python")]);
        Case::new().spares(&RULE);
        assert_snapshot(&RULE);
    }
}

use crate::analysis::context::Context;
use crate::analysis::gpu::software::{vendor_in_use, vendors};
use crate::analysis::gpu::toolkit::Toolkit;
use crate::analysis::image_libc::image_libc;
use crate::analysis::mpi::launch::MpiLaunch;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::Package;
use crate::image::Image;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "check-skipped",
    severity: Severity::Note,
    reads: Reads::Always,
    repairs: Repairs::None,
    summary: "A check was left out, because a fact is missing",
    docs: "\
Nothing is passed unseen. This note lists the checks that need a fact which the target does not give, or a C
library or Python that the image does not have. Supply target facts with `--site`, `--glibc`, `--gpu` and their like.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut skipped = skipped_for_the_input(context.image);
    skipped.extend(skipped_for_the_site(context));
    skipped.extend(skipped_for_installed_packages(context));
    skipped
        .iter()
        .map(|what| Fault::new("skipped", format!("not checked: {what}")))
        .collect()
}

/// Lists the checks of what was not read, or is not in the input.
fn skipped_for_the_input(image: &Image) -> Vec<&'static str> {
    let source = &image.source;
    let mut skipped = Vec::new();
    if source.is_config_only() {
        skipped.push("files and scripts (no layer was fetched)");
    }
    let lacks_diff_ids = source.layers().iter().any(|layer| layer.diff_id.is_none());
    if lacks_diff_ids && !source.is_built() && source.digest().is_some() {
        skipped
            .push("whether the unpacked layers are intact (the image lists no checksums for them)");
    }
    if let Some(definition) = &image.definition {
        if definition.has_section("files") {
            skipped.push("what %files adds");
        }
        if definition.runs_commands() {
            skipped.push("what %post adds");
        }
    }
    skipped
}

/// Lists the checks that need a fact which the target does not give.
fn skipped_for_the_site(context: &Context) -> Vec<&'static str> {
    let site = context.site;
    let has_gpu_software = !vendors(context).is_empty();
    let has_binary_wheel_files = binary_packages(context).any(|package| package.python().is_none());
    let mut skipped = Vec::new();
    if site.name.is_some() && site.architecture.is_none() {
        skipped.push(
            "whether the image is for the site's kind of processor (the profile does not name it)",
        );
    }
    if site.glibc.is_none() && has_binary_wheel_files {
        skipped.push("whether the wheel files run on the cluster itself (pass --site or --glibc)");
    }
    if site.glibc.is_none() && has_gpu_software && !context.image.is_wheels() {
        skipped.push(
            "whether the cluster's GPU libraries work in this image (pass --site or --glibc)",
        );
    }
    if site.gpus.is_none() && has_gpu_software {
        skipped.push("whether it has code for your GPUs (pass --site or --gpu)");
    }
    // With a known release, another note says which driver it needs.
    let has_toolkit =
        vendor_in_use(context).is_some_and(|vendor| Toolkit::of(context, vendor).is_some());
    if site.driver.is_none() && has_gpu_software && !has_toolkit {
        skipped.push("whether its ROCm or CUDA suits the cluster's GPU driver (pass --driver)");
    }
    match MpiLaunch::of(context) {
        Some(MpiLaunch::OwnMpi(_)) if site.mpi.is_none() => skipped.push(
            "whether the cluster's MPI can replace the image's (the profile does not name it)",
        ),
        Some(MpiLaunch::HostMpi) if site.glibc.is_none() => {
            skipped.push("whether the cluster's MPI works in this image (pass --glibc)");
        }
        _ => {}
    }
    skipped
}

/// Lists the checks of installed binary packages that need a C library or Python which the image does not have.
fn skipped_for_installed_packages(context: &Context) -> Vec<&'static str> {
    if !binary_packages(context).any(|package| package.python().is_some()) {
        return Vec::new();
    }
    let mut skipped = Vec::new();
    if image_libc(context).is_none() {
        skipped.push("whether compiled packages can be imported (the image has no C library)");
    }
    let pythons = Python::all(context);
    if pythons.iter().all(|python| python.interpreter.is_none()) {
        skipped.push("whether the packages' requirements are met (the image has no Python)");
    }
    skipped
}

fn binary_packages<'c>(context: &'c Context) -> impl Iterator<Item = &'c Package> {
    Package::all(context)
        .iter()
        .filter(|package| !package.binaries.is_empty())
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
            .hits_all(&RULE, &[(Note, "no C library"), (Note, "no Python")]);
        Case::new().spares(&RULE);
        assert_snapshot(&RULE);
    }
}

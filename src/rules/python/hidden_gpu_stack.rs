use std::collections::HashSet;
use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::gpu::frameworks::is_of_the_gpu_stack;
use crate::analysis::gpu::software::vendors_of;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::{Package, Packages};
use crate::common::text::list;
use crate::image::launcher::paths::CONDA_PREFIX;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "python-hidden-gpu-stack",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "An added conda environment hides the Python that has the vendor's GPU packages",
    docs: "\
`--conda` puts its environment first on PATH. Its Python cannot import what the image's own has, such as the vendor's
JAX or PyTorch. That is fine where the environment brings GPU packages of its own. To add to the vendor's Python
instead, use `--pip` or `--requirement`.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let packages = Packages::of(context);
    let Some(own) =
        Python::of_the_job(context).filter(|python| python.prefix == Path::new(CONDA_PREFIX))
    else {
        return Vec::new();
    };
    let visible: HashSet<&str> = packages
        .visible_to(own)
        .map(|(_, package)| package.name.as_str())
        .collect();
    let is_hidden = |package: &&Package| {
        package.python().is_some()
            && is_of_the_gpu_stack(package)
            && !package.location().starts_with(CONDA_PREFIX)
    };
    let hidden: Vec<&Package> = Package::all(context).iter().filter(is_hidden).collect();
    let has_gpu_code_of_its_own = packages
        .visible_to(own)
        .any(|(_, package)| !vendors_of(package).is_empty());
    let Some(first) = hidden.first().filter(|_| !has_gpu_code_of_its_own) else {
        return Vec::new();
    };

    let effect = if visible.contains(first.name.as_str()) {
        "the environment's own build is imported, and runs on the CPU"
    } else {
        "`python` cannot import them"
    };
    let fault = Fault::new(
        &first.name,
        format!(
            "the conda environment hides the image's {}",
            list(hidden.iter().map(|package| package.title()), 3)
        ),
    )
    .effect(effect)
    .advice(
        "add your packages to the image's Python with --pip or --requirement, in place of --conda",
    );
    vec![fault]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_the_added_environment_in_front() {
        let case = |prefix: &str, package| {
            let files = Tar::new()
                .program(
                    &format!("{prefix}/bin/python3.12"),
                    ElfFile::program().dynamic().bytes(),
                )
                .symlink(&format!("{prefix}/bin/python3"), "python3.12");
            Case::new()
                .python()
                .package(package)
                .files(files)
                .env(&[&format!("PATH=/{prefix}/bin:/bin")])
        };
        case("opt/conda-env", jaxlib("0.4.30")).hits(
            &RULE,
            Warning,
            "hides the image's jaxlib 0.4.30",
        );
        case("opt/conda-env", Dist::new("six", "1")).spares(&RULE);
        case("opt/other", jaxlib("0.4.30")).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

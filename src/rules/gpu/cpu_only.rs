use crate::analysis::context::Context;
use crate::analysis::gpu::carriers::has_package_for;
use crate::analysis::gpu::frameworks::Framework;
use crate::analysis::index::Index;
use crate::analysis::python::packages::Package;
use crate::cluster::vendor::Vendor;
use crate::common::text::list;
use crate::formats::elf::gpu_code::GpuCode;
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "gpu-cpu-only",
    severity: Severity::Warning,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "PyTorch or TensorFlow will run on the CPU at a site with GPUs",
    docs: "\
The build has no GPU code, or it is TensorFlow without the CUDA libraries that it opens. The job then runs, slowly,
on a GPU allocation. Where another package serves the site's GPUs, this one probably only reads data, and it is a
note. For a job on the CPU nodes, pass `--ignore gpu-cpu-only`.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let Some(vendor) = context.site.gpus().first().map(|gpu| gpu.vendor()) else {
        return Vec::new();
    };
    let site = context.site.title();
    let mut faults = Vec::new();
    for package in Package::all(context) {
        let Some(framework) = Framework::of(package) else {
            continue;
        };
        let title = package.title();
        let fault = if is_a_cpu_build(context, package, framework) {
            let message = format!(
                "{title} is CPU-only: it has no {} code for the GPUs of {site}",
                vendor.toolkit()
            );
            Fault::new(&package.name, message)
                .severity_if(Severity::Note, has_package_for(context, vendor))
        } else if let Some(absent) = absent_cuda_libraries(context, package, framework, vendor) {
            Fault::new(
                &package.name,
                format!("{title} cannot use the GPUs of {site} without {absent}"),
            )
        } else {
            continue;
        };
        let (remove, lines) = framework.replacement(context, package, vendor);
        faults.push(fault.effect("it runs on the CPU").cured_by(
            context,
            package.python(),
            [Remedy::ReplaceBuild { remove, lines }],
        ));
    }
    faults
}

fn is_a_cpu_build(context: &Context, package: &Package, framework: &Framework) -> bool {
    if package.version.contains("+cpu") || package.name.ends_with("-cpu") {
        return true;
    }
    let is_labelled_for_gpus = package.version.contains("+cu") || package.title().contains("rocm");
    let has_code = package
        .binaries
        .iter()
        .any(|binary| binary.elf.gpu != GpuCode::default());
    let has_library = framework
        .gpu_libraries
        .iter()
        .any(|start| has_library(context, start));
    !package.binaries.is_empty() && !is_labelled_for_gpus && !has_code && !has_library
}

/// `None` for a wheel's file, since what is installed beside it is not known.
fn absent_cuda_libraries(
    context: &Context,
    package: &Package,
    framework: &Framework,
    vendor: Vendor,
) -> Option<String> {
    let is_a_cuda_build = package
        .gpu_targets()
        .into_iter()
        .any(|target| Vendor::of_target(target) == Vendor::Nvidia);
    if vendor != Vendor::Nvidia || !is_a_cuda_build || package.python().is_none() {
        return None;
    }
    let absent: Vec<&String> = framework
        .opens
        .iter()
        .filter(|start| !has_library(context, start))
        .collect();
    (!absent.is_empty()).then(|| list(absent, 4))
}

fn has_library(context: &Context, start: &str) -> bool {
    let mut from_start = Index::of(context).libraries.range(start.to_owned()..);
    from_start
        .next()
        .is_some_and(|(name, _)| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn case(name: &str, code: &[u8], gpus: &str) -> Case {
        let package = Dist::new(name, "2.6.0").binary("p/_C.so", &ElfFile::module().payload(code));
        Case::new()
            .python()
            .package(package)
            .site(&format!("gpus = {gpus}"))
    }

    #[test]
    fn a_build_without_gpu_code_or_libraries() {
        let cuda = fatbin(&[(2, 80)]);
        case("torch", b"", "['gfx90a']").hits(&RULE, Warning, "whl/rocm6.2.4");
        case("torch", b"", "['sm_80']")
            .package(Dist::new("jax_cuda12_pjrt", "1"))
            .hits(&RULE, Note, "whl/cu124");
        case("torch", b"", "[]").spares(&RULE);
        case("torch", &cuda, "['sm_80']").spares(&RULE);
        case("tensorflow_cpu", b"", "['gfx90a']").hits(
            &RULE,
            Warning,
            "--pip-remove tensorflow-cpu --pip tensorflow-rocm",
        );
        case("tensorflow", &cuda, "['sm_80']").hits(&RULE, Warning, "'tensorflow[and-cuda]'");
        let libraries = Tar::new()
            .file("lib64/libcudart.so.12", "")
            .file("lib64/libcudnn.so.9", "");
        case("tensorflow", &cuda, "['sm_80']")
            .files(libraries)
            .spares(&RULE);
        assert_snapshot(&RULE);
    }
}

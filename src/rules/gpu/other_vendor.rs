//! The part of `gpu-no-code` about software that was built for another vendor's GPUs than the site's.

use crate::analysis::context::Context;
use crate::analysis::gpu::carriers::{Carrier, has_package_for};
use crate::analysis::gpu::software::plugin_vendor;
use crate::analysis::gpu::toolkit::Toolkit;
use crate::cluster::gpu::Gpu;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::fault::Fault;

/// One finding for all of it, which names what the user chose to install and not what that brought along.
pub fn built_for_the_other_vendor(context: &Context, gpus: &[Gpu]) -> Option<Fault> {
    let carriers = Carrier::all(context).iter();
    let foreign: Vec<&Carrier> = carriers
        .filter(|carrier| !carrier.is_for_vendor_of(gpus))
        .collect();
    let (lead, others) = foreign.split_first()?;
    let built_for = lead.vendors().first()?.toolkit();
    let vendor = gpus.first()?.vendor();
    let wanted = vendor.toolkit();
    let message = format!(
        "{} is built for {built_for}, and has no code for {}, which {} a {wanted} build",
        lead.title,
        list(gpus, 4),
        if gpus.len() == 1 { "needs" } else { "need" },
    );
    let largest = lead
        .binaries
        .iter()
        .max_by_key(|binary| binary.elf.file_bytes)?;
    let mut fault = Fault::new(&lead.name, message)
        .severity(severity(context, lead, gpus))
        .brought_by(&largest.path)
        .effect("it finds no GPU, and then fails or stays on the CPU");
    let targets = &largest.elf.gpu.targets;
    if !targets.is_empty() {
        let name = largest.path.file_name()?.display();
        fault = fault.detail(format!("{name} has: {}", list(targets, 16)));
    }
    if !others.is_empty() {
        let titles = list(others.iter().map(|carrier| &carrier.title), 4);
        fault = fault.detail(format!("also built for {built_for}: {titles}"));
    }
    let advice = match (lead.framework(context), lead.package(context)) {
        (Some(framework), Some(package)) => {
            let (remove, lines) = framework.replacement(context, package, vendor);
            return Some(fault.cured_by(
                context,
                package.python(),
                [Remedy::ReplaceBuild { remove, lines }],
            ));
        }
        (_, Some(package)) if plugin_vendor(package).is_some() => {
            format!("install JAX's {wanted} plugin and pjrt packages in its place")
        }
        _ => format!("use a {wanted} build of {}", lead.name),
    };
    Some(fault.advice(advice))
}

/// Where other software serves the site's GPUs, this is only along for the ride.
fn severity(context: &Context, lead: &Carrier, gpus: &[Gpu]) -> Severity {
    if context.image.is_wheels() {
        return Severity::Error;
    }
    let has_native_package = gpus
        .iter()
        .any(|gpu| has_package_for(context, gpu.vendor()));
    let has_native_libraries = gpus
        .iter()
        .any(|gpu| Toolkit::of(context, gpu.vendor()).is_some())
        || Carrier::all(context)
            .iter()
            .any(|carrier| carrier.is_for_vendor_of(gpus));
    // `pip install torch` brings the CUDA build into a ROCm base image too.
    let is_what_the_job_uses = lead.framework(context).is_some();
    if has_native_package || (has_native_libraries && !is_what_the_job_uses) {
        Severity::Note
    } else if lead.is_loaded || is_what_the_job_uses {
        lead.demand(context).severity()
    } else {
        Severity::Warning
    }
}

#[cfg(test)]
mod tests {
    use super::super::no_code::RULE;
    use crate::testing::*;

    fn cuda_library(name: &str) -> ElfFile {
        ElfFile::library(name).payload(&fatbin(&[(2, 80)]))
    }

    fn at_lumi() -> Case {
        Case::new()
            .python()
            .site("gpus = ['gfx90a']\ndriver = 'amdgpu-6.3'")
    }

    #[test]
    fn a_build_for_the_other_vendor_is_one_finding() {
        let case = |version| {
            let torch = Dist::new("torch", version)
                .binary("torch/_C.so", &ElfFile::module().needs("libtorch_cuda.so"))
                .binary(
                    "torch/lib/libtorch_cuda.so",
                    &cuda_library("libtorch_cuda.so"),
                );
            let cublas = Dist::new("nvidia_cublas_cu12", "12.4").binary(
                "nvidia/libcublas.so.12",
                &cuda_library("libcublas.so.12").padded(9000, 0),
            );
            at_lumi()
                .package(cublas)
                .package(torch)
                .package(Dist::new("torchvision", "0.21.0"))
        };
        let pinned = "/whl/rocm6.2.4' --pip torch==2.6.0 --pip torchvision==0.21.0";
        case("2.6.0+cu124").hits(&RULE, Error, pinned);
        // The driver takes no ROCm that this release was built for.
        case("2.2.2").hits(&RULE, Error, "--pip torch --pip torchvision`");
        let rocm_base = Tar::new().file("opt/rocm/.info/version", "6.4.0");
        case("2.6.0")
            .files(rocm_base)
            .hits(&RULE, Error, "torch 2.6.0 is built for CUDA");
        case("2.6.0")
            .package(Dist::new("jax_rocm60_pjrt", "1"))
            .hits(&RULE, Note, "torch");
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_bundled_tool_is_not_the_package() {
        let case = |tool_bytes| {
            let compiler = Dist::new("compiler", "1")
                .binary("c/_C.so", &ElfFile::module().padded(9000, 0))
                .binary(
                    "c/libcupti.so.12",
                    &cuda_library("libcupti.so.12").padded(tool_bytes, 0),
                );
            at_lumi().package(compiler)
        };
        case(0).spares(&RULE);
        case(900_000).hits(&RULE, Warning, "compiler 1 is built for CUDA");
        assert_snapshot(&RULE);
    }
}

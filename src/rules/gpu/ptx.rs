use crate::analysis::context::Context;
use crate::analysis::gpu::carriers::{Carrier, runs};
use crate::analysis::gpu::toolkit::uses_forward_compatibility;
use crate::analysis::index::Binary;
use crate::cluster::driver::PtxRelease;
use crate::cluster::gpu::Gpu;
use crate::cluster::vendor::Vendor;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "gpu-ptx-too-new",
    severity: Severity::Warning,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "The driver is too old to compile the GPU code (PTX)",
    docs: "\
Code for an older GPU runs on a newer one only if the driver compiles its PTX. A driver runs any toolkit of its major
version, but compiles no PTX that is newer than itself. Where the driver is unknown, a note says which one it takes.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let site = context.site;
    let driver = site
        .driver
        .as_ref()
        .filter(|driver| driver.vendor == Vendor::Nvidia);
    let mut found = Vec::new();
    for carrier in Carrier::all(context) {
        for binary in carrier.deciding_binaries(site.gpus()) {
            let gpus: Vec<&Gpu> = site
                .gpus()
                .iter()
                .filter(|gpu| needs_ptx(gpu, binary))
                .collect();
            if let Some((major, minor)) = binary.elf.gpu.ptx_version
                && let Some(release) = PtxRelease::of(major.into(), minor.into())
                && driver.is_none_or(|driver| driver.version.part(0) < release.driver)
                && !gpus.is_empty()
            {
                found.push((carrier, binary, gpus, release));
                break;
            }
        }
    }
    let Some(needed) = found.iter().map(|(.., release)| release.driver).max() else {
        return Vec::new();
    };
    let (first, binary, gpus, release) = &found[0];
    let titles = list(found.iter().map(|(carrier, ..)| &carrier.title), 2);
    let gpus = list(gpus, 4);
    let cause = format!(
        "the driver must first compile the code of {titles} for {gpus}, and that code (PTX of CUDA {}) needs driver {needed}",
        release.cuda
    );
    let fault = match driver {
        Some(driver) => Fault::new(
            &first.name,
            format!("{cause}, and {} has {}", site.title(), driver.version),
        )
        .severity_if(Severity::Note, uses_forward_compatibility(context)),
        None => Fault::new(&first.name, format!("{cause}; see --driver")).severity(Severity::Note),
    };
    let fault = fault
        .brought_by(&binary.path)
        .effect("kernels fail with \"the provided PTX was compiled with an unsupported toolchain\"")
        .advice(format!(
            "use a build with machine code for {gpus}, or one made with an older CUDA"
        ));
    vec![fault]
}

fn needs_ptx(gpu: &Gpu, binary: &Binary) -> bool {
    let mut machine_code = binary
        .elf
        .gpu
        .targets
        .iter()
        .filter(|target| target.starts_with("sm_"));
    gpu.vendor() == Vendor::Nvidia
        && runs(gpu, binary)
        && !machine_code.any(|target| gpu.runs(target))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_where_the_gpu_has_no_machine_code() {
        let case = |gpu: &str, driver: &str| {
            let module = ElfFile::module().payload(&fatbin(&[(2, 80), (1, 80)]));
            Case::wheel(Dist::new("kernels", "1").binary("k/a.so", &module))
                .site(&format!("gpus = ['{gpu}']\ndriver = '{driver}'"))
        };
        case("sm_90", "535.274.02").hits(&RULE, Warning, "(PTX of CUDA 12.4) needs driver 550");
        case("sm_90", "unknown").hits(&RULE, Note, "--driver");
        case("sm_90", "550.54").spares(&RULE);
        case("sm_86", "535.274.02").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

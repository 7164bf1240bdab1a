use std::path::Path;

use crate::analysis::context::Context;
use crate::analysis::gpu::software::vendors;
use crate::analysis::index::Binary;
use crate::analysis::loading::Loading;
use crate::analysis::python::packages::{Package, Packages};
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::gpu::Gpu;
use crate::target::vendor::Vendor;

pub const RULE: Rule = Rule {
    id: "gpu-no-code",
    severity: Severity::Error,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "The GPU code does not cover the target's GPUs",
    docs: "\
The targets embedded in each binary are compared with `--gpu` or the site's GPUs, with AMD's generic targets and
NVIDIA's PTX understood. Code for none of the GPUs is an error; for only some of them, a warning. Each file of a
JAX plugin is judged. In other packages the largest file with GPU code decides, because they ship small
libraries for single architectures.

Newer ROCm keeps device code in side files, which are not read. There the answer is \"unknown\", as a note.",
    check,
};

struct Unit<'a> {
    name: String,
    title: String,
    binaries: Vec<&'a Binary>,
}

fn check(context: &Context) -> Vec<Fault> {
    let gpus = context.site.gpus();
    if gpus.is_empty() {
        return Vec::new();
    }
    let units = units(context);
    let unknown: Vec<&str> = units
        .iter()
        .filter(|unit| {
            unit.binaries
                .iter()
                .any(|binary| binary.elf.gpu.is_incomplete)
        })
        .map(|unit| unit.title.as_str())
        .collect();
    let note = Fault::new(
        "unknown",
        format!("GPU targets are unknown for {}", list(&unknown, 3)),
    )
    .severity(Severity::Note);
    let vendors = vendors(context);
    let is_served = gpus.iter().any(|gpu| vendors.contains(&gpu.vendor()));
    units
        .iter()
        .filter_map(|unit| fault(context, unit, gpus, is_served))
        .chain((!unknown.is_empty()).then_some(note))
        .collect()
}

/// Each package, and the programs and system libraries that get loaded.
fn units<'a>(context: &'a Context) -> Vec<Unit<'a>> {
    let has_code = |binary: &&Binary| binary.elf.gpu != Default::default();
    let mut units: Vec<Unit> = (Package::all(context).iter())
        .map(|package| Unit {
            name: package.name.clone(),
            title: package.title(),
            binaries: package.binaries.iter().filter(has_code).collect(),
        })
        .collect();
    let is_packaged = |path: &Path| {
        path.ancestors()
            .any(|folder| Packages::of(context).sites.contains_key(folder))
    };
    let others = Loading::of(context)
        .loaded
        .iter()
        .filter(|(path, _)| !is_packaged(path))
        .map(|(_, (binary, _))| binary)
        .filter(has_code);
    units.extend(others.map(|binary| Unit {
        name: binary.path.display().to_string(),
        title: binary.path.display().to_string(),
        binaries: vec![binary],
    }));
    units
}

fn fault(context: &Context, unit: &Unit, gpus: &[Gpu], is_served: bool) -> Option<Fault> {
    let runs =
        |gpu: &Gpu, binary: &Binary| binary.elf.gpu.targets.iter().any(|target| gpu.runs(target));
    let is_same_vendor = |binary: &&Binary| {
        binary.elf.gpu.targets.iter().any(|target| {
            gpus.iter()
                .any(|gpu| gpu.vendor() == Vendor::of_target(target))
        })
    };
    let known: Vec<&Binary> = unit
        .binaries
        .iter()
        .copied()
        .filter(|binary| !binary.elf.gpu.is_incomplete)
        .collect();
    let native: Vec<&Binary> = known.iter().copied().filter(is_same_vendor).collect();
    let mut judged = if native.is_empty() {
        known
    } else {
        native.clone()
    };
    if !unit.name.starts_with("jax") {
        judged = judged
            .into_iter()
            .max_by_key(|binary| binary.elf.file_bytes)
            .into_iter()
            .collect();
    }
    let uncovered: Vec<&Gpu> = gpus
        .iter()
        .filter(|gpu| judged.iter().any(|binary| !runs(gpu, binary)))
        .collect();
    let worst = judged
        .iter()
        .find(|binary| uncovered.first().is_some_and(|gpu| !runs(gpu, binary)))?;
    // Where other software serves the site's GPUs, a package for the other vendor is only along for the ride.
    let is_bystander = native.is_empty() && !context.image.is_wheels() && is_served;
    let has_some_code = uncovered.len() < gpus.len()
        || (!unit.name.starts_with("jax")
            && native
                .iter()
                .any(|binary| gpus.iter().any(|gpu| runs(gpu, binary))));
    let fault = Fault::new(&unit.name, format!("{} has no code for {}", unit.title, list(&uncovered, 4)))
        .brought_by(&worst.path)
        .effect("kernels fail to launch on those GPUs, with \"no binary for GPU\" or \"no kernel image is available\"")
        .details([format!("{} has: {}", worst.path.file_name()?.display(), list(&worst.elf.gpu.targets, 16))])
        .advice("use a build that includes that architecture");
    Some(
        fault
            .severity_if(Severity::Warning, has_some_code)
            .severity_if(Severity::Note, is_bystander),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn plugin(code: &[u8], gpus: &str) -> Case {
        Case::wheel(
            Dist::new("jax_rocm7_plugin", "1").binary("p/a.so", &ElfFile::module().payload(code)),
        )
        .site(&format!("gpus = {gpus}"))
    }

    #[test]
    fn none_is_an_error_and_some_a_warning() {
        let code = compressed_bundle(3, &hip_bundle(&["gfx9-generic", "gfx9-4-generic"]));
        plugin(&code, "['gfx90a']").hits(&RULE, Error, "no code for gfx90a");
        plugin(&code, "['gfx90a', 'gfx942']").hits(&RULE, Warning, "no code for gfx90a");
        plugin(&code, "['gfx942']").spares(&RULE);
        plugin(&fatbin(&[(2, 70), (1, 80)]), "['sm_90']").spares(&RULE);
        plugin(&fatbin(&[(2, 70)]), "['gfx90a']").hits(&RULE, Error, "sm_70");
        assert_snapshot(&RULE);
    }

    #[test]
    fn code_in_side_files_is_unknown() {
        let split = ElfFile::module().needs_version(
            "libamdhip64.so.7",
            "hip_4.2",
            "__hipRegisterFatBinary",
        );
        Case::wheel(Dist::new("blas", "1").binary("a.so", &split))
            .site("gpus = ['gfx90a']")
            .hits(&RULE, Note, "unknown");
        assert_snapshot(&RULE);
    }
}

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::analysis::context::Context;
use crate::analysis::gpu::host_libraries::{is_bound_by_old_rocm_flag, is_bound_from_host};
use crate::analysis::gpu::software::flag_in_use;
use crate::analysis::image_libc::image_libc;
use crate::analysis::linker::Via;
use crate::analysis::loading::Loading;
use crate::analysis::startup::trace::Startup;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};
use crate::target::runtime::Affects;
use crate::target::vendor::Vendor;

pub const RULE: Rule = Rule {
    id: "gpu-host-libraries",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Startup,
    summary: "Host libraries that --rocm or --nv binds will replace the image's",
    docs: "\
These flags bind ordinary host libraries too, such as `libnuma` and `libGLdispatch`, and the loader prefers them
to the image's copies. They are built against the host's glibc, so here the risk is reversed: the image is too
old. It matters only for libraries that something loads. Before Apptainer 1.4, `--rocm` also binds the host's
rocBLAS, MIOpen and HSA runtime, but not HIP, which mixes two ROCm releases.

On request, `fix` puts the image's own folders on LD_LIBRARY_PATH, where they come first.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    // A site with GPUs gets their flag from most users, whatever the image holds.
    let at_site = context
        .site
        .gpus()
        .first()
        .map(|gpu| gpu.vendor())
        .filter(|_| !context.site.advice.omit_gpu_flag);
    let Some(vendor) = flag_in_use(context).or(at_site) else {
        return Vec::new();
    };
    let (site, flag, mut faults) = (context.site, vendor.flag(), Vec::new());
    if let Some((host, image)) = site
        .glibc
        .as_ref()
        .zip(image_libc(context).and_then(|libc| libc.glibc_version()))
        .filter(|(host, image)| host > image)
    {
        // From 1.5 the image's default folders come first, unless the image sets a path of its own.
        let by_runpath = Loading::of(context).loaded.values().any(|(binary, via)| {
            *via == Via::Runpath
                && binary
                    .elf
                    .soname
                    .as_ref()
                    .is_some_and(|name| is_bound_from_host(vendor, name))
        });
        let affects = if Startup::of(context).library_path.is_empty() && !by_runpath {
            Affects::HOST_LIBRARIES_FIRST
        } else {
            Affects::ALL
        };
        let why = format!("built for its glibc {host}, and the image has {image}");
        faults.extend(
            fault(
                context,
                flag,
                &|name| is_bound_from_host(vendor, name),
                &why,
            )
            .map(|fault| {
                fault
                    .affects(affects)
                    .effect("loading may fail with \"version `GLIBC_…' not found\"")
            }),
        );
    }
    if vendor == Vendor::Amd
        && site.runtime.is_some()
        && !Affects::BINDS_ROCM_LIBRARIES.spares(site.runtime.as_ref())
    {
        let mixed = fault(
            context,
            flag,
            &is_bound_by_old_rocm_flag,
            "which may be of another ROCm release than the image's HIP",
        );
        faults.extend(mixed.map(|fault| {
            fault
                .affects(Affects::BINDS_ROCM_LIBRARIES)
                .effect("two ROCm releases get mixed in one process")
        }));
    }
    faults
}

fn fault(
    context: &Context,
    flag: &str,
    is_bound: &dyn Fn(&str) -> bool,
    why: &str,
) -> Option<Fault> {
    let loading = Loading::of(context);
    let replaceable = loading
        .loaded
        .values()
        .filter(|(_, via)| matches!(via, Via::Runpath | Via::Cache | Via::DefaultFolder))
        .map(|(binary, _)| &binary.path);
    let replaced: Vec<&PathBuf> = replaceable
        .filter(|path| {
            path.file_name()
                .and_then(|name| name.to_str())
                .is_some_and(is_bound)
        })
        .collect();
    let only_from_host = loading
        .outcomes
        .iter()
        .flat_map(|outcome| &outcome.missing)
        .map(|missing| missing.library.name.clone())
        .filter(|name| is_bound_from_host_only(flag, name) && is_bound(name));
    let names: BTreeSet<String> = replaced
        .iter()
        .filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned()))
        .chain(only_from_host)
        .collect();
    let folders: BTreeSet<String> = replaced
        .iter()
        .filter_map(|path| {
            Some(
                context
                    .rootfs
                    .canonical(path.parent()?)?
                    .to_string_lossy()
                    .into_owned(),
            )
        })
        .collect();
    let fault = Fault::new(
        names.first()?,
        format!(
            "{flag} brings {}'s {}, {why}",
            context.site.title(),
            list(&names, 4)
        ),
    );
    Some(
        fault
            .add_to_library_path(context, folders.iter().map(String::as_str))
            .advice(format!("or leave out {flag}, or use a newer base image")),
    )
}

/// A missing ROCm library is another rule's finding; these few are expected from the host.
fn is_bound_from_host_only(flag: &str, name: &str) -> bool {
    [Vendor::Amd, Vendor::Nvidia]
        .into_iter()
        .any(|vendor| vendor.flag() == flag && is_bound_from_host(vendor, name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn case(library: &str, site: &str) -> Case {
        let plugin =
            Dist::new("jax_rocm60_pjrt", "1").binary("p/a.so", &ElfFile::module().needs(library));
        Case::new()
            .python()
            .package(plugin)
            .files(Tar::new().file(
                &format!("lib64/{library}"),
                ElfFile::library(library).bytes(),
            ))
            .site(site)
    }

    #[test]
    fn the_image_is_too_old_for_the_hosts_library() {
        case("libnuma.so.1", "glibc = '2.34'").hits(
            &RULE,
            Warning,
            "libnuma.so.1, built for its glibc 2.34, and the image has 2.28",
        );
        case(
            "libnuma.so.1",
            "glibc = '2.34'\nruntime = 'apptainer-1.5.3'",
        )
        .hits(&RULE, Note, "before 1.5");
        case("libnuma.so.1", "glibc = '2.28'").spares(&RULE);
        case("libnuma.so.1", "glibc = '2.34'\nadvice.gpu_flag = false").spares(&RULE);
        case("libz.so.1", "glibc = '2.34'").spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn older_runtimes_mix_rocm_releases() {
        case("librocblas.so.4", "runtime = 'apptainer-1.3.6'").hits(
            &RULE,
            Warning,
            "librocblas.so.4",
        );
        case("librocblas.so.4", "runtime = 'apptainer-1.4.5'").spares(&RULE);
        assert_snapshot(&RULE);
    }
}

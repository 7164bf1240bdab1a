use std::collections::BTreeSet;

use crate::analysis::context::Context;
use crate::analysis::gpu::host_libraries::{is_bound_by_old_rocm_flag, is_bound_from_host};
use crate::analysis::gpu::software::flag_in_use;
use crate::analysis::image_libc::image_libc;
use crate::analysis::linker::Via;
use crate::analysis::loading::Loading;
use crate::analysis::startup::trace::Startup;
use crate::cluster::gpu::Gpu;
use crate::cluster::runtime::Affects;
use crate::cluster::vendor::Vendor;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "gpu-host-libraries",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::OnRequest(Phase::Startup),
    summary: "Host libraries that --rocm or --nv binds will replace the image's",
    docs: "\
These flags bind ordinary host libraries too, such as `libnuma` and `libGLdispatch`, and the loader prefers them
to the image's copies. They are built against the host's glibc, so here the risk is reversed: the image is too
old. It matters only for libraries that something loads. Before Apptainer 1.4, `--rocm` also binds the host's
rocBLAS, MIOpen and HSA runtime, but not HIP, which mixes two ROCm releases. Where the printed command has
neither flag, these are notes.

On request, `fix` puts the image's own folders on LD_LIBRARY_PATH, where they come first.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let in_command = flag_in_use(context);
    let site = context.site;
    // Users of a site with GPUs may add the flag whatever the image holds.
    let usual = site.gpus().first().map(Gpu::vendor);
    let vendor = match (in_command, usual) {
        (Some(vendor), _) => vendor,
        (None, Some(vendor)) if !site.advice.omit_gpu_flag => vendor,
        _ => return Vec::new(),
    };
    let mut faults = Vec::new();
    faults.extend(built_for_a_newer_glibc(context, vendor));
    faults.extend(of_another_rocm(context, vendor));
    if in_command.is_some() {
        return faults;
    }
    let as_note = |fault: Fault| {
        let flag = vendor.flag();
        fault
            .severity(Severity::Note)
            .advice(format!("leave out {flag}, as the printed command does"))
    };
    faults.into_iter().map(as_note).collect()
}

fn built_for_a_newer_glibc(context: &Context, vendor: Vendor) -> Option<Fault> {
    let host = context.site.glibc.as_ref()?;
    let image = image_libc(context)?.glibc_version()?;
    if host <= image {
        return None;
    }
    let is_bound = |name: &str| is_bound_from_host(vendor, name);
    // From 1.5 the image's default folders come first, unless the image sets a path of its own.
    let is_found_by_runpath = Loading::of(context).loaded.values().any(|(binary, via)| {
        *via == Via::Runpath && binary.elf.soname.as_deref().is_some_and(is_bound)
    });
    let affects = if Startup::of(context).library_path.folders.is_empty() && !is_found_by_runpath {
        Affects::HOST_LIBRARIES_FIRST
    } else {
        Affects::ALL
    };
    let why = format!("built for its glibc {host}, and the image has {image}");
    let fault = replaced_libraries(context, vendor, &is_bound, &why)?
        .affects(affects)
        .effect("loading may fail with \"version `GLIBC_…' not found\"")
        .advice(format!("use a base image with glibc {host} or later"));
    Some(fault)
}

fn of_another_rocm(context: &Context, vendor: Vendor) -> Option<Fault> {
    let runtime = context.site.runtime.as_ref()?;
    if vendor != Vendor::Amd || Affects::BINDS_ROCM_LIBRARIES.spares(Some(runtime)) {
        return None;
    }
    let why = "which may be of another ROCm release than the image's HIP";
    let fault = replaced_libraries(context, vendor, &is_bound_by_old_rocm_flag, why)?
        .affects(Affects::BINDS_ROCM_LIBRARIES)
        .effect("two ROCm releases get mixed in one process");
    Some(fault)
}

/// `None` where no library is loaded that `is_bound` picks and that the host's copy would come before.
fn replaced_libraries(
    context: &Context,
    vendor: Vendor,
    is_bound: &dyn Fn(&str) -> bool,
    why: &str,
) -> Option<Fault> {
    let loading = Loading::of(context);
    let mut names = BTreeSet::new();
    let mut folders = BTreeSet::new();
    for (binary, via) in loading.loaded.values() {
        let name = binary
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        if matches!(via, Via::Runpath | Via::Cache | Via::DefaultFolder) && is_bound(&name) {
            names.insert(name.into_owned());
            folders.extend(context.rootfs.canonical(binary.path.parent()?));
        }
    }
    for missing in loading.outcomes.iter().flat_map(|outcome| &outcome.missing) {
        let name = &missing.library.name;
        // A missing ROCm library is another rule's finding; these few are expected from the host.
        if is_bound(name) && is_bound_from_host(vendor, name) {
            names.insert(name.clone());
        }
    }
    let flag = vendor.flag();
    let site = context.site.title();
    let verb = if flag_in_use(context).is_some() {
        "brings"
    } else {
        "would bring"
    };
    let message = format!("{flag} {verb} {site}'s {}, {why}", list(&names, 4));
    let folders = folders.iter().filter_map(|folder| folder.to_str());
    Some(Fault::new(names.first()?, message).add_to_library_path(context, folders))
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

    #[test]
    fn only_a_flag_of_the_printed_command_makes_a_warning() {
        let case = |site: &str| {
            let user =
                Dist::new("np", "1").binary("np/a.so", &ElfFile::module().needs("libnuma.so.1"));
            let site = format!("glibc = '2.34'\ngpus = ['gfx90a']\n{site}");
            Case::new().python().package(user).site(&site)
        };
        case("").hits(&RULE, Note, "as the printed command does");
        case("advice.flags = ['--rocm']").hits(&RULE, Warning, "libnuma.so.1");
        assert_snapshot(&RULE);
    }
}

use crate::analysis::context::Context;
use crate::analysis::linker::cache::LoaderCache;
use crate::analysis::python::packages::Package;
use crate::cluster::vendor::Vendor;
use crate::common::version::Version;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "gpu-triton-libcuda",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "Triton looks for libcuda where --nv does not put it",
    docs: "\
Before 2.2, Triton asks only the loader's cache or `whereis` where `libcuda.so` is. Docker's hook updates that cache;
`--nv` uses LD_LIBRARY_PATH, and the cache is read-only. So the first kernel fails to compile, `torch.compile`
included. An image whose cache lists a `libcuda.so`, such as a stub, is fine. Without a target that has NVIDIA's
GPUs this is a note.",
    check,
};

/// The first release that also searches LD_LIBRARY_PATH.
const FIXED_IN: [u32; 2] = [2, 2];

fn check(context: &Context) -> Vec<Fault> {
    let site = context.site;
    let has_nvidia = site.gpus().iter().any(|gpu| gpu.vendor() == Vendor::Nvidia);
    if site.gpus.is_some() && !has_nvidia {
        return Vec::new();
    }
    let Some(triton) = Package::all(context)
        .iter()
        .find(|package| is_an_old_triton(package))
    else {
        return Vec::new();
    };
    if cache_leads_to_libcuda(context) {
        return Vec::new();
    }
    let message = format!(
        "{} looks for libcuda only in the image's own list of libraries (ld.so.cache), where --nv does not put it",
        triton.title()
    );
    let fault = Fault::new(&triton.name, message)
        .severity_if(Severity::Note, !has_nvidia)
        .effect("compiling a kernel fails with \"libcuda.so cannot found!\"")
        .advice("use triton 2.2 or later, which comes with torch 2.2");
    vec![fault]
}

fn is_an_old_triton(package: &Package) -> bool {
    let is_old = Version::leading(&package.version)
        .is_some_and(|version| version < Version::from_parts(&FIXED_IN));
    is_old
        && package.python().is_some()
        && matches!(package.name.as_str(), "triton" | "pytorch-triton")
}

/// Triton takes the folder of each `libcuda` in the cache, and wants the name without a version in one.
fn cache_leads_to_libcuda(context: &Context) -> bool {
    let Some(cache) = LoaderCache::of(context.rootfs) else {
        return false;
    };
    cache.all_paths().any(|path| {
        path.to_string_lossy().contains("libcuda.so")
            && context.rootfs.exists(path.with_file_name("libcuda.so"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn old_releases_without_a_cache_entry() {
        let case = |version, site| {
            Case::new()
                .python()
                .package(Dist::new("triton", version))
                .site(site)
        };
        case("2.1.0", "gpus = ['sm_80']").hits(&RULE, Warning, "triton 2.1.0");
        case("2.1.0", "").hits(&RULE, Note, "triton 2.1.0");
        case("2.2.0", "gpus = ['sm_80']").spares(&RULE);
        case("2.1.0", "gpus = []").spares(&RULE);
        let stub = Tar::new()
            .file("stubs/libcuda.so", "x")
            .file("etc/ld.so.cache", loader_cache(&["/stubs/libcuda.so"]));
        case("2.1.0", "gpus = ['sm_80']").files(stub).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

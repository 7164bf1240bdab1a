use crate::analysis::context::Context;
use crate::analysis::gpu::software::vendors_of;
use crate::analysis::python::jax::installations;
use crate::analysis::startup::environment::Environment;
use crate::cluster::vendor::Vendor;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "jax-cpu-only",
    severity: Severity::Warning,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "JAX will run on the CPU at a site with GPUs",
    docs: "\
There is no plugin or GPU build of jaxlib for the site's GPUs, or `JAX_PLATFORMS` allows only the CPU. The job
then runs, slowly, on a GPU allocation. If `JAX_PLATFORMS` demands a GPU that has no plugin, it is an error.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    demanded_platform(context).map_or_else(|| unused_gpus(context), |fault| vec![fault])
}

fn names_a_plugin(context: &Context) -> bool {
    Environment::of(context)
        .get("PJRT_NAMES_AND_LIBRARY_PATHS")
        .is_some_and(|value| !value.is_empty())
}

fn demanded_platform(context: &Context) -> Option<Fault> {
    let (platform, found) = (
        Environment::of(context).get("JAX_PLATFORMS")?,
        installations(context),
    );
    let (_, vendor) = [("cuda", Vendor::Nvidia), ("rocm", Vendor::Amd)]
        .into_iter()
        .find(|(name, _)| *name == platform)?;
    let has_plugin = found
        .first()?
        .packages()
        .any(|package| package.is_part_of_jax() && vendors_of(package).contains(&vendor));
    let fault = Fault::in_variable(
        "JAX_PLATFORMS",
        format!(
            "JAX_PLATFORMS={platform}, and JAX has no {} plugin",
            vendor.toolkit()
        ),
    );
    (!has_plugin && !names_a_plugin(context)).then(|| {
        fault
            .severity(Severity::Error)
            .effect("JAX fails with \"Unable to initialize backend\"")
    })
}

fn unused_gpus(context: &Context) -> Vec<Fault> {
    let (Some(gpu), found) = (context.site.gpus().first(), installations(context)) else {
        return Vec::new();
    };
    let Some((jax, jaxlib)) = found
        .iter()
        .find_map(|jax| Some((jax, jax.jaxlib.as_ref()?)))
    else {
        return Vec::new();
    };
    let environment = Environment::of(context);
    let has_plugin = names_a_plugin(context)
        || jax.packages().any(|package| {
            package.is_part_of_jax()
                && context
                    .site
                    .gpus()
                    .iter()
                    .any(|gpu| vendors_of(package).contains(&gpu.vendor()))
        });
    let (toolkit, site) = (gpu.vendor().toolkit(), context.site.title());
    let fault = match ["JAX_PLATFORMS", "JAX_PLATFORM_NAME"]
        .into_iter()
        .find(|name| environment.get(name) == Some("cpu"))
    {
        _ if !has_plugin => Fault::new(
            "jaxlib",
            format!(
                "{} is CPU-only: it has no {toolkit} plugin for the GPUs of {site}",
                jaxlib.title()
            ),
        )
        .brought_by(&jaxlib.folder)
        .advice(format!("install JAX's {toolkit} plugin and pjrt packages")),
        Some(name) => {
            Fault::in_variable(name, format!("{name}=cpu keeps JAX off the GPUs of {site}"))
                .advice(format!("pass --drop-env {name} to `sifready fix`"))
        }
        None => return Vec::new(),
    };
    vec![fault.effect("JAX runs on the CPU")]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn wants_a_plugin_for_the_sites_vendor() {
        let case = |plugin| {
            Case::new()
                .python()
                .package(jaxlib("0.5.0"))
                .package(Dist::new(plugin, "0.5.0"))
                .site("gpus = ['gfx90a']")
        };
        case("jax_cuda12_pjrt").hits(&RULE, Warning, "no ROCm plugin");
        case("jax_rocm60_pjrt")
            .env(&["JAX_PLATFORMS=cpu"])
            .hits(&RULE, Warning, "JAX_PLATFORMS");
        case("jax_rocm60_pjrt")
            .env(&["JAX_PLATFORMS=cuda"])
            .hits(&RULE, Error, "no CUDA plugin");
        case("jax_rocm60_pjrt")
            .env(&["JAX_PLATFORMS=rocm"])
            .spares(&RULE);
        Case::new().python().package(jaxlib("0.5.0")).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

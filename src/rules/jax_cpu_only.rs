use super::{Fault, Reads, Rule};
use crate::analysis::Context;
use crate::analysis::gpu::vendors_of;
use crate::analysis::jax::installations;
use crate::finding::Severity;

pub const RULE: Rule = Rule {
    id: "jax-cpu-only",
    severity: Severity::Warning,
    reads: Reads::Packages,
    summary: "JAX will run on the CPU at a site with GPUs",
    docs: "\
There is no plugin or GPU build of jaxlib for the site's GPUs, or `JAX_PLATFORMS` allows only the CPU. The job
then runs, slowly, on a GPU allocation.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let (Some(gpu), found) = (context.site.gpus().first(), installations(context)) else { return Vec::new() };
    let Some((jax, jaxlib)) = found.iter().find_map(|jax| Some((jax, jax.jaxlib.as_ref()?))) else { return Vec::new() };
    let environment = context.environment();
    let has_plugin = environment.get("PJRT_NAMES_AND_LIBRARY_PATHS").is_some()
        || jax.packages().any(|package| {
            package.name.starts_with("jax")
                && context.site.gpus().iter().any(|gpu| vendors_of(package).contains(&gpu.vendor()))
        });
    let (toolkit, site) = (gpu.vendor().toolkit(), context.site.title());
    let fault =
        match ["JAX_PLATFORMS", "JAX_PLATFORM_NAME"].into_iter().find(|name| environment.get(name) == Some("cpu")) {
            _ if !has_plugin => Fault::new(
                "jaxlib",
                format!("{} is CPU-only: it has no {toolkit} plugin for the GPUs of {site}", jaxlib.title()),
            )
            .brought_by(&jaxlib.folder)
            .advice(format!("install JAX's {toolkit} plugin and pjrt packages")),
            Some(name) => Fault::in_variable(name, format!("{name}=cpu keeps JAX off the GPUs of {site}"))
                .advice(format!("pass --drop-env {name} to `sifready fix`")),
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
            Case::new().python().package(jaxlib("0.5.0")).package(Dist::new(plugin, "0.5.0")).site("gpus = ['gfx90a']")
        };
        case("jax_cuda12_pjrt").hits(&RULE, Warning, "no ROCm plugin");
        case("jax_rocm60_pjrt").env(&["JAX_PLATFORMS=cpu"]).hits(&RULE, Warning, "JAX_PLATFORMS");
        case("jax_rocm60_pjrt").spares(&RULE);
        Case::new().python().package(jaxlib("0.5.0")).spares(&RULE);
    }
}

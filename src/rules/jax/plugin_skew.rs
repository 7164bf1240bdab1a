use crate::analysis::context::Context;
use crate::analysis::python::jax::{Jax, installations, plugin_family};
use crate::analysis::python::packages::Package;
use crate::analysis::python::requirements::unmet;
use crate::common::version::Version;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "jax-plugin-skew",
    severity: Severity::Warning,
    reads: Reads::Packages,
    phase: Phase::Startup,
    summary: "A GPU plugin does not match its pjrt package or jaxlib",
    docs: "\
A plugin pins its pjrt package exactly, and without it JAX runs on the CPU; that is an error. Neither requires
jaxlib, so `pip check` misses the rest: jaxlib skips the kernels of a plugin whose version differs from its own,
and only tries the plugin names that it knows. From jaxlib 0.9.1, ROCm plugins may differ in version.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let plugins = || {
        Package::all(context)
            .iter()
            .filter(|package| plugin_family(package, "-plugin").is_some())
    };
    let against_pjrt = plugins().filter_map(|plugin| {
        let wrong = unmet(context, plugin)
            .into_iter()
            .find(|unmet| unmet.name.ends_with("-pjrt"))?;
        let fault = Fault::new(&plugin.name, wrong.describe(plugin))
            .severity(Severity::Error)
            .effect("JAX falls back to the CPU, or fails in the plugin");
        Some(fault.advice("install plugin and pjrt of the same version"))
    });
    let found = installations(context);
    against_pjrt
        .chain(found.iter().flat_map(|jax| {
            jax.packages()
                .filter_map(|package| against_jaxlib(context, jax, package))
        }))
        .collect()
}

fn against_jaxlib(context: &Context, jax: &Jax, plugin: &Package) -> Option<Fault> {
    // A pjrt package answers for itself only where no plugin pins it.
    let lone_pjrt = plugin_family(plugin, "-pjrt").filter(|family| {
        jax.packages()
            .all(|other| plugin_family(other, "-plugin") != Some(family))
    });
    let (family, jaxlib) = (
        plugin_family(plugin, "-plugin").or(lone_pjrt)?,
        jax.jaxlib.as_ref()?,
    );
    let (present, module) = (
        jaxlib.version.as_ref()?,
        format!("{family}-plugin").replace('-', "_"),
    );
    let is_unknown = context
        .rootfs
        .text(jaxlib.folder.join("plugin_support.py"))
        .is_some_and(|source| source.contains("jax_cuda12_plugin") && !source.contains(&module));
    let is_exempt = family.starts_with("jax-rocm") && *present >= Version::from_parts(&[0, 9, 1]);
    let problem = match Version::leading(&plugin.version)? {
        _ if is_unknown => format!("is not a plugin that jaxlib {present} looks for"),
        own if own != *present && !is_exempt => format!("does not match jaxlib {present}"),
        _ => return None,
    };
    let fault = Fault::new(&plugin.name, format!("{} {problem}", plugin.title()))
        .brought_by(&jaxlib.folder);
    Some(
        fault
            .effect("its GPU kernels, such as linear algebra, are not loaded")
            .advice("install jaxlib and the plugin from the same release"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn case(jaxlib_version: &str, pjrt_version: &str) -> Case {
        let plugin =
            Dist::new("jax_rocm7_plugin", "0.9.1.post6").requires("jax-rocm7-pjrt==0.9.1.*");
        Case::new()
            .python()
            .package(jaxlib(jaxlib_version))
            .package(plugin)
            .package(Dist::new("jax_rocm7_pjrt", pjrt_version))
    }

    #[test]
    fn compares_all_three() {
        case("0.9.1", "0.9.0").hits(&RULE, Error, "but 0.9.0 is installed");
        case("0.9.0", "0.9.1").hits(&RULE, Warning, "does not match jaxlib 0.9.0");
        let support = Tar::new().file(
            &format!("{SITE}/jaxlib/plugin_support.py"),
            "['jax_cuda12_plugin', 'jax_rocm60_plugin']",
        );
        case("0.9.1", "0.9.1")
            .files(support)
            .hits(&RULE, Warning, "looks for");
        case("0.9.1", "0.9.1.post3").spares(&RULE);
        case("0.9.2", "0.9.1").spares(&RULE);
        Case::new()
            .python()
            .package(jaxlib("0.4.30"))
            .package(Dist::new("jax_rocm60_pjrt", "0.5.0"))
            .hits(&RULE, Warning, "pjrt 0.5.0 does not match");
        assert_snapshot(&RULE);
    }
}

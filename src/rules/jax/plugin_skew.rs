use crate::analysis::context::Context;
use crate::analysis::python::jax::{Jax, installations, plugin_family};
use crate::analysis::python::packages::Package;
use crate::analysis::python::requirements::unmet;
use crate::common::version::Version;
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::fault::{Casualty, Fault};
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "jax-plugin-skew",
    severity: Severity::Warning,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "A GPU plugin does not match its pjrt package or jaxlib",
    docs: "\
A plugin pins its pjrt package exactly, and without it JAX runs on the CPU; that is an error. Neither requires
jaxlib, so `pip check` misses the rest: jaxlib skips the kernels of a plugin whose version differs from its own,
and only tries the plugin names that it knows. From 0.9.1, a ROCm plugin may be a patch release behind.

A plugin from an earlier series than jaxlib is an error. pip leaves a vendor's plugin so when another package makes it
upgrade jax, and `jax.devices()` can then end in a segmentation fault.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for package in Package::all(context) {
        if plugin_family(package, "-plugin").is_some() {
            faults.extend(against_pjrt(context, package));
        }
    }
    for jax in installations(context) {
        faults.extend(
            jax.packages()
                .filter_map(|package| against_jaxlib(context, &jax, package)),
        );
    }
    faults
}

fn against_pjrt(context: &Context, plugin: &Package) -> Option<Fault> {
    let wrong = unmet(context, plugin)
        .into_iter()
        .find(|unmet| unmet.name.ends_with("-pjrt"))?;
    let fault = Fault::new(&plugin.name, wrong.describe(plugin))
        .severity(Severity::Error)
        .effect("JAX falls back to the CPU, or fails in the plugin")
        .breaking(Casualty::requirement(plugin, &wrong))
        .cured_by(context, plugin.python(), [Remedy::require(wrong.text())]);
    Some(fault)
}

/// A pjrt package answers for itself only where no plugin pins it.
fn family_answered_for<'a>(jax: &Jax, package: &'a Package) -> Option<&'a str> {
    let Some(family) = plugin_family(package, "-pjrt") else {
        return plugin_family(package, "-plugin");
    };
    let is_pinned = jax
        .packages()
        .any(|other| plugin_family(other, "-plugin") == Some(family));
    (!is_pinned).then_some(family)
}

fn against_jaxlib(context: &Context, jax: &Jax, plugin: &Package) -> Option<Fault> {
    let family = family_answered_for(jax, plugin)?;
    let jaxlib = jax.jaxlib.as_ref()?;
    let present = jaxlib.version.as_ref()?;
    let own = Version::leading(&plugin.version)?;

    let module = format!("{family}-plugin").replace('-', "_");
    let known_plugins = context.rootfs.text(jaxlib.folder.join("plugin_support.py"));
    let is_unknown = known_plugins
        .is_some_and(|source| source.contains("jax_cuda12_plugin") && !source.contains(&module));
    let is_left_behind = own.major_minor() < present.major_minor();
    let may_differ =
        family.starts_with("jax-rocm") && own >= Version::from_parts(&[0, 9, 1]) && *present > own;
    let problem = if is_left_behind {
        format!("was left behind by jaxlib {present}")
    } else if is_unknown {
        format!("is not a plugin that jaxlib {present} looks for")
    } else if own != *present && !may_differ {
        format!("does not match jaxlib {present}")
    } else {
        return None;
    };
    let fault = Fault::new(&plugin.name, format!("{} {problem}", plugin.title()))
        .brought_by(&jaxlib.folder)
        .cured_by(
            context,
            plugin.python(),
            [Remedy::Require(vec![
                format!("jax=={own}"),
                format!("jaxlib=={own}"),
            ])],
        );
    if is_left_behind {
        return Some(
            fault
                .severity(Severity::Error)
                .effect("`jax.devices()` crashes, or the GPU's linear algebra is missing"),
        );
    }
    Some(fault.effect("its GPU kernels, such as linear algebra, are not loaded"))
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
        case("0.10.2", "0.9.1").hits(&RULE, Error, "--pip jax==0.9.1 --pip jaxlib==0.9.1");
        assert_snapshot(&RULE);
    }
}

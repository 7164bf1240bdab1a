use crate::analysis::context::Context;
use crate::analysis::python::imports::Imports;
use crate::analysis::python::jax::plugin_family;
use crate::analysis::python::packages::Package;
use crate::analysis::python::requirements::{UnmetRequirement, unmet};
use crate::common::version::Version;
use crate::model::finding::Severity;
use crate::repair::remedy::Remedy;
use crate::rules::fault::{Casualty, Fault};
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "python-binary-pin",
    severity: Severity::Error,
    reads: Reads::Packages,
    repairs: Repairs::None,
    summary: "A compiled package is installed beside another release than it was built for",
    docs: "\
An exact pin on a package that it links to means that the two share an ABI, as torchvision and torch do. With another
release, the import fails on a symbol, or an operator is not registered. That is an error, and a warning where only
the patch level differs.

A JAX plugin also tests the NVIDIA libraries that it finds, and refuses a cuDNN or cuBLAS older than its own pin.",
    check,
};

/// Whether this rule reports it, and not the one on requirements in general.
pub fn is_about_binaries(package: &Package, requirement: &UnmetRequirement) -> bool {
    is_linked_pin(package, requirement) || is_plugins_library(package, requirement)
}

fn is_linked_pin(package: &Package, requirement: &UnmetRequirement) -> bool {
    let Some(installed) = requirement.installed else {
        return false;
    };
    // A package of libraries alone, such as NVIDIA's, keeps its ABI for as long as its SONAME.
    let has_modules = !installed.entry_points().is_empty();
    let needed = package.outside_libraries();
    let mut sonames = installed
        .binaries
        .iter()
        .filter_map(|binary| binary.elf.soname.as_deref());
    requirement.is_exact
        && has_modules
        && !package.is_part_of_jax()
        && sonames.any(|soname| needed.contains(soname))
}

fn is_plugins_library(package: &Package, requirement: &UnmetRequirement) -> bool {
    plugin_family(package, "-plugin").is_some() && requirement.is_of_an_extra
}

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (number, package) in Package::all(context).iter().enumerate() {
        if package.binaries.is_empty() && !package.is_part_of_jax() {
            continue;
        }
        for requirement in unmet(context, package) {
            if is_plugins_library(package, &requirement) {
                faults.push(library_fault(context, package, &requirement));
            } else if is_linked_pin(package, &requirement) {
                faults.extend(pin_fault(context, number, &requirement));
            }
        }
    }
    faults
}

fn library_fault(context: &Context, plugin: &Package, requirement: &UnmetRequirement) -> Fault {
    Fault::new(&plugin.name, requirement.describe(plugin))
        .severity(Severity::Warning)
        .effect(
            "JAX refuses to start on the GPU, unless a newer copy of the library is found first",
        )
        .breaking(Casualty::requirement(plugin, requirement))
        .cured_by(
            context,
            plugin.python(),
            [Remedy::require(requirement.text())],
        )
}

fn pin_fault(context: &Context, number: usize, requirement: &UnmetRequirement) -> Option<Fault> {
    let package = &Package::all(context)[number];
    let installed = requirement.installed?;
    let series = |text: &str| {
        Version::leading(text.trim_start_matches('=')).map(|version| version.major_minor())
    };
    let is_same_series = series(&requirement.wanted) == series(&installed.version);
    let main = Imports::of(context).pythons[package.python()?].main_module(number);
    let effect = format!(
        "`import {}` fails on a missing function or operator",
        main.unwrap_or(&package.name)
    );
    // Asked for together, pip picks the release of the one that fits the other.
    let fitting = Remedy::Upgrade(vec![
        package.name.clone(),
        format!("{}=={}", installed.name, installed.version),
    ]);
    let fault = Fault::new(&package.name, requirement.describe(package))
        .severity_if(Severity::Warning, is_same_series)
        .brought_by(&package.binaries.first()?.path)
        .effect(effect)
        .breaking(Casualty::requirement(package, requirement))
        .breaking_package(&package.name)
        .cured_by(
            context,
            package.python(),
            [fitting, Remedy::require(requirement.text())],
        );
    Some(fault)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn an_exact_pin_on_what_it_links_to() {
        let case = |pin, library| {
            let torch = Dist::new("torch", "2.6.0+rocm6.2")
                .binary("torch/_C.so", &ElfFile::module())
                .binary("torch/lib/libc10.so", &ElfFile::library("libc10.so"));
            let vision = Dist::new("torchvision", "0.20.1")
                .requires(pin)
                .binary("torchvision/_C.so", &ElfFile::module().needs(library));
            Case::new().python().package(torch).package(vision)
        };
        case("torch==2.5.1", "libc10.so").hits(
            &RULE,
            Error,
            "requires torch==2.5.1, but 2.6.0+rocm6.2",
        );
        case("torch==2.6.1", "libc10.so").hits(&RULE, Warning, "torch==2.6.1");
        case("torch==2.6.0", "libc10.so").spares(&RULE);
        case("torch<2.6", "libc10.so").spares(&RULE);
        case("torch==2.5.1", "libm.so.6").spares(&RULE);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_cudnn_older_than_the_plugins_pin() {
        let plugin = || {
            Dist::new("jax_cuda12_plugin", "0.6.2")
                .requires("nvidia-cudnn-cu12<10.0,>=9.8; extra == \"with-cuda\"")
        };
        let case = |version| {
            Case::new()
                .python()
                .package(plugin())
                .package(Dist::new("nvidia_cudnn_cu12", version))
        };
        case("9.1.0.70").hits(&RULE, Warning, "nvidia-cudnn-cu12>=9.8");
        case("9.10.2").spares(&RULE);
        Case::new().python().package(plugin()).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

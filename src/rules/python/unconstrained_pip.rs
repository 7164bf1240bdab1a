use crate::analysis::context::Context;
use crate::analysis::gpu::software::vendors_of;
use crate::analysis::python::interpreters::Python;
use crate::analysis::python::packages::{Package, Packages};
use crate::analysis::python::pins::pin_lines;
use crate::analysis::python::post_installs::{
    CONSTRAINT_VARIABLES, PostInstall, installs, pins_to_keep,
};
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "python-unconstrained-pip",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::OnRequest(Phase::Files),
    summary: "A `pip install` in `%post` is free to replace the vendor's GPU packages",
    docs: "\
pip takes the newest release of what it is asked for, and upgrades whatever that requires. On a vendor's image it
then replaces `jaxlib` or `torch` with a build from the public index, and leaves the GPU plugin that belonged to the
old one. The build succeeds, and the program crashes or runs on the CPU. Where the image has compiled packages and
none is for a GPU, this is a note.

`sifready fix my.def -o my.sif` never does that, since it keeps every package that you do not name. For
`apptainer build`, `fix` puts a block of pins at the top of `%post` on request; `sifready constraints` prints the same
pins. A line with `--no-deps` or a constraints file is not reported, and neither is an image that sets
`PIP_CONSTRAINT`.",
    check,
};

const PACKAGES_SHOWN: usize = 3;

fn check(context: &Context) -> Vec<Fault> {
    let Some(definition) = &context.image.definition else {
        return Vec::new();
    };
    let env = &context.image.env;
    if CONSTRAINT_VARIABLES
        .iter()
        .any(|name| env.get(name).is_some_and(|value| !value.is_empty()))
    {
        return Vec::new();
    }
    let installs = installs(definition);
    let free: Vec<&PostInstall> = installs
        .iter()
        .filter(|install| install.is_free())
        .collect();
    if free.is_empty() {
        return Vec::new();
    }
    let Some(python) = Python::all(context).first() else {
        return Vec::new();
    };
    let visible = Packages::of(context).visible_to(python);
    let mut at_risk: Vec<&Package> = visible.map(|(_, package)| package).collect();
    let has_gpu_packages = at_risk.iter().any(|package| is_for_a_gpu(package));
    if has_gpu_packages {
        at_risk.retain(|package| is_for_a_gpu(package));
    } else {
        at_risk.retain(|package| !package.binaries.is_empty());
    }
    if at_risk.is_empty() {
        return Vec::new();
    }
    let message = format!(
        "`pip install` in %post may replace {}, or a package that goes with it",
        list(
            at_risk.iter().map(|package| package.title()),
            PACKAGES_SHOWN
        )
    );
    let lines = free.iter().map(|install| {
        format!(
            "line {}: {}",
            install.line,
            definition.line(install.line).trim()
        )
    });
    let pins = pin_lines(&pins_to_keep(context, python, &installs));
    let fault = Fault::new("%post", message)
        .severity_if(Severity::Note, !has_gpu_packages)
        .details(lines)
        .effect("`apptainer build` succeeds, with packages that no longer fit together")
        .advice("let `sifready fix` write the .sif, which keeps the image's packages")
        .opt_in_fix(
            "pin the image's packages at the top of %post",
            [Edit::PinPackages(pins)],
        );
    vec![fault]
}

fn is_for_a_gpu(package: &Package) -> bool {
    !vendors_of(package).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn goes_by_what_the_image_has() {
        let case = || {
            Case::new()
                .python()
                .definition("%post\n  pip install diffrax\n")
        };
        let with_plugin = || case().package(Dist::new("jax_rocm60_plugin", "0.5.0"));
        with_plugin().hits(&RULE, Warning, "line 4: pip install diffrax");
        with_plugin()
            .env(&["PIP_CONSTRAINT=/pins.txt"])
            .spares(&RULE);
        case()
            .package(needing("libc.so.6", "GLIBC_2.17"))
            .hits(&RULE, Note, "np 1.0");
        case().spares(&RULE);
        assert_snapshot(&RULE);
    }
}

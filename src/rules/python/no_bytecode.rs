use crate::analysis::context::Context;
use crate::analysis::python::bytecode::for_each_module;
use crate::analysis::python::interpreters::Python;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "python-no-bytecode",
    severity: Severity::Note,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "Python compiles its modules again at every start",
    docs: "\
An image is read-only, so Python cannot keep the bytecode that it compiles. Many images have none, to be smaller. Their
imports then take two to three times as long, in every rank. `fix --bytecode` compiles it into the image, which makes a
SIF a few percent larger. A Python that gets packages gets bytecode by default.",
    check,
};

/// With fewer, a job loses well under a second.
const FEWEST_MODULES: usize = 500;

fn check(context: &Context) -> Vec<Fault> {
    let pythons = Python::all(context).iter().filter(|python| python.is_used);
    pythons
        .filter_map(|python| fault(context, python))
        .collect()
}

fn fault(context: &Context, python: &Python) -> Option<Fault> {
    let (mut all, mut lacking) = (0, 0);
    for_each_module(context, python, |module| {
        all += 1;
        lacking += usize::from(module.missing_bytecode.is_some());
    });
    if lacking < FEWEST_MODULES || lacking < all / 3 {
        return None;
    }
    let message = format!(
        "{lacking} of the {all} modules of {} are not precompiled (no bytecode), which slows every start",
        python.command.display()
    );
    let fault = Fault::new(python.command.display(), message)
        .effect("imports take two to three times as long, at every start");
    Some(fault.advice("run `sifready fix` with `--bytecode`"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn only_many_modules_without_bytecode() {
        let case = |count: usize, compiled: usize| {
            let sources = (0..count).fold(Tar::new(), |files, number| {
                files.file(&format!("{SITE}/big/m{number}.py"), "")
            });
            let files = (0..compiled).fold(sources, |files, number| {
                files.file(
                    &format!("{SITE}/big/__pycache__/m{number}.cpython-311.pyc"),
                    "",
                )
            });
            Case::new().python().files(files)
        };
        case(600, 0).hits(&RULE, Note, "600 of the 600 modules");
        case(600, 200).spares(&RULE);
        case(400, 0).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

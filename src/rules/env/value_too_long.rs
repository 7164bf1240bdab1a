use crate::analysis::context::Context;
use crate::analysis::startup::variable::Variable;
use crate::model::finding::Severity;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-value-too-long",
    severity: Severity::Error,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Values),
    summary: "A value cannot be passed to a process",
    docs: "\
Linux passes at most 128 KiB in one variable, and no NUL byte. With a longer one, no program in the container
starts, under any runtime. Only you can say whether the variable can go, so dropping it is a repair on request.",
    check,
};

/// The kernel's MAX_ARG_STRLEN, which counts the name, the `=` and a closing NUL.
const MOST_BYTES: usize = 128 << 10;

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for variable in Variable::all(context)
        .iter()
        .filter(|variable| variable.is_set())
    {
        let name = &variable.name;
        let value = variable.value.as_deref().unwrap_or_default();
        let length = name.len() + "=".len() + value.len() + "\0".len();
        let message = if value.contains('\0') {
            format!("`{name}` holds a zero (NUL) byte, which no variable may")
        } else if length > MOST_BYTES {
            format!("`{name}` is {length} bytes long, and Linux allows {MOST_BYTES}")
        } else {
            continue;
        };
        let fault = Fault::about(variable, message)
            .effect("every start fails, with \"argument list too long\" or \"invalid argument\"")
            .advice("keep the content in a file")
            .drop_everywhere(variable)
            .opt_in_if(true);
        faults.push(fault);
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn the_limit_is_the_kernels() {
        let case = |length: usize| Case::new().env(&[&format!("A={}", "x".repeat(length))]);
        case(MOST_BYTES - 2).hits(&RULE, Error, "131073 bytes");
        case(MOST_BYTES - 3).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

use crate::analysis::context::Context;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "env-value-too-long",
    severity: Severity::Error,
    reads: Reads::Config,
    phase: Phase::Values,
    summary: "A value cannot be passed to a process",
    docs: "\
Linux passes at most 128 KiB in one variable, and no NUL byte. With a longer one, no program in the container
starts, under any runtime. Only you can say whether the variable can go, so dropping it is a repair on request.",
    check,
};

/// The kernel's MAX_ARG_STRLEN, which counts the name, the `=` and a closing NUL.
const MOST_BYTES: usize = 128 << 10;

fn check(context: &Context) -> Vec<Fault> {
    let fault = |(name, value): (&str, &str)| {
        let problem = match name.len() + value.len() + 2 {
            _ if value.contains('\0') => "holds a NUL byte".to_owned(),
            length if length > MOST_BYTES => {
                format!("is {length} bytes long, and the kernel takes {MOST_BYTES}")
            }
            _ => return None,
        };
        let fault = Fault::in_variable(name, format!("`{name}` {problem}"))
            .effect("every start fails, with \"argument list too long\" or \"invalid argument\"");
        Some(
            fault
                .opt_in_fix(format!("drop `{name}`"), [Edit::DropVariable(name.into())])
                .advice("keep the content in a file"),
        )
    };
    context
        .image
        .env
        .variables()
        .into_iter()
        .filter_map(fault)
        .collect()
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

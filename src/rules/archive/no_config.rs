use crate::analysis::context::Context;
use crate::input::source::Form;
use crate::model::finding::Severity;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "archive-no-config",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::None,
    summary: "The input has only files, and no variables or command",
    docs: "\
`docker export` writes a container's files and nothing else: there is no manifest, Env, ENTRYPOINT or CMD.
sifready audits the files, and `fix` makes an image of them, but the program will start without its variables.
Use `docker save`, or give them back with `--set-env`.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let image = context.image;
    if image.source.form() != Form::Flat || !image.env.names().is_empty() {
        return Vec::new();
    }
    let message = "it holds only files, without the image's variables and command";
    let fault = Fault::new("archive", message)
        .effect("only its files were checked")
        .advice("use `docker save` in place of `docker export`, or pass --set-env");
    vec![fault]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn an_export_is_told_from_a_save() {
        Case::new()
            .packed(|image| image.layers[0].clone())
            .hits(&RULE, Warning, "only files");
        Case::new().spares(&RULE);
        assert_snapshot(&RULE);
    }
}

use crate::analysis::context::Context;
use crate::common::text::list;
use crate::image::launcher::paths::ACCOUNT_FILES;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "file-no-passwd",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Files,
    summary: "The image has no /etc/passwd or /etc/group",
    docs: "\
The runtime adds the caller to these files, and cannot if they are missing: every start prints warnings, and
programs that look up the user's name fail. `fix` adds minimal ones. A comment line in `/etc/passwd` keeps newer
runtimes from adding the caller, which is a note.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let missing: Vec<_> = ACCOUNT_FILES
        .into_iter()
        .filter(|(path, _)| !context.rootfs.exists(path))
        .collect();
    let names = list(missing.iter().map(|(path, _)| path), 2);
    let edits = missing.iter().map(|&(path, text)| Edit::WriteFile {
        path: path.into(),
        text,
    });
    let absent = Fault::new("/etc/passwd", format!("the image lacks {names}"))
        .effect("every start prints warnings, and the user has no name");
    let has_comment = context
        .rootfs
        .text("/etc/passwd")
        .is_some_and(|text| text.lines().any(|line| line.starts_with('#')));
    let commented = Fault::in_file(
        "/etc/passwd",
        "/etc/passwd has a comment line, so newer runtimes do not add the caller to it",
    )
    .severity(Severity::Note);
    (!missing.is_empty())
        .then(|| absent.fix(format!("add {names}"), edits))
        .into_iter()
        .chain(has_comment.then_some(commented))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn wants_both_files() {
        Case::new()
            .files(Tar::new().file("etc/.wh.group", ""))
            .hits(&RULE, Warning, "/etc/group");
        Case::new()
            .files(Tar::new().file("etc/passwd", "# users\n"))
            .hits(&RULE, Note, "comment");
        Case::new().spares(&RULE);
        assert_snapshot(&RULE);
    }
}

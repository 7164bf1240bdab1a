use crate::analysis::context::Context;
use crate::common::text::list;
use crate::image::launcher::paths::ACCOUNT_FILES;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "file-no-passwd",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Files),
    summary: "The image has no /etc/passwd or /etc/group",
    docs: "\
The runtime adds the caller to these files, and cannot if they are missing: every start prints warnings, and
programs that look up the user's name fail. `fix` adds minimal ones. A comment line in `/etc/passwd` keeps newer
runtimes from adding the caller, which is a note.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    faults.extend(missing_account_files(context));
    faults.extend(comment_in_passwd(context));
    faults
}

fn missing_account_files(context: &Context) -> Option<Fault> {
    let mut missing = Vec::new();
    let mut edits = Vec::new();
    for (path, text) in ACCOUNT_FILES {
        if !context.rootfs.exists(path) {
            missing.push(path);
            edits.push(Edit::WriteFile {
                path: path.into(),
                text: text.into(),
            });
        }
    }
    if missing.is_empty() {
        return None;
    }
    let names = list(missing, 2);
    let fault = Fault::new("/etc/passwd", format!("the image lacks {names}"))
        .effect("every start prints warnings, and the user has no name")
        .fix(format!("add {names}"), edits);
    Some(fault)
}

fn comment_in_passwd(context: &Context) -> Option<Fault> {
    let passwd = context.rootfs.text("/etc/passwd")?;
    if !passwd.lines().any(|line| line.starts_with('#')) {
        return None;
    }
    let message =
        "/etc/passwd has a comment line, so newer runtimes do not add your user name to it";
    Some(Fault::in_file("/etc/passwd", message).severity(Severity::Note))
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

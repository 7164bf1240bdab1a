use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::analysis::history::History;
use crate::analysis::index::Index;
use crate::analysis::secrets::credential::Credential;
use crate::common::text::list;
use crate::image::rootfs::tree::Id;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Rule};

pub const RULE: Rule = Rule {
    id: "file-credential",
    severity: Severity::Warning,
    reads: Reads::Files,
    phase: Phase::Files,
    summary: "A file in the image holds a credential",
    docs: "\
Files such as `.netrc`, `.git-credentials`, `.pypirc`, cloud keys and private keys are reported if their content
is a credential. Test keys inside installed packages are not. Deleting a file in a later build step does not
remove it from the earlier layer, so each finding says whether a lower layer still holds it.

A SIF from sifready holds no byte of a deleted file. An archive keeps its layers, so there a removed file stays
readable. The build step that wrote such a file may spell its content out, so no report quotes that step and `fix`
blanks it.",
    check,
};

/// The credential files that any layer put at one path.
struct Copies<'a> {
    what: &'a str,
    names: Vec<&'a PathBuf>,
    /// The layers that hold one which no longer has a name.
    buried_in: Vec<u32>,
}

fn check(context: &Context) -> Vec<Fault> {
    let mut names_by_inode: BTreeMap<Id, Vec<&PathBuf>> = BTreeMap::new();
    for (path, id) in &Index::of(context).notable {
        names_by_inode.entry(*id).or_default().push(path);
    }
    let mut by_path: BTreeMap<&Path, Copies> = BTreeMap::new();
    for (id, inode) in context.rootfs.all_inodes() {
        if let Some(Credential { what, path }) = inode.fact() {
            let names = names_by_inode.remove(&id).unwrap_or_default();
            let copies = by_path.entry(path).or_insert(Copies {
                what,
                names: Vec::new(),
                buried_in: Vec::new(),
            });
            copies.buried_in.extend(
                inode
                    .layer
                    .filter(|_| names.is_empty() && context.output.keeps_layers)
                    .map(|layer| layer + 1),
            );
            copies.names.extend(names);
        }
    }
    let mut faults: Vec<Fault> = by_path
        .into_iter()
        .filter_map(|(path, copies)| fault(path, copies))
        .collect();
    for (&step, path) in &History::of(context).with_credentials {
        let shown = path.display();
        let fault = Fault::new(
            &shown,
            format!("the build step that wrote {shown} may spell out its content"),
        )
        .severity(Severity::Note)
        .fix(
            format!("blank step {} of the build history", step + 1),
            [Edit::BlankStep(step)],
        );
        faults.push(fault);
    }
    faults
}

fn fault(
    path: &Path,
    Copies {
        what,
        names,
        buried_in,
    }: Copies,
) -> Option<Fault> {
    let (shown, layers) = (path.display(), list(&buried_in, 4));
    let present =
        |detail: String| Fault::in_file(path, format!("{shown} holds {what}")).details([detail]);
    let fault = match (names.is_empty(), buried_in.is_empty()) {
        (true, true) => return None,
        (true, false) => Fault::new(
            &shown,
            format!("{shown} is gone, but lower layer {layers} still holds {what} in it"),
        ),
        (false, true) => present("no lower layer holds another copy".into()),
        (false, false) => present(format!("lower layer {layers} still holds an earlier copy")),
    };
    let fault = fault
        .effect("everyone who can read the image has it, whatever the file's mode")
        .advice("revoke it; a SIF from `sifready fix` leaves deleted files out");
    Some(fault.opt_in_fix(
        format!("remove {shown}"),
        names.into_iter().map(|name| Edit::Remove(name.clone())),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn says_whether_a_lower_layer_holds_it() {
        let case =
            || Case::new().files(Tar::new().file("root/.netrc", "machine a login b password c"));
        case().hits(&RULE, Warning, "no lower layer");
        case().files(Tar::new().file("root/.wh..netrc", "")).hits(
            &RULE,
            Warning,
            "lower layer 2 still holds",
        );
        assert_snapshot(&RULE);
    }

    #[test]
    fn goes_by_content_and_place() {
        let key = "-----BEGIN RSA PRIVATE KEY-----\nAAAA\n";
        Case::new()
            .files(Tar::new().file("home/test/.ssh/deploy", key))
            .hits(&RULE, Warning, "private key");
        let harmless = Tar::new()
            .file("etc/ssl/ca.pem", "-----BEGIN CERTIFICATE-----")
            .file("root/.npmrc", "fund=false")
            .file(&format!("{SITE}/x/server.key"), key);
        Case::new().files(harmless).spares(&RULE);
        assert_snapshot(&RULE);
    }
}

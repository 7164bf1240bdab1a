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
    /// The names that they have in the image now.
    names: Vec<&'a PathBuf>,
    /// The layers, counted from 1, that hold a copy which no longer has a name.
    lower_layers: Vec<u32>,
}

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (path, copies) in copies_by_path(context) {
        faults.extend(readable_credential(path, &copies));
    }
    for (&step, path) in &History::of(context).credential_steps {
        faults.push(revealing_step(step, path));
    }
    faults
}

fn copies_by_path<'c>(context: &'c Context) -> BTreeMap<&'c Path, Copies<'c>> {
    let mut names_by_inode: BTreeMap<Id, Vec<&PathBuf>> = BTreeMap::new();
    for (path, id) in &Index::of(context).notable {
        names_by_inode.entry(*id).or_default().push(path);
    }

    let mut by_path: BTreeMap<&Path, Copies> = BTreeMap::new();
    for (id, inode) in context.rootfs.all_inodes() {
        let Some(Credential { what, path }) = inode.fact() else {
            continue;
        };
        let copies = by_path.entry(path).or_insert(Copies {
            what,
            names: Vec::new(),
            lower_layers: Vec::new(),
        });
        if let Some(names) = names_by_inode.remove(&id) {
            copies.names.extend(names);
        } else if context.output.keeps_layers
            && let Some(layer) = inode.layer
        {
            copies.lower_layers.push(layer + 1);
        }
    }
    by_path
}

/// Nothing where no copy can be read any more.
fn readable_credential(path: &Path, copies: &Copies) -> Option<Fault> {
    let shown = path.display();
    let what = copies.what;
    let layers = list(&copies.lower_layers, 4);
    let is_present = !copies.names.is_empty();
    let is_in_a_lower_layer = !copies.lower_layers.is_empty();

    let fault = if is_present {
        let fault = Fault::in_file(path, format!("{shown} holds {what}"));
        if is_in_a_lower_layer {
            fault.detail(format!("lower layer {layers} still holds an earlier copy"))
        } else {
            fault.detail("no lower layer holds another copy")
        }
    } else if is_in_a_lower_layer {
        let message = format!("{shown} is gone, but lower layer {layers} still holds {what} in it");
        Fault::new(&shown, message)
    } else {
        return None;
    };

    let edits = copies.names.iter().map(|&name| Edit::Remove(name.clone()));
    let fault = fault
        .effect("everyone who can read the image has it, whatever the file's mode")
        .advice("revoke it; a SIF from `sifready fix` leaves deleted files out")
        .opt_in_fix(format!("remove {shown}"), edits);
    Some(fault)
}

fn revealing_step(step: usize, path: &Path) -> Fault {
    let shown = path.display();
    let message = format!("the build step that wrote {shown} may spell out its content");
    let description = format!("blank step {} of the build history", step + 1);
    Fault::new(shown, message)
        .severity(Severity::Note)
        .fix(description, [Edit::BlankStep(step)])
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

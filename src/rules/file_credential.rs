use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Fault, Reads, Rule};
use crate::analysis::Context;
use crate::edit::Edit;
use crate::facts::Facts;
use crate::finding::Severity;
use crate::text::list;

pub const RULE: Rule = Rule {
    id: "file-credential",
    severity: Severity::Warning,
    reads: Reads::Files,
    summary: "A file in the image holds a credential",
    docs: "\
Files such as `.netrc`, `.git-credentials`, `.pypirc`, cloud keys and private keys are reported if their content
is a credential. Test keys inside installed packages are not. Deleting a file in a later build step does not
remove it from the earlier layer, so each finding says whether a lower layer still holds it.

A SIF from sifready holds no byte of a deleted file. An archive keeps its layers, so there a removed file stays
readable.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let rootfs = context.rootfs;
    let mut by_path: BTreeMap<&Path, Vec<_>> = BTreeMap::new();
    for (id, inode) in rootfs.all_inodes() {
        if let Some(Facts::Credential { what, path }) = inode.facts() {
            let names: Vec<&PathBuf> =
                context.index().notable.iter().filter(|(_, named)| *named == id).map(|(path, _)| path).collect();
            by_path.entry(path).or_default().push((*what, names, inode.layer.unwrap_or(0) + 1));
        }
    }
    let fault =
        |(path, copies): (&Path, Vec<(&str, Vec<&PathBuf>, u32)>)| {
            let names: Vec<&PathBuf> = copies.iter().flat_map(|(_, names, _)| names).copied().collect();
            let buried: Vec<u32> = copies
                .iter()
                .filter(|(_, names, _)| names.is_empty() && context.subject.keeps_layers)
                .map(|copy| copy.2)
                .collect();
            let (shown, what, layers) = (path.display(), copies[0].0, list(&buried, 4));
            let fault = match (names.is_empty(), buried.is_empty()) {
                (true, true) => return None,
                (true, false) => Fault::new(
                    shown,
                    format!(
                        "{} was deleted or replaced, but lower layer {layers} still holds {what} in it",
                        path.display()
                    ),
                ),
                (false, true) => {
                    Fault::in_file(path, format!("{shown} holds {what}")).details(["no lower layer holds another copy"])
                }
                (false, false) => Fault::in_file(path, format!("{shown} holds {what}"))
                    .details([format!("lower layer {layers} still holds an earlier copy")]),
            };
            let fault = fault
                .effect("everyone who can read the image has it, whatever the file's mode")
                .advice("revoke it; a SIF from `sifready fix` leaves deleted files out");
            Some(fault.opt_in_fix(
                format!("remove {}", path.display()),
                names.into_iter().map(|name| Edit::Remove(name.clone())),
            ))
        };
    by_path.into_iter().filter_map(fault).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn says_whether_a_lower_layer_holds_it() {
        let case = || Case::new().files(Tar::new().file("root/.netrc", "machine a login b password c"));
        case().hits(&RULE, Warning, "no lower layer");
        case().files(Tar::new().file("root/.wh..netrc", "")).hits(&RULE, Warning, "lower layer 2 still holds");
    }

    #[test]
    fn goes_by_content_and_place() {
        let key = "-----BEGIN RSA PRIVATE KEY-----\nAAAA\n";
        Case::new().files(Tar::new().file("home/a/.ssh/deploy", key)).hits(&RULE, Warning, "private key");
        let harmless = Tar::new()
            .file("etc/ssl/ca.pem", "-----BEGIN CERTIFICATE-----")
            .file("root/.npmrc", "fund=false")
            .file(&format!("{SITE}/x/server.key"), key);
        Case::new().files(harmless).spares(&RULE);
    }
}

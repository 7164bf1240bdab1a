use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::analysis::context::Context;
use crate::analysis::history::History;
use crate::analysis::index::Index;
use crate::analysis::needs::Need;
use crate::analysis::secrets::credential::Credential;
use crate::analysis::startup::references::References;
use crate::common::text::list;
use crate::formats::shell::quote::quote_if_needed;
use crate::image::rootfs::tree::Id;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "file-credential",
    severity: Severity::Warning,
    reads: Reads::Files,
    repairs: Repairs::ByDefault(Phase::Files),
    summary: "A file in the image holds a credential",
    docs: "\
Files such as `.netrc`, `.git-credentials`, `.pypirc`, cloud keys and private keys are reported if their content
is a credential. Test keys inside installed packages are not. `fix` leaves such a file out of every kind of output, and also any copy that a lower layer holds although a later
build step deleted it. Bind your own at run time: `--bind ~/.netrc:/root/.netrc`.

A file stays if you added it by its own name, or if the command, a start-up script or a variable names it. The output
can then be read only by its owner. `--ignore file-credential` keeps them all, on the same terms. The build step that wrote such a file may spell its content out, so no report quotes that step and `fix`
blanks it.",
    check,
};

/// The credential files that any layer put at one path.
struct Copies<'a> {
    what: &'a str,
    /// The names that they have in the image now.
    names: Vec<&'a PathBuf>,
    /// The copies that no longer have a name, each with its layer, counted from 1.
    in_lower_layers: Vec<(Id, u32)>,
    /// The copies that still have one.
    present: Vec<Id>,
}

fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (path, copies) in copies_by_path(context) {
        faults.extend(readable_credential(context, path, &copies));
    }
    for (&step, path) in &History::of(context).credential_steps {
        faults.push(revealing_step(step, path));
    }
    faults
}

/// Groups the credential files of all layers by the path that their layer gave them.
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
            in_lower_layers: Vec::new(),
            present: Vec::new(),
        });
        if let Some(names) = names_by_inode.remove(&id) {
            copies.names.extend(names);
            copies.present.push(id);
        } else if context.output.keeps_layers
            && !context.rootfs.erased.contains(&id)
            && let Some(layer) = inode.layer
        {
            copies.in_lower_layers.push((id, layer + 1));
        }
    }
    by_path
}

/// Makes the fault of a file that can be read from the image or its layers. Returns `None` if no copy is left.
fn readable_credential(context: &Context, path: &Path, copies: &Copies) -> Option<Fault> {
    let (shown, what) = (path.display(), copies.what);
    let layers = list(copies.in_lower_layers.iter().map(|(_, layer)| layer), 4);
    let mut edits: Vec<Edit> = copies
        .in_lower_layers
        .iter()
        .map(|(id, _)| Edit::Erase(*id))
        .collect();
    let effect = "everyone who can read the image has it, whatever the file's permissions";

    if copies.names.is_empty() {
        let message = format!(
            "{shown} was deleted, but the image's layer {layers} still has it, with {what}"
        );
        let fault = Fault::new(&shown, message)
            .effect(effect)
            .advice("revoke it");
        return (!edits.is_empty())
            .then(|| fault.fix(format!("erase the deleted {shown} from its layer"), edits));
    }

    let mut fault = Fault::in_file(path, format!("{shown} holds {what}")).effect(effect);
    if !edits.is_empty() {
        fault = fault.detail(format!(
            "the image's layer {layers} still holds an earlier copy"
        ));
    }
    edits.extend(
        copies
            .names
            .iter()
            .map(|&name| Edit::LeaveOut(name.clone())),
    );
    edits.extend(copies.present.iter().map(|id| Edit::Erase(*id)));

    let bind = format!("--bind FILE:{}", quote_if_needed(&path.to_string_lossy()));
    let description =
        format!("leave out {shown}, which holds {what}; if the job needs it, run with {bind}");
    let reason_to_stay = copies
        .names
        .iter()
        .find_map(|name| why_it_stays(context, name));
    Some(
        fault
            .details(&reason_to_stay)
            .advice(format!(
                "revoke it if the image was shared, and give the job its own with {bind}"
            ))
            .fix(description, edits)
            .opt_in_if(reason_to_stay.is_some()),
    )
}

/// Returns why the job is known to need the file, or `None` if it can be left out.
fn why_it_stays(context: &Context, path: &Path) -> Option<String> {
    if context.image.is_added_by_name(path) {
        return Some("it stays, since you added it by name".into());
    }
    let id = context.rootfs.find(path);
    let need = Need::all(context)
        .iter()
        .find(|need| context.rootfs.find(&need.path) == id);
    if let Some(need) = need {
        return Some(format!("it stays, since {} names it", need.reason));
    }
    let is_named = References::of(context).mention_file(path);
    is_named.then(|| "it stays, since the start-up names it".into())
}

/// Makes the note on a build step that may spell out a credential file's content.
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
        case().hits(&RULE, Warning, "leave out /root/.netrc");
        case().files(Tar::new().file("root/.wh..netrc", "")).hits(
            &RULE,
            Warning,
            "layer 2 still has it",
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

    #[test]
    fn a_file_that_the_job_names_stays() {
        let key =
            || Case::new().files(Tar::new().file("app/tls.key", "-----BEGIN PRIVATE KEY-----\n"));
        let stays = |case: Case| case.safely_fixed(&RULE).rootfs.exists("/app/tls.key");
        assert!(!stays(key()));
        assert!(stays(key().env(&["KEY_FILE=/app/tls.key"])));
        assert!(stays(
            key().config("Cmd", json!(["sh", "--key=/app/tls.key"]))
        ));
    }

    #[test]
    fn a_projects_settings_are_told_from_their_templates() {
        let token = "Zq8xT3vLp9Wm4Kd7";
        for (path, text, is_one) in [
            ("app/.env.local", format!("db_password = {token}"), true),
            (
                "app/prod.env",
                format!("export OPENAI_API_KEY='{token}'"),
                true,
            ),
            (
                "app/.git/modules/a/config",
                format!("[remote \"origin\"]\nurl = https://me:{token}@h/a"),
                true,
            ),
            (
                "app/requirements-dev.txt",
                format!("-i https://h/t/{token}/simple"),
                true,
            ),
            ("app/.env.example", format!("API_KEY={token}"), false),
            (
                "app/.env",
                "BATCH_SIZE=32\nAPI_KEY=${API_KEY}".into(),
                false,
            ),
            (
                "app/requirements.txt",
                "-i https://${USER}:${TOKEN}@h/simple".into(),
                false,
            ),
        ] {
            let kept = Case::new()
                .files(Tar::new().file(path, text))
                .safely_fixed(&RULE)
                .rootfs
                .exists(path);
            assert_eq!(kept, !is_one, "{path}");
        }
    }
}

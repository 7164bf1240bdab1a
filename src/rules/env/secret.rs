use std::collections::BTreeSet;

use crate::analysis::context::Context;
use crate::analysis::secrets::{REMOVED, Secret, SecretPlace, without_url_logins};
use crate::analysis::startup::references::References;
use crate::common::text::list;
use crate::model::finding::Severity;
use crate::repair::edit::Edit;
use crate::repair::plan::Phase;
use crate::rules::fault::Fault;
use crate::rules::rule::{Reads, Repairs, Rule};

pub const RULE: Rule = Rule {
    id: "env-secret",
    severity: Severity::Warning,
    reads: Reads::Config,
    repairs: Repairs::ByDefault(Phase::Secrets),
    summary: "A token or password is in the image's metadata",
    docs: "\
Anyone who can read the image can read its Env, labels and build history, and a SIF keeps them too. A value
counts as a secret if it has the shape of a known token, is a password in a URL, or stands under a name that
ends in a word such as `TOKEN`, `PASSWORD` or `API_KEY`. `GPG_KEY`, `TOKENIZERS_PARALLELISM` and
`*_PASSWORD_FILE` do not.

Every report masks the value. `fix` drops the variable or its whole `export`, or takes the login out of a URL, and
replaces the value with `[removed]` in the rest of the metadata. A definition file then builds from a repaired copy of the image. Revoke the secret either way.

Two cases wait for a request. A secret that the command or a start-up script uses may be a server's own password,
and would become empty or a known text. And a value that only a name such as `DB_SECRET` suggests may be a mere
name, so other values that hold it are not touched by default. An output that still holds a secret can be read
only by its owner.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let keep_env = &context.repairs.keep_env;
    let mut faults = Vec::new();
    for secret in Secret::all(context) {
        let is_kept = secret.variables().any(|name| keep_env.matches(name));
        if !is_kept {
            faults.push(fault(context, secret));
        }
    }
    faults
}

fn fault(context: &Context, secret: &Secret) -> Fault {
    let name = secret.name();
    let places = list(place_names(secret), 4);
    let fault = Fault::in_variable(name, format!("`{name}` is a secret, readable in {places}"))
        .effect("everyone who can read the image or its SIF has it")
        .advice("revoke it, and pass it at run time with --env");

    let removal = format!("remove the secret `{name}`");
    let edits = edits(context, secret);
    if is_in_code(secret) {
        let consequence = format!("the command then uses the known text {REMOVED} in its place");
        fault.opt_in_fix(format!("{removal}; {consequence}"), edits)
    } else if is_read_at_startup(context, secret) {
        let consequence = "start-up then reads it as empty unless you pass it";
        fault.opt_in_fix(format!("{removal}; {consequence}"), edits)
    } else if secret.is_guess() && !secret.copies.iter().all(SecretPlace::is_record) {
        fault.opt_in_fix(
            format!("{removal}, and the other values that hold it"),
            edits,
        )
    } else {
        fault.fix(removal, edits)
    }
}

fn place_names(secret: &Secret) -> BTreeSet<String> {
    let mut names: BTreeSet<String> = secret.everywhere().map(SecretPlace::to_string).collect();
    // Env, the command and the labels are copies of the config's, and need not be named twice.
    let is_in_a_copy = secret.everywhere().any(|place| {
        matches!(
            place,
            SecretPlace::Variable(_) | SecretPlace::Command | SecretPlace::Label
        )
    });
    if is_in_a_copy {
        names.remove(&SecretPlace::Config.to_string());
    }
    names
}

fn is_in_code(secret: &Secret) -> bool {
    secret
        .everywhere()
        .any(|place| matches!(place, SecretPlace::Command | SecretPlace::Code(_)))
}

fn is_read_at_startup(context: &Context, secret: &Secret) -> bool {
    secret
        .variables()
        .any(|name| References::of(context).contains(name))
}

/// Returns the edits that remove a secret from each place that holds it.
fn edits(context: &Context, secret: &Secret) -> Vec<Edit> {
    let mut edits = Vec::new();
    for place in secret.everywhere().cloned() {
        match place {
            SecretPlace::Variable(name) => edits.push(edit_of_variable(context, secret, name)),
            SecretPlace::Export { script, name } if secret.is_url_login() => {
                edits.push(Edit::DropUrlLogins { script, name });
            }
            SecretPlace::Export { script, name } => edits.push(Edit::DropExport { script, name }),
            SecretPlace::LowerLayer(id) => edits.push(Edit::Erase(id)),
            _ => {}
        }
    }
    let is_redactable = |place: &SecretPlace| {
        !matches!(
            place,
            SecretPlace::LowerLayer(_) | SecretPlace::OwnDefinition
        )
    };
    if secret.everywhere().any(is_redactable) {
        edits.push(Edit::Redact(secret.matches.clone()));
    }
    edits
}

/// Makes the edit that removes a secret from a variable.
/// It takes the logins out of the variable's URLs if that is enough, and otherwise drops the variable.
fn edit_of_variable(context: &Context, secret: &Secret, name: String) -> Edit {
    if let Some(value) = context.image.env.get(&name) {
        let cleaned = without_url_logins(value);
        if !cleaned.contains(secret.value()) && !name.contains(secret.value()) {
            return Edit::SetVariable(name, cleaned);
        }
    }
    Edit::DropVariable(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn finds_secrets_by_name_and_by_shape() {
        let token = format!("hf_{}", "aB3".repeat(11));
        for entry in [
            format!("X={token}"),
            "DB_PASSWORD=postgres".into(),
            "URL=https://me:s3cret@host/x".into(),
            "OPTS=-Ddb.password=abcd".into(),
        ] {
            let finding = Case::new().env(&[&entry]).hits(
                &RULE,
                Warning,
                "readable in the image's variables",
            );
            assert!(
                ![&token, "postgres", "s3cret", "abcd"]
                    .iter()
                    .any(|value| format!("{finding:?}").contains(value))
            );
        }
        Case::new()
            .config("Labels", json!({"db.password": "weak"}))
            .hits(&RULE, Warning, "a label");
        Case::new()
            .history(&["|1 API_KEY=k3y4k3y4k3y4 /bin/sh -c make"])
            .hits(&RULE, Warning, "build history");
        assert_snapshot(&RULE);
    }

    #[test]
    fn spares_what_only_sounds_like_one() {
        let harmless = [
            "GPG_KEY=A035C8C19219BA821ECEA86B64E628F8D684696D",
            "TOKENIZERS_PARALLELISM=false",
            "MAX_TOKENS=100000000",
            "EOS_TOKEN=</s>",
            "DB_PASSWORD_FILE=/run/secrets/db",
            "API_KEY=",
            "HF_TOKEN=${HF_TOKEN}",
            "PWD=work",
            "FIRST_PASS=fast",
            "MYSQL_ALLOW_EMPTY_PASSWORD=enabled",
            "SIGNING_SECRET=/run/secrets/signing",
            "URL=https://host:8080/a@b",
        ];
        Case::new()
            .env(&harmless)
            .history(&["RUN adduser --disabled-password appuser && curl -u $USER:$PW x"])
            .spares(&RULE);
    }

    /// Neither a finding nor the repaired config may hold this part of a secret from Env or a build step.
    #[track_caller]
    fn assert_gone(part: &str, env: &[&str], step: &str) {
        let case = Case::new().env(env).history(&[step]);
        let config = String::from_utf8(case.fixed(&RULE).config.bytes()).unwrap();
        assert!(!config.contains(part), "{config}");
        let findings = format!("{:?}", case.findings());
        assert!(!findings.contains(part), "{findings}");
    }

    #[test]
    fn no_part_of_a_secret_stays_in_a_report_or_the_config() {
        assert_gone(
            "T3vL",
            &["DB_PASSWORD=Zq8xT3vLp9Wm", "DSN=host=db pw Zq8xT3vLp9Wm"],
            "",
        );
        assert_gone(
            "T3vL",
            &["DB_PASSWORD=Zq8x;T3vLp9Wm"],
            "ENV DB_PASSWORD=Zq8x;T3vLp9Wm",
        );
        assert_gone(
            "T3vL",
            &["A_TOKEN=abc12345", "B_TOKEN_2=abc12345T3vLp9Wm"],
            "ENV A_TOKEN=abc12345 B_TOKEN_2=abc12345T3vLp9Wm",
        );
        assert_gone(
            "sunshine",
            &["DB_PASSWORD=sunshine"],
            "ENV DB_PASSWORD sunshine",
        );
        assert_gone("T3vL", &["HF_TOKEN abcZq8xT3vLp9Wm"], "");
        let aws = format!("AWS_SECRET_ACCESS_KEY=/{}", "Zq8xT3vLp9Wm/".repeat(3));
        assert_gone("T3vL", &[&aws], "");
        assert_gone(
            "T3vL",
            &["INDEX=https://me@corp.example:T3vL@host/simple"],
            "",
        );
        assert_gone("T3vL", &[r#"CONF={"password": "T3vL"}"#], "");
        assert_gone("T3vL", &[], "RUN curl -f -u bob:T3vL https://host");

        let in_command = Case::new().config("Cmd", json!(["sh", "--password", "T3vL"]));
        assert_eq!(in_command.fixed(&RULE).command.cmd[2], "[removed]");
    }

    #[test]
    fn a_replaced_script_is_erased_from_its_layer() {
        let script = |text| Tar::new().file(".singularity.d/env/91-environment.sh", text);
        let case = Case::new()
            .files(script("export DB_PASSWORD=sunshine"))
            .files(script(""));
        case.hits(&RULE, Warning, "a replaced script");
        assert_eq!(case.safely_fixed(&RULE).rootfs.erased.len(), 1);
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_weak_password_is_removed_only_where_it_is_one() {
        let fixed = Case::new()
            .env(&[
                "DB_PASSWORD=postgres",
                "DATA=/var/postgres",
                "URL=https://me:s3cret@host/x",
            ])
            .fixed(&RULE);
        assert_eq!(
            fixed.env.variables()[1..],
            [("DATA", "/var/postgres"), ("URL", "https://host/x")]
        );
    }

    #[test]
    fn a_secret_that_start_up_uses_waits_for_a_request() {
        let is_safe = |case: Case| case.hits(&RULE, Warning, "is a secret").fix.unwrap().safe;
        let with_token = || Case::new().env(&["SERVER_TOKEN=Zq8xT3vLp9Wm"]);
        let entry = Tar::new().program("entry", "#!/bin/sh\nexec serve \"$SERVER_TOKEN\"\n");
        assert!(is_safe(with_token()));
        assert!(!is_safe(with_token().config(
            "Cmd",
            json!(["sh", "-c", "serve --auth=$SERVER_TOKEN"])
        )));
        assert!(!is_safe(
            with_token().files(entry).config("Cmd", json!(["/entry"]))
        ));
        assert!(!is_safe(
            Case::new().config("Cmd", json!(["serve", "--App.token=Zq8xT3vLp9Wm"]))
        ));
        assert_snapshot(&RULE);
    }

    #[test]
    fn a_guess_from_a_name_changes_no_other_value_by_default() {
        let is_safe = |entry| {
            let case = Case::new().env(&[entry, "WANTED=prod-db-credentials-2024"]);
            case.hits(&RULE, Warning, "is a secret").fix.unwrap().safe
        };
        assert!(!is_safe("DB_SECRET=prod-db-credentials-2024"));
        assert!(is_safe("DB_PASSWORD=prod-db-credentials-2024"));
        assert_snapshot(&RULE);
    }

    #[test]
    fn an_export_goes_whole() {
        let path = "/.singularity.d/env/90-environment.sh";
        let script = "export A=1\nexport DB_PASSWORD=sunshine\n# DB_PASSWORD=sunshine\nexport U=\"https://me:s3cret@h/$A\"\n";
        let case = Case::new()
            .files(Tar::new().file(&path[1..], script))
            .sandbox();
        assert!(
            case.findings()
                .iter()
                .filter(|found| found.rule == RULE.id)
                .all(|found| found.fix.as_ref().unwrap().safe)
        );
        assert_eq!(
            case.fixed(&RULE).rootfs.text(path).unwrap(),
            "export A=1\n# DB_PASSWORD=[removed]\nexport U=\"https://h/$A\"\n"
        );
    }

    #[test]
    fn a_weak_password_goes_from_a_health_check_and_a_dsn() {
        let case = Case::new()
            .env(&["DB_PASSWORD=sunshine", "DSN=app:sunshine@db/data"])
            .config(
                "Healthcheck",
                json!({"Test": ["CMD", "ping", "--password", "moonlight"]}),
            );
        let config = String::from_utf8(case.fixed(&RULE).config.bytes()).unwrap();
        assert!(
            !config.contains("sunshine") && !config.contains("moonlight"),
            "{config}"
        );
    }
}

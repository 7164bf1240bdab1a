use std::collections::{BTreeMap, BTreeSet};

use super::{Fault, Reads, Rule};
use crate::analysis::Context;
use crate::analysis::secrets::{Secret, without_url_logins};
use crate::edit::Edit;
use crate::finding::Severity;
use crate::text::list;

pub const RULE: Rule = Rule {
    id: "env-secret",
    severity: Severity::Warning,
    reads: Reads::Config,
    summary: "A token or password is in the image's metadata",
    docs: "\
Anyone who can read the image can read its Env, labels and build history, and a SIF keeps them too. A value
counts as a secret if it has the shape of a known token, is a password in a URL, or stands under a name that
ends in a word such as `TOKEN`, `PASSWORD` or `API_KEY`. `GPG_KEY`, `TOKENIZERS_PARALLELISM` and
`*_PASSWORD_FILE` do not.

Every report masks the value. `fix` drops the variable, or takes the login out of a URL, and replaces the value
with `[removed]` everywhere else in the metadata. A definition file cannot do that: the runtime embeds the
original config. Revoke the secret either way.",
    check,
};

fn check(context: &Context) -> Vec<Fault> {
    let is_kept = |secret: &Secret| secret.variable.as_ref().is_some_and(|name| context.wishes.keep_env.matches(name));
    let kept: BTreeSet<&str> =
        context.secrets().iter().filter(|secret| is_kept(secret)).map(|secret| secret.found.value.as_str()).collect();
    let mut by_value: BTreeMap<&str, Vec<&Secret>> = BTreeMap::new();
    for secret in context.secrets().iter().filter(|secret| !kept.contains(secret.found.value.as_str())) {
        by_value.entry(&secret.found.value).or_default().push(secret);
    }
    // The longest first, since one secret may begin with another.
    let mut groups: Vec<Vec<&Secret>> = by_value.into_values().collect();
    groups.sort_by_key(|found| std::cmp::Reverse(found[0].found.value.len()));
    groups.iter().map(|found| fault(context, found)).collect()
}

fn fault(context: &Context, found: &[&Secret]) -> Fault {
    let (name, value) = (&found[0].found.name, &found[0].found.value);
    // Env is a copy of the config's, and need not be named twice.
    let places: BTreeSet<&str> = found
        .iter()
        .map(|secret| secret.place.as_str())
        .filter(|place| *place != "the config" || found[0].place != "Env")
        .collect();
    let in_env = found.iter().filter_map(|secret| secret.variable.clone()).map(|variable| {
        match context.subject.env.get(&variable).map(without_url_logins).filter(|rest| !rest.contains(value)) {
            Some(rest) => Edit::SetVariable(variable, rest),
            None => Edit::DropVariable(variable),
        }
    });
    let removable: Vec<Secret> = found.iter().filter(|secret| secret.is_removable).copied().cloned().collect();
    let edits = in_env.chain((!removable.is_empty()).then_some(Edit::Redact(removable)));
    Fault::in_variable(name, format!("`{name}` is a secret, readable in {}", list(places, 4)))
        .effect("everyone who can read the image or its SIF has it")
        .fix(format!("remove the secret `{name}`"), edits)
        .advice("revoke it, and pass it at run time with --env")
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
            let finding = Case::new().env(&[&entry]).hits(&RULE, Warning, "readable in Env");
            assert!(![&token, "postgres", "s3cret", "abcd"].iter().any(|value| format!("{finding:?}").contains(value)));
        }
        Case::new().config("Labels", json!({"db.password": "weak"})).hits(&RULE, Warning, "a label");
        Case::new().history(&["|1 API_KEY=k3y4k3y4k3y4 /bin/sh -c make"]).hits(&RULE, Warning, "build history");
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

    #[test]
    fn no_part_of_a_secret_stays_in_a_report_or_the_config() {
        let aws = format!("AWS_SECRET_ACCESS_KEY=/{}", "Zq8xT3vLp9Wm/".repeat(3));
        let cases: [(&[&str], &str, &str); 9] = [
            (&["DB_PASSWORD=Zq8xT3vLp9Wm", "DSN=host=db pw Zq8xT3vLp9Wm"], "", "T3vL"),
            (&["DB_PASSWORD=Zq8x;T3vLp9Wm"], "ENV DB_PASSWORD=Zq8x;T3vLp9Wm", "T3vL"),
            (
                &["A_TOKEN=abc12345", "B_TOKEN_2=abc12345T3vLp9Wm"],
                "ENV A_TOKEN=abc12345 B_TOKEN_2=abc12345T3vLp9Wm",
                "T3vL",
            ),
            (&["DB_PASSWORD=sunshine"], "ENV DB_PASSWORD sunshine", "sunshine"),
            (&["HF_TOKEN abcZq8xT3vLp9Wm"], "", "T3vL"),
            (&[&aws], "", "T3vL"),
            (&["INDEX=https://me@corp.example:T3vL@host/simple"], "", "T3vL"),
            (&[r#"CONF={"password": "T3vL"}"#], "", "T3vL"),
            (&[], "RUN curl -f -u bob:T3vL https://host", "T3vL"),
        ];
        for (env, step, part) in cases {
            let case = Case::new().env(env).history(&[step]);
            let config = String::from_utf8(case.fixed(&RULE).source.config.bytes()).unwrap();
            assert!(!config.contains(part) && !format!("{:?}", case.findings()).contains(part), "{config}");
        }
        assert_eq!(
            Case::new().config("Cmd", json!(["sh", "--password", "T3vL"])).fixed(&RULE).command.cmd[2],
            "[removed]"
        );
    }

    #[test]
    fn a_replaced_script_is_still_in_its_layer() {
        let script = |text| Tar::new().file(".singularity.d/env/91-environment.sh", text);
        assert_eq!(
            Case::new()
                .files(script("export DB_PASSWORD=sunshine"))
                .files(script(""))
                .hits(&RULE, Warning, "lower layer")
                .fix,
            None
        );
    }

    #[test]
    fn a_weak_password_is_removed_only_where_it_is_one() {
        let fixed = Case::new()
            .env(&["DB_PASSWORD=postgres", "DATA=/var/postgres", "URL=https://me:s3cret@host/x"])
            .fixed(&RULE);
        assert_eq!(fixed.env.variables()[1..], [("DATA", "/var/postgres"), ("URL", "https://host/x")]);
    }
}

//! The sample's reports and outputs, byte for byte. After a change that is meant, run `INSTA_UPDATE=always cargo test`.

use regex::Regex;

use crate::support::images::sha256;
use crate::support::sample;
use crate::support::workspace::Workspace;

fn workspace() -> Workspace {
    let work = Workspace::new();
    work.write("sample.tar", sample::archive())
        .write("broken.tar", "not an image");
    work
}

#[test]
fn the_four_report_formats() {
    let work = workspace();
    let user = work.shell("id -nu || true").stdout;
    let user = regex::escape(user.trim());
    let owner = Regex::new(&format!(r#"("owner": "|<td>|owned by ){user}\b"#)).unwrap();
    let date = Regex::new(r"\b\d{4}-\d\d-\d\d\b").unwrap();
    let report = |format: &str| {
        let check = work
            .run(&format!(
                "check sample.tar broken.tar --site lumi --format {format}"
            ))
            .exits(2);
        let text = check.stdout.replace(env!("CARGO_PKG_VERSION"), "VERSION");
        let text = date.replace_all(&text, "DATE");
        owner.replace_all(&text, "${1}OWNER").into_owned()
    };
    insta::assert_snapshot!("text", report("text"));
    insta::assert_snapshot!("text_verbose", report("text --verbose"));
    insta::assert_snapshot!("json", report("json"));
    // One tag a line, whatever white space the page has between them.
    let page: Vec<String> = report("html")
        .split_inclusive('>')
        .map(|part| part.trim_matches('\n').to_owned())
        .collect();
    insta::assert_snapshot!("html", page.join("\n"));

    // The rules' own pages are pinned in docs/rules.md, so one stands for all.
    let mut sarif: serde_json::Value = serde_json::from_str(&report("sarif")).unwrap();
    sarif["runs"][0]["tool"]["driver"]["rules"]
        .as_array_mut()
        .unwrap()
        .truncate(1);
    insta::assert_snapshot!("sarif", format!("{sarif:#}"));
}

#[test]
fn the_three_outputs() {
    let work = workspace();
    let mut pinned = String::new();
    for output in ["out.sif", "out.tar", "out.def"] {
        pinned += &work
            .run(&format!("fix sample.tar -o {output} --site adastra"))
            .exits(0)
            .stdout;
        pinned += &format!("sha256 {}\n\n", sha256(&work.read(output)));
    }
    insta::assert_snapshot!("outputs", pinned);
}

#[test]
fn every_rule_has_a_snapshot() {
    let snapshots: Vec<_> = std::fs::read_dir("src/rules/snapshots")
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    for rule in sifready::rules() {
        let start = format!("{}.", rule.id());
        assert!(
            snapshots
                .iter()
                .any(|name| name.to_string_lossy().starts_with(&start)),
            "{}",
            rule.id()
        );
    }
}

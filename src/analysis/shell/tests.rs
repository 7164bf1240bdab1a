//! The evaluator against the table of scripts, and against this machine's `sh` on generated ones.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::evaluator::{Evaluator, Purpose};
use super::event::Action;
use crate::analysis::mounts::Mounts;
use crate::analysis::startup::environment::Environment;
use crate::analysis::startup::invocation::Trace;
use crate::image::Image;
use crate::image::launcher::script_name::ScriptName;
use crate::testing::{Case, ElfFile, seeded, shell};

fn image() -> Image {
    let programs = ["env", "cat", "id", "tr", "mkdir"];
    let files = programs.iter().fold(shell::files(), |files, name| {
        files.program(&format!("usr/bin/{name}"), ElfFile::program().bytes())
    });
    Case::new().files(files).env(&shell::ENV).read().1
}

/// The value of `R` after an Env script, if the evaluator knows it.
fn value_after(image: &Image, script: &str) -> Option<String> {
    let mut shell = Evaluator::new(
        Mounts::anywhere(image),
        Purpose::Variables,
        Environment::evaluate(image).state,
    );
    shell.source_text(ScriptName::Command, script);
    shell
        .state
        .variable("R")
        .expansion()
        .known()
        .map(String::from)
}

fn evaluator_after<'a>(image: &'a Image, line: &str) -> Evaluator<'a> {
    let mut shell = Evaluator::new(
        Mounts::anywhere(image),
        Purpose::Programs,
        Environment::evaluate(image).state,
    );
    shell.start_line(line);
    shell
}

#[test]
fn values_are_those_of_the_table() {
    let (image, table) = (image(), shell::table());
    let known = table
        .values
        .into_iter()
        .map(|(script, value)| (script, Some(value)));
    let cases = known.chain(table.unknown.into_iter().map(|script| (script, None)));
    let found = cases.map(|(script, value)| (value_after(&image, &script), value, script));
    let wrong: Vec<_> = found.filter(|(found, value, _)| found != value).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn starts_are_those_of_the_table() {
    let image = image();
    for (script, wanted) in shell::table().starts {
        let mut lines = Vec::new();
        for event in evaluator_after(&image, &script).events {
            if let Action::Start(start) = event.action
                && start.program.starts_with("/opt/t/bin")
            {
                assert!(event.is_certain, "{script}");
                let arguments: String = start
                    .arguments
                    .all_known()
                    .unwrap()
                    .iter()
                    .map(|word| format!(" [{word}]"))
                    .collect();
                lines.push(format!(
                    "{}{arguments}",
                    start.program.file_name().unwrap().display()
                ));
            }
        }
        assert_eq!(lines.join("; "), wanted, "{script}");
    }
}

#[test]
fn a_missing_program_is_fatal_where_the_table_says() {
    let (image, table) = (image(), shell::table());
    let fails = |script: &String| {
        let trace = Trace::of(
            &image.rootfs,
            &evaluator_after(&image, script).events,
            "",
            true,
        );
        trace.absent.iter().any(|absent| absent.is_fatal)
    };
    let wrong: Vec<_> = table
        .lacking
        .iter()
        .filter(|script| !fails(script))
        .chain(table.working.iter().filter(|script| fails(script)))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn word() -> impl Strategy<Value = String> {
    let pieces = [
        "a",
        "b.c",
        ":",
        "/",
        "' '",
        "\"\"",
        "\\ ",
        "$A",
        "$B",
        "${R}",
        "\"$A\"",
        "\"$B x\"",
        "$E",
        "${A:-d e}",
        "\"${B-d}\"",
        "${A:+p}",
        "${B:=q}",
        "${A%.*}",
        "${B#?}",
        "${E##* }",
        "$1",
        "\"$*\"",
        "$#",
        "$(echo $A)",
        "\"$(echo \"$B\")\"",
    ];
    prop::collection::vec(select(pieces.to_vec()), 1..4).prop_map(|pieces| pieces.concat())
}

fn script() -> impl Strategy<Value = String> {
    let name = || select(vec!["A", "B", "R"]);
    let simple = prop_oneof![
        4 => (name(), word()).prop_map(|(name, word)| format!("{name}={word}")),
        1 => name().prop_map(|name| format!("unset {name}")),
        1 => (word(), word()).prop_map(|(one, other)| format!("set -- {one} {other}")),
        1 => word().prop_map(|word| format!("f {word}")),
        1 => (select(vec!["-z", "-n", "a ="]), name()).prop_map(|(test, name)| format!("[ {test} \"${name}\" ]")),
        1 => select(vec!["true", "false", "R=$R$?"]).prop_map(String::from),
    ];
    let command = simple.prop_recursive(3, 12, 3, |inner| {
        (0..9, inner.clone(), inner.clone(), inner, word()).prop_map(|(form, a, b, c, word)| {
            match form {
                0 => format!("{{ {a} && {b}; }}"),
                1 => format!("{{ {a} || {b}; }}"),
                2 => format!("if {a}; then {b}; else {c}; fi"),
                3 => format!("for B in {word}; do {a}; done"),
                4 => format!("case {word} in a*) {a};; *' '*|'') {b};; *) {c};; esac"),
                5 => format!("( {a} )"),
                6 => format!("{{ ! {a}; }}"),
                7 => format!("for A in x y; do {a} && break; {b}; done"),
                _ => format!("{{ {a}; {b}; }}"),
            }
        })
    });
    let commands = prop::collection::vec(command, 1..6);
    commands.prop_map(|commands| {
        format!(
            "f() {{ A=$1; [ -n \"$2\" ] && return; R=$R$#; }}\n{}\nR=\"$R|$A|$B|$*\"",
            commands.join("\n")
        )
    })
}

#[test]
fn what_is_known_of_a_generated_script_is_what_sh_gives() {
    const CASES: u32 = 400;
    let (image, known) = (image(), Cell::new(0));
    let compare = |script: String| {
        if let Some(value) = value_after(&image, &script) {
            let line = format!("{script}\nprintf %s \"$R\"");
            let real = std::process::Command::new("/bin/sh")
                .args(["-c", &line])
                .env_clear()
                .env("E", "from env")
                .output()
                .unwrap();
            prop_assert_eq!(value, String::from_utf8(real.stdout).unwrap());
            known.set(known.get() + 1);
        }
        Ok(())
    };
    TestRunner::new(seeded(CASES))
        .run(&script(), compare)
        .unwrap();
    assert!(
        known.get() > CASES * 2 / 3,
        "only {} were known",
        known.get()
    );
}

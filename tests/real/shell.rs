//! The table of shell scripts against dash, Bash and the runtime's own shell, and the parser against `bash -n`.

use crate::support::images::Tar;
use crate::support::peers::{NEW, Runtime, debian};
use crate::support::shell::{self, ShellTable};
use crate::support::workspace::Workspace;

const END: &str = "<end>";

/// Shell text that sources each of these scripts in a subshell, which then runs `report`.
fn sourcing(folder: &str, count: usize, report: &str) -> String {
    (0..count)
        .map(|number| {
            format!("(. /cases/{folder}/{number}.sh; {report}) 2>/dev/null; printf '{END}'\n")
        })
        .collect()
}

fn image_with_cases(table: &ShellTable) -> Tar {
    let first =
        |pairs: &[(String, String)]| Vec::from_iter(pairs.iter().map(|(script, _)| script.clone()));
    let groups = [
        ("values", first(&table.values)),
        ("starts", first(&table.starts)),
        ("lacking", table.lacking.clone()),
        ("working", table.working.clone()),
    ];
    let mut files = shell::files();
    for (folder, scripts) in groups {
        for (number, script) in scripts.iter().enumerate() {
            files = files.file(
                &format!("cases/{folder}/{number}.sh"),
                format!("{script}\n"),
            );
        }
    }
    let values = sourcing("values", table.values.len(), "printf %s \"$R\"");
    files.file(
        "cases/all.sh",
        values + &sourcing("starts", table.starts.len(), ":"),
    )
}

#[test]
fn the_table_is_what_real_shells_do() {
    let (work, table) = (Workspace::new(), shell::table());
    work.write(
        "in.tar",
        debian(&[])
            .with_layer(image_with_cases(&table))
            .with_env(&shell::ENV)
            .docker_archive(),
    );
    let runtime = Runtime {
        name: NEW,
        work: &work,
    };
    let sandbox = runtime.container("in.tar");

    let mut outputs = Vec::new();
    for name in ["dash", "bash"] {
        outputs.push((
            name,
            runtime
                .start("exec", &sandbox, &[name, "/cases/all.sh"])
                .exits(0)
                .stdout,
        ));
        for (folder, scripts, succeeds) in [
            ("lacking", &table.lacking, false),
            ("working", &table.working, true),
        ] {
            let line = format!(
                "for number in $(seq 0 {}); do {name} /cases/{folder}/$number.sh >/dev/null 2>&1; echo $?; done",
                scripts.len() - 1
            );
            let statuses = runtime
                .start("exec", &sandbox, &["sh", "-c", &line])
                .exits(0)
                .stdout;
            assert_eq!(statuses.lines().count(), scripts.len());
            for (script, status) in scripts.iter().zip(statuses.lines()) {
                assert_eq!(
                    status,
                    if succeeds { "0" } else { "127" },
                    "{name}: {script}"
                );
            }
        }
    }
    // The runtime's shell cannot replace itself, so it gets only the values.
    work.write(
        &format!("{sandbox}/.singularity.d/env/91-environment.sh"),
        sourcing("values", table.values.len(), "printf %s \"$R\""),
    );
    outputs.push((
        "the runtime",
        runtime.start("exec", &sandbox, &["true"]).exits(0).stdout,
    ));

    let mut wrong = Vec::new();
    for (name, output) in &outputs {
        let results: Vec<&str> = output.split_terminator(END).collect();
        assert!(results.len() >= table.values.len(), "{name}: {output}");
        let (values, starts) = results.split_at(table.values.len());
        let starts = starts
            .iter()
            .map(|lines| Vec::from_iter(lines.lines()).join("; "));
        let found = values.iter().map(|value| value.to_string()).chain(starts);
        for ((script, wanted), found) in table.values.iter().chain(&table.starts).zip(found) {
            wrong
                .extend((found != *wanted).then(|| format!("{name} gives {found:?} for {script}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_script_of_this_machine_that_bash_reads_is_parsed() {
    let work = Workspace::new();
    let find = "grep -lsE '^#! ?/(usr/)?bin/(env )?(ba)?sh' /usr/bin/* /usr/sbin/* /var/lib/dpkg/info/*inst | xargs realpath | sort -u";
    let paths = work.shell(find).exits(0).stdout;
    let mut files = Tar::new();
    let mut count = 0;
    for path in paths
        .lines()
        .filter(|path| work.shell(&format!("bash -O extglob -n '{path}'")).status == Some(0))
    {
        count += 1;
        files = files.file(
            &format!(
                ".singularity.d/env/50-{count}-{}.sh",
                path.rsplit('/').next().unwrap()
            ),
            std::fs::read(path).unwrap(),
        );
    }
    assert!(count > 50, "{count}");
    work.write(
        "in.tar",
        crate::support::quiet_image()
            .with_layer(files)
            .docker_archive(),
    );
    let report = work.report("check in.tar --select script-broken");
    let messages = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["message"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(messages.filter(|message| !message.contains("not a variable name"))),
        [""; 0]
    );
}

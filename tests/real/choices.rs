//! The choice of packages, against the real pip and the real uv.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, TestRunner};
use regex::bytes::Regex;
use serde::Deserialize;

use crate::package_index::{PackageIndex, Release};
use crate::support::elf::ElfFile;
use crate::support::images::{Tar, sha256};
use crate::support::peers::{cached, peer, wheels};
use crate::support::python::glibc_python;
use crate::support::workspace::{Finished, Workspace, finish};
use crate::support::{quiet_image, seeded};

/// The tools install for this Python, and the image has the same release.
const PYTHON: &str = "/usr/bin/python3.11";
const REFUSED: &str = "refused";

/// `choices.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    indexes: BTreeMap<String, Vec<Release>>,
    pip: Vec<Case>,
    uv: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    title: String,
    /// Each is one `--pip`.
    typed: Vec<String>,
    files: BTreeMap<String, String>,
    variables: BTreeMap<String, String>,
    installs: String,
}

#[derive(Clone, Copy)]
enum Tool {
    Pip,
    Uv,
}

/// Indexes, and a workspace with an image to install into.
struct Bench {
    work: Workspace,
    indexes: BTreeMap<String, PackageIndex>,
    /// What stands for each `{NAME}` in a case.
    placeholders: Vec<(String, String)>,
    /// It is the proxy for every other host and has nothing, so that no case can reach a public index.
    dead_end: PackageIndex,
}

fn table() -> Table {
    toml::from_str(include_str!("choices.toml")).unwrap()
}

/// A recent pip, compiled so that it starts quickly.
fn pip() -> PathBuf {
    let wheel = wheels("pip==26.3.1", "3.11", "any");
    cached("pip-26.3.1", |folder| {
        let (wheel, folder) = (wheel.display(), folder.display());
        let script = format!(
            "{PYTHON} -m zipfile -e {wheel}/*.whl {folder}; {PYTHON} -m compileall -q {folder}"
        );
        Workspace::new().shell(&script).exits(0);
    })
}

/// What the modules among these bytes say of themselves, in the order of their names.
fn releases_in(bytes: &[u8]) -> String {
    let mark = Regex::new(r"'<<(\w+ \S+ \w+)>>'").unwrap();
    let found = mark.captures_iter(bytes);
    let releases: BTreeSet<String> = found
        .map(|found| String::from_utf8_lossy(&found[1]).into_owned())
        .collect();
    Vec::from_iter(releases).join(", ")
}

impl Bench {
    fn new(releases: &BTreeMap<String, Vec<Release>>) -> Self {
        let work = Workspace::new();
        let python = Tar::new().program(&PYTHON[1..], interpreter());
        let image = quiet_image().with_layer(glibc_python().then(python));
        work.write("in.tar", image.docker_archive());

        let mut placeholders = vec![("{work}".into(), work.path("").display().to_string())];
        let mut indexes = BTreeMap::new();
        for (origin, releases) in releases {
            let index = PackageIndex::serve(origin, releases);
            placeholders.push((format!("{{{origin}}}"), index.url.clone()));
            for release in releases {
                let Release { name, version, .. } = release;
                let hash = sha256(&release.dist(origin).wheel());
                placeholders.push((format!("{{{name} {version} {origin}}}"), hash));
            }
            indexes.insert(origin.clone(), index);
        }
        Self {
            work,
            indexes,
            placeholders,
            dead_end: PackageIndex::serve("nowhere", &[]),
        }
    }

    fn filled(&self, text: &str) -> String {
        let placeholders = self.placeholders.iter();
        placeholders.fold(text.into(), |text, (name, value)| text.replace(name, value))
    }

    /// Runs a program with the case's files and variables, and with no others.
    fn run(&self, case: &Case, command: &mut Command) -> Finished {
        for (path, text) in &case.files {
            self.work.write(path, self.filled(text));
        }
        let path = format!("{}:/usr/bin:/bin", peer("tools/bin").display());
        command
            .current_dir(self.work.path(""))
            .env_clear()
            .env("HOME", self.work.path("home"))
            .env("PYTHONPATH", pip())
            .envs([
                ("PATH", path.as_str()),
                ("HTTPS_PROXY", &self.dead_end.url),
                ("NO_PROXY", "127.0.0.1"),
                ("UV_PYTHON_DOWNLOADS", "never"),
                ("UV_HTTP_RETRIES", "0"),
            ]);
        for (name, value) in &case.variables {
            command.env(name, self.filled(value));
        }
        finish(command, &[])
    }

    /// What the real tool installs, and what it said.
    fn installed_by(&self, tool: Tool, case: &Case) -> (String, String) {
        self.work
            .write("venv/pyvenv.cfg", "home = /usr/bin\n")
            .shell(&format!(
                "rm -rf target; mkdir -p venv/bin; ln -sf {PYTHON} venv/bin/python"
            ))
            .exits(0);
        let line = match tool {
            Tool::Pip => {
                "venv/bin/python -m pip install --no-compile --disable-pip-version-check --retries 0"
            }
            Tool::Uv => "uv pip install --python venv/bin/python",
        };
        let typed = self.filled(&case.typed.join(" "));
        let words = format!("{line} --target target {typed}");
        let run = self.run(case, Command::new("env").args(words.split(' ')));
        let installed = match run.status {
            Some(0) => releases_in(self.work.shell("cat target/*.py").stdout.as_bytes()),
            _ => REFUSED.into(),
        };
        (installed, run.stderr)
    }

    /// What sifready installs, and what it said. Its report must name the index that each package really came from.
    fn installed_by_sifready(&self, case: &Case, flags: &str) -> (String, String) {
        let fix = format!("fix in.tar -o out.tar --force --fail-on never --format json {flags}");
        let mut command = self.work.command(&fix);
        for line in &case.typed {
            command.arg("--pip").arg(self.filled(line));
        }
        let run = self.run(case, &mut command);
        if run.status != Some(0) {
            return (REFUSED.into(), run.exits(2).stderr);
        }

        let installed = releases_in(&self.work.read("out.tar"));
        for added in run.json()["reports"][0]["added"].as_array().unwrap() {
            let text = |key: &str| added[key].as_str().unwrap_or_default();
            let is_named =
                |index: &PackageIndex| text("index").starts_with(&format!("{}/", index.url));
            let origin = self.indexes.iter().find(|(_, index)| is_named(index));
            let origin = origin.map_or("", |(origin, _)| origin);
            let reported = format!("{} {} {origin}", text("name"), text("version"));
            assert!(installed.contains(&reported), "{}: {added}", case.title);
        }
        (installed, run.stderr)
    }
}

/// A stand-in for the real Python that has its release among its strings.
fn interpreter() -> Vec<u8> {
    static RELEASE: LazyLock<String> = LazyLock::new(|| {
        let version = Workspace::new().shell(&format!("{PYTHON} -V")).stdout;
        format!("\0{}\0", version.trim().trim_start_matches("Python "))
    });
    let program = ElfFile::program().dynamic();
    program.payload(RELEASE.as_bytes()).bytes()
}

fn assert_all_agree(tool: Tool, indexes: &BTreeMap<String, Vec<Release>>, cases: &[Case]) {
    let mut disagreements = String::new();
    for case in cases {
        let bench = Bench::new(indexes);
        let answers = [
            ("the real tool", bench.installed_by(tool, case)),
            ("sifready", bench.installed_by_sifready(case, "")),
        ];
        for (who, (installed, said)) in answers {
            if installed != case.installs {
                disagreements += &format!("{}: {who} gives `{installed}`\n{said}\n", case.title);
            }
        }
    }
    assert!(disagreements.is_empty(), "{disagreements}");
}

#[test]
fn pip_s_files_and_settings_mean_what_they_mean_to_pip() {
    let table = table();
    assert_all_agree(Tool::Pip, &table.indexes, &table.pip);
}

#[test]
fn uv_s_settings_and_locks_mean_what_they_mean_to_uv() {
    let table = table();
    assert_all_agree(Tool::Uv, &table.indexes, &table.uv);
}

/// Three indexes, each with some releases of `app`, which requires `lib`, and of `lib`.
/// A release has the same metadata in all of them, and one of `pythons` as its `Requires-Python`.
fn layouts(pythons: &'static [&'static str]) -> impl Strategy<Value = [Vec<Release>; 3]> {
    const VERSIONS: [&str; 6] = ["1.0", "1.0.post1", "1.10", "2.0rc1", "2.0", "2.0+vendor"];
    let release = |name: &'static str, version: &'static str| {
        let requirements = select(&["lib", "lib<2", "lib>1.0"][..]);
        (requirements, select(pythons)).prop_map(move |(requirement, python)| Release {
            requires: Vec::from_iter((name == "app").then(|| requirement.into())),
            requires_python: Some(python.into()),
            ..Release::new(name, version)
        })
    };
    let all = ["app", "lib"].map(|name| VERSIONS.map(|version| release(name, version)));
    all.prop_flat_map(|all| [(); 3].map(|()| subsequence(all.concat(), 1..=6)))
}

/// Compares the tool with sifready on generated indexes, which `case_for` names in the tool's way.
fn compare_on_generated(tool: Tool, count: u32, case_for: fn(&str) -> Case) {
    let requirements = select(&["app", "app<2", "app>1.0", "app==2.0", "app!=1.10"][..]);
    // uv ignores an upper bound on Python. sifready heeds it, as pip does.
    let pythons: &[&str] = match tool {
        Tool::Pip => &[">=3.8", ">=3.8", ">=3.11.1", ">=3.11.90", "<3.11"],
        Tool::Uv => &[">=3.8", ">=3.8", ">=3.11.1", ">=3.11.90"],
    };
    let cases = (layouts(pythons), requirements);
    let solved = Cell::new(0);
    let config = Config {
        max_shrink_iters: 0,
        ..seeded(count)
    };
    let compare = |(releases, requirement): ([Vec<Release>; 3], &str)| {
        let names = ["one", "two", "three"].map(String::from);
        let bench = Bench::new(&names.into_iter().zip(releases).collect());
        let case = case_for(requirement);
        let (theirs, _) = bench.installed_by(tool, &case);
        let (ours, said) = bench.installed_by_sifready(&case, "");
        solved.set(solved.get() + u32::from(theirs != REFUSED));
        prop_assert_eq!(ours, theirs, "{}", said);
        Ok(())
    };
    TestRunner::new(config).run(&cases, compare).unwrap();
    assert!(
        solved.get() > count / 3,
        "only {} were solved",
        solved.get()
    );
}

#[test]
fn generated_indexes_give_what_pip_takes() {
    compare_on_generated(Tool::Pip, 12, |requirement| Case {
        typed: [
            "--index-url {one}/simple",
            "--extra-index-url {two}/simple",
            "--extra-index-url {three}/simple",
            requirement,
        ]
        .map(String::from)
        .into(),
        ..Case::default()
    });
}

#[test]
fn generated_indexes_give_what_uv_takes() {
    compare_on_generated(Tool::Uv, 12, |requirement| Case {
        typed: vec![requirement.into()],
        variables: [
            ("UV_DEFAULT_INDEX".into(), "{one}/simple".into()),
            ("UV_INDEX".into(), "{two}/simple {three}/simple".into()),
        ]
        .into(),
        ..Case::default()
    });
}

#[test]
fn a_wheel_that_is_built_for_the_host_is_taken_only_on_request() {
    let bench = Bench::new(&table().indexes);
    for dist in [
        Release::new("demo", "3.0+site")
            .dist("host")
            .platform("linux_x86_64"),
        Release::new("lib", "3.0").dist("host"),
    ] {
        bench
            .work
            .write(&format!("house/{}", dist.file_name()), dist.wheel());
    }
    let install = |line: &str, variable: &str| {
        let case = Case {
            typed: ["-i {public}/simple", "demo", "lib", line]
                .map(String::from)
                .into(),
            variables: [(variable.into(), "{work}/house".into())].into(),
            ..Case::default()
        };
        let (installed, said) = bench.installed_by_sifready(&case, "");
        installed + &said
    };
    for variable in ["PIP_FIND_LINKS", "UV_FIND_LINKS"] {
        assert_eq!(install("-q", variable), "demo 2.0 public, lib 3.0 host");
    }
    assert_eq!(
        install("-f house", "UNUSED"),
        "demo 3.0+site host, lib 3.0 host"
    );
}

#[test]
fn a_site_s_certificate_reaches_uv_and_the_download() {
    let keys = Workspace::new();
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    keys.shell(&format!(
        "{request} -subj /CN=ca -keyout ca.key -out ca.pem
         {request} -subj /CN=index -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    ))
    .exits(0);
    let index = PackageIndex::serve_tls(
        "site",
        &[Release::new("demo", "1.0")],
        &keys.read("cert.pem"),
        &keys.read("key.pem"),
    );
    let install = |flags: &str, variable: &str, value: &str| {
        // A new workspace, since the cache would spare the download.
        let bench = Bench::new(&BTreeMap::new());
        bench.work.write("ca.pem", keys.read("ca.pem"));
        let case = Case {
            typed: vec![format!("-i {}/simple", index.url), "demo".into()],
            variables: [(variable.into(), value.into())].into(),
            ..Case::default()
        };
        bench.installed_by_sifready(&case, flags)
    };
    assert_eq!(install("", "UNUSED", "").0, REFUSED);
    for (flags, variable, value) in [
        ("--ca-file ca.pem", "UNUSED", ""),
        ("", "PIP_CERT", "ca.pem"),
        ("", "PIP_TRUSTED_HOST", &index.host),
        ("--pip=--trusted-host=127.0.0.1", "UNUSED", ""),
    ] {
        let (installed, said) = install(flags, variable, value);
        assert_eq!(installed, "demo 1.0 site", "{flags} {variable}: {said}");
    }
}

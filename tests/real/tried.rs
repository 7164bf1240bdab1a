//! `--run` with the real interpreter and loader: what they find, and what they can reach.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::bases::with_python;
use crate::mock_registry::Mock;
use crate::support::images::{Image, Tar};
use crate::support::peers::*;
use crate::support::python::Dist;
use crate::support::workspace::{Workspace, finish};
use crate::user::User;

/// An image with a package for each name, whose one module has this code.
fn with_packages(packages: &[(&str, &str)]) -> Image {
    let installed = |(name, code): &(&str, &str)| {
        Dist::new(name, "1")
            .text(&format!("{name}.py"), *code)
            .installed_in(DIST_PACKAGES)
    };
    with_python(packages.iter().map(installed).fold(Tar::new(), Tar::then))
}

/// The messages of the errors and warnings.
fn faults(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap().iter();
    let serious = findings.filter(|finding| finding["severity"] != "note");
    serious
        .map(|finding| finding["message"].as_str().unwrap())
        .collect()
}

#[test]
fn an_import_reaches_nothing_of_this_machine() {
    let (work, server) = (Workspace::new(), Mock::serve(&[], |_, answer| answer));
    let port = server.host.rsplit(':').next().unwrap();
    let folder = work.path("");
    let code = format!(
        "import os, socket\n\
         assert not [name for name in os.environ if name.startswith('MY_')], 'a variable'\n\
         assert not os.path.exists({folder:?}), 'the working folder'\n\
         assert not [name for name in os.listdir(os.environ['HOME']) if name == 'key'], 'the home'\n\
         assert socket.socket().connect_ex(('127.0.0.1', {port})) != 0, 'the network'\n\
         assert len([name for name in os.listdir('/proc') if name.isdigit()]) < 9, 'processes'\n\
         try:\n    open(__file__, 'a')\nexcept OSError:\n    pass\nelse:\n    raise AssertionError('the image')\n"
    );
    work.write("in.tar", with_packages(&[("nosy", &code)]).docker_archive());
    let pairs = RUNTIMES.map(|runtime| (USER_WITH_ONE_ID, runtime));
    for (name, runtime) in [&pairs[..], &[(USER, NEW), ("root", NEW)]].concat() {
        let user = User::new(name, runtime, &work);
        work.write(&format!("home-{name}/key"), "");
        let mut command = user.command("sifready check in.tar --run --fail-on warning");
        command.envs([
            ("MY_TOKEN", "1"),
            ("APPTAINERENV_MY_OTHER", "1"),
            ("SINGULARITYENV_MY_OTHER", "1"),
        ]);
        command.envs([("APPTAINER_BIND", &folder), ("SINGULARITY_BIND", &folder)]);
        let done = finish(&mut command, &[]);
        assert!(
            done.status == Some(0) && done.stdout.contains("1 real import "),
            "{name} with {runtime}: {done:#?}"
        );
        user.assert_nothing_is_left();
    }
}

#[test]
fn the_run_decides_and_names_each_cause_once() {
    let work = Workspace::new();
    let image = with_packages(&[
        (
            "table",
            "SIZE = 3\nif SIZE > len('a'):\n    raise ValueError('the table is ' + 'too long')\n",
        ),
        ("reader", "import table\n"),
        ("crashes", "import os\nos.kill(os.getpid(), 11)\n"),
        (
            "gpu",
            "import os\nif os.getpid():\n    raise OSError('libcuda.so.1: cannot open shared object file')\n",
        ),
        ("sound", "print('{\"task\": 0, \"outcome\": \"works\"}')\n"),
    ]);
    work.write("in.tar", image.docker_archive());
    let user = User::usual(&work);
    assert_eq!(faults(&user.report("check in.tar")), [""; 0]);

    for job in ["check in.tar --run", "fix in.tar -o out.sif --run"] {
        let report = user.report(job);
        let found = faults(&report);
        let count = |words: &str| {
            found
                .iter()
                .filter(|message| message.contains(words))
                .count()
        };
        assert_eq!(
            (
                found.len(),
                count("the table is too long"),
                count("crashes")
            ),
            (2, 1, 1),
            "{found:#?}"
        );
        let coverage = report["coverage"].to_string();
        assert!(
            coverage.contains("4 real imports")
                && coverage.contains("gpu, which would need a GPU's driver"),
            "{coverage}"
        );
    }
    work.write("list", "in.tar\n");
    user.run("sifready batch list --out-dir sifs --run")
        .exits(1);
}

#[test]
fn a_fallback_that_fails_is_the_cause_unless_the_first_choice_is_there_and_broken() {
    let either = |first: &str, second: &str| {
        format!(
            "try:\n    __import__('{first}'[::-1])\nexcept ImportError:\n    __import__('{second}'[::-1])\n"
        )
    };
    let work = Workspace::new();
    let image = with_packages(&[
        ("plain", &either("dlo", "wen")),
        ("careful", &either("nekorb", "eraps")),
        ("broken", "__import__('enog'[::-1])\n"),
    ]);
    work.write("in.tar", image.docker_archive());
    let report = User::usual(&work).report("check in.tar --run");
    let mut found = faults(&report);
    found.sort();
    assert_eq!(
        found,
        [
            "broken 1 imports `gone`, which is not installed",
            "plain 1 imports `new`, which is not installed"
        ]
    );
}

#[test]
fn a_finding_that_the_run_refutes_goes() {
    let work = Workspace::new();
    let patch = Tar::new().file(
        "usr/lib/python3.11/sitecustomize.py",
        "import json\nexec('json.made' + '_up = 1')\n",
    );
    let image = with_packages(&[("user", "import json\njson.made_up\n")]).with_layer(patch);
    work.write("in.tar", image.docker_archive());
    let user = User::usual(&work);
    assert_eq!(faults(&user.report("check in.tar")).len(), 1);
    assert_eq!(faults(&user.report("check in.tar --run")), [""; 0]);
}

#[test]
fn the_commands_imports_are_tried_and_the_command_is_not() {
    let work = Workspace::new();
    let lazy = "import os\ndef __getattr__(name):\n    return getattr(os, name)\n";
    let scripts = Tar::new()
        .file(
            "app/works.py",
            "import lazy\nraise SystemExit(len('the job has run'))\nimport json\n",
        )
        .file("app/fails.py", "from lazy import gone\n");
    work.write(
        "in.tar",
        with_packages(&[("lazy", lazy)])
            .with_layer(scripts)
            .docker_archive(),
    );
    let check = |script: &str, flags: &str| {
        let mut command = User::usual(&work).command(&format!("sifready check in.tar {flags}"));
        finish(
            command.args(["--command", &format!("python3 /app/{script}")]),
            &[],
        )
    };
    check("works.py", "--run")
        .exits(0)
        .prints("2 real imports and the libraries of 1 program under apptainer-1.4.5");
    check("fails.py", "").exits(0);
    check("fails.py", "--run").exits(1).prints("gone");
}

#[test]
fn an_image_for_another_processor_is_only_read() {
    let work = Workspace::new();
    let mut image = with_packages(&[("any", "")]);
    image.config["architecture"] = json!("arm64");
    work.write("in.tar", image.docker_archive());
    let coverage = User::usual(&work).report("check in.tar --run")["coverage"].to_string();
    assert!(
        coverage.contains("the real imports, since the image is for "),
        "{coverage}"
    );
}

/// The real limits are minutes, so this gives the driver a plan of its own.
#[test]
fn imports_run_side_by_side_and_end_at_the_time_limit() {
    let work = Workspace::new();
    let meets = |own, other| {
        format!(
            "import os, time\nopen('{own}', 'w')\nwhile not os.path.exists('{other}'):\n    time.sleep(0.01)\n"
        )
    };
    work.write("left.py", meets("l", "r"))
        .write("right.py", meets("r", "l"))
        .write("hangs.py", meets("h", "never"));
    let task = |name| json!({"kind": "import", "code": name, "first_folders": ["."], "variables": {"LD_LIBRARY_PATH": ""}, "may_be_skipped": false});
    let plan = json!({"tasks": (["left", "right", "hangs", "hangs", "left"].map(task)), "processes": 2, "seconds_each": 5, "seconds_in_all": 4});
    work.write("plan.json", plan.to_string()).write(
        "driver.py",
        include_str!("../../src/running/import_driver.py"),
    );

    let began = Instant::now();
    let printed = work
        .shell("/usr/bin/python3 driver.py plan.json")
        .exits(0)
        .stdout;
    assert!(began.elapsed() < Duration::from_secs(60));
    let lines = printed
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut outcomes = Vec::from_iter(
        lines.map(|line| format!("{} {}", line["task"], line["outcome"].as_str().unwrap())),
    );
    outcomes.sort();
    assert_eq!(outcomes, ["0 works", "1 works", "2 timeout", "3 timeout"]);
}

//! Cures, with the real uv and Apptainer. Each mended image really imports.

use std::process::Command;

use serde_json::Value;

use crate::researcher::Researcher;
use crate::support::environments::{Recipe, private_copy, run_in};
use crate::support::imports::standard_library;
use crate::support::peers::{DIST_PACKAGES, debian, ordinary_users_command};
use crate::support::python::{Dist, glibc_python};
use crate::support::quiet_image;
use crate::support::workspace::{Finished, Workspace, binary, finish};

/// A release with one module. `title` is as in "base 2.0".
fn release(title: &str, code: &str, requires: &[&str]) -> Dist {
    let (name, version) = title.split_once(' ').unwrap();
    let dist = Dist::new(name, version)
        .python("py3-none")
        .platform("any")
        .text(&format!("{name}.py"), code);
    requires
        .iter()
        .fold(dist, |dist, requirement| dist.requires(requirement))
}

/// An image, and a folder of wheels that is the only index.
struct Setting(Workspace);

impl Setting {
    /// The image's Python can only be read.
    fn new(installed: &[Dist], offered: &[Dist]) -> Self {
        let image = quiet_image()
            .with_env(&["PATH=/usr/bin:/bin"])
            .with_layer(glibc_python().then(standard_library()));
        let image = installed
            .iter()
            .fold(image, |image, dist| image.with_layer(dist.installed()));
        Self::of(image.docker_archive(), offered)
    }

    fn on_debian(installed: &[Dist], offered: &[Dist]) -> Self {
        let image = installed.iter().fold(debian(&[]), |image, dist| {
            image.with_layer(dist.installed_in(DIST_PACKAGES))
        });
        Self::of(image.docker_archive(), offered)
    }

    fn of(archive: Vec<u8>, offered: &[Dist]) -> Self {
        let work = Workspace::new();
        work.write("in.tar", archive).write("index/README", "");
        for dist in offered {
            work.write(&format!("index/{}", dist.file_name()), dist.wheel());
        }
        Self(work)
    }

    fn run(&self, arguments: &str) -> Finished {
        let mut command = sifready(&self.0, arguments);
        command
            .env("PIP_NO_INDEX", "1")
            .env("PIP_FIND_LINKS", self.0.path("index"));
        finish(&mut command, &[])
    }

    fn report(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --format json")).json()["reports"][0].take()
    }

    fn imports(&self, sif: &str, module: &str) -> bool {
        run_in(&self.0.path(sif), &format!("python3 -c 'import {module}'")).status == Some(0)
    }
}

fn sifready(work: &Workspace, arguments: &str) -> Command {
    let mut command = ordinary_users_command(binary(), &work.path("user"));
    command
        .args(arguments.split_whitespace())
        .current_dir(work.path(""));
    command
}

/// The packages that were installed, as in "base 2.0, other 1.0".
fn added(report: &Value) -> String {
    assert!(report["error"].is_null(), "{report}");
    let title = |added: &Value| format!("{} {}", added["name"], added["version"]).replace('"', "");
    Vec::from_iter(report["added"].as_array().unwrap().iter().map(title)).join(", ")
}

fn app(code: &str, requires: &[&str]) -> Dist {
    release("app 1.0", code, requires)
}

/// `old` went in 3.0.
fn bases() -> [Dist; 4] {
    [
        ("1.0", "old = 1"),
        ("2.0", "old = 1"),
        ("3.0", ""),
        ("4.0", ""),
    ]
    .map(|(version, code)| release(&format!("base {version}"), code, &[]))
}

#[test]
fn a_dependency_goes_back_no_further_than_it_must() {
    let setting = Setting::new(
        &[app("from base import old", &["base"]), bases()[3].clone()],
        &bases(),
    );
    let report = setting.report("fix in.tar -o app.sif --mend --write-lock pylock.toml");
    assert_eq!(
        (added(&report).as_str(), &report["verdict"]),
        ("base 2.0", &"ready".into())
    );
    let change = report["changes"][0]["description"].as_str().unwrap();
    assert!(
        change.starts_with("take base 2.0 in place of 4.0, since app 1.0 uses `base.old`"),
        "{change}"
    );

    let repeated = setting.report("fix in.tar -o again.sif -r pylock.toml");
    assert_eq!(
        (added(&repeated).as_str(), &repeated["verdict"]),
        ("base 2.0", &"ready".into())
    );
    assert_eq!(added(&setting.report("check app.sif --mend")), "");
}

#[test]
fn a_name_that_one_minor_version_had_is_found_there() {
    let offered = [("1.0", ""), ("2.2", "old = 1"), ("2.3", ""), ("3.0", "")]
        .map(|(version, code)| release(&format!("base {version}"), code, &[]));
    let installed = [app("from base import old", &["base"]), offered[3].clone()];
    let report = Setting::new(&installed, &offered).report("check in.tar --mend");
    assert_eq!(added(&report), "base 2.2");
}

#[test]
fn a_hidden_failure_is_cured_too_and_what_needs_the_newer_release_follows() {
    let installed = [
        app(
            "from base import old\nfrom other import old",
            &["base", "other", "peer"],
        ),
        bases()[2].clone(),
        release("other 3.0", "", &[]),
        release("peer 2.0", "", &["base>=3"]),
        release("idle 2.0", "", &[]),
    ];
    let older = [
        release("other 2.0", "old = 1", &[]),
        release("peer 1.0", "", &["base"]),
        release("idle 1.0", "", &[]),
    ];
    let report =
        Setting::new(&installed, &[&bases()[..], &older].concat()).report("check in.tar --mend");
    assert_eq!(added(&report), "base 2.0, other 2.0, peer 1.0");
}

#[test]
fn the_users_own_and_the_vendors_packages_stay() {
    let needs_new_base = |title: &str| release(title, "", &["base>=3"]);
    for (name, older) in [("mine", "mine 1.0"), ("triton", "triton 1.0")] {
        let title = format!("{name} 2.0");
        let requires: &[&str] = if name == "triton" {
            &["base", "triton"]
        } else {
            &["base"]
        };
        let installed = [
            app("from base import old", requires),
            bases()[2].clone(),
            needs_new_base(&title),
        ];
        let offered = [
            &bases()[..],
            &[release(older, "", &[]), release("app 2.0", "", &[])],
        ]
        .concat();
        let report = Setting::new(&installed, &offered).report("check in.tar --mend");
        assert_eq!(
            (added(&report).as_str(), &report["verdict"]),
            ("", &"will-fail".into())
        );
        assert!(
            report["findings"][0]["details"]
                .to_string()
                .contains("tried base<=2.0, but"),
            "{report}"
        );
    }
}

#[test]
fn a_change_that_breaks_another_package_or_cures_nothing_is_dropped() {
    let newest = release("base 3.0", "new = 1", &[]);
    let breaks = [
        app("from base import old", &["base"]),
        newest.clone(),
        release("mine 1.0", "from base import new", &["base"]),
    ];
    let report = Setting::new(&breaks, &bases()).report("check in.tar --mend");
    assert_eq!(added(&report), "");
    assert!(
        report["findings"]
            .to_string()
            .contains("but then mine fails"),
        "{report}"
    );

    let goes_on_failing = [
        app("from base import old\nimport labtools", &["base"]),
        newest,
    ];
    let offered = [&bases()[..], &[release("labtools 1.0", "", &[])]].concat();
    let report = Setting::new(&goes_on_failing, &offered).report("check in.tar --mend");
    assert_eq!(added(&report), "");
    assert!(
        report["findings"]
            .to_string()
            .contains("but then app 1.0 imports `labtools`"),
        "{report}"
    );
}

#[test]
fn an_image_that_works_is_not_changed() {
    let setting = Setting::new(
        &[
            app("import base", &["base<3", "absent"]),
            bases()[3].clone(),
        ],
        &bases(),
    );
    assert_eq!(added(&setting.report("check in.tar --mend")), "");
}

#[test]
fn what_pip_adds_is_chosen_so_that_it_imports() {
    let offered = [
        release("model 1.0", "import triton", &["triton"]),
        release("model 2.0", "import triton", &["triton"]),
        release("model 3.0", "from triton import new", &["triton", "extra"]),
        release("model 4.0", "from triton import new", &["triton>=4"]),
        release("extra 1.0", "", &[]),
    ];
    let setting = Setting::new(&[release("triton 3.0", "", &[])], &offered);
    let report = setting.report("fix in.tar -o app.sif --pip model");
    assert_eq!(
        (added(&report).as_str(), &report["verdict"]),
        ("model 2.0", &"ready".into())
    );
    let notes = report["output"]["notes"].to_string();
    assert!(
        notes.contains("model is held back to 2.0, since 4.0 does not fit the vendor's triton 3.0"),
        "{notes}"
    );

    assert_eq!(
        added(&setting.report("check in.tar --pip model==3.0")),
        "extra 1.0, model 3.0"
    );
}

#[test]
fn without_mend_the_images_own_packages_stay() {
    let offered = [&bases()[..], &[app("from base import old", &["base"])]].concat();
    let setting = Setting::new(&[bases()[3].clone()], &offered);
    assert_eq!(added(&setting.report("check in.tar --pip app")), "app 1.0");
    assert_eq!(
        added(&setting.report("check in.tar --pip app --mend")),
        "app 1.0, base 2.0"
    );
}

#[test]
fn the_printed_command_cures_what_only_running_shows() {
    let hidden = app("import base\ngetattr(base, 'dlo'[::-1])\n", &["base"]);
    let setting = Setting::on_debian(&[hidden, bases()[2].clone()], &bases());
    let report = setting.report("fix in.tar -o app.sif --run");
    assert!(!setting.imports("app.sif", "app"));
    let command = report["run"]["commands"][0].as_str().unwrap();
    setting
        .run(command.strip_prefix("sifready ").unwrap())
        .exits(0);
    assert!(setting.imports("app-mended.sif", "app"));
}

#[test]
fn apt_says_which_package_has_a_library_and_the_lock_repeats_it() {
    let setting = Setting::on_debian(
        &[app("import ctypes\nctypes.CDLL('libcbor.so.0.8')\n", &[])],
        &[],
    );
    let report = setting.report("fix in.tar -o app.sif --mend --run --write-lock pylock.toml");
    assert!(
        report["changes"]
            .to_string()
            .contains("install libcbor0.8 with"),
        "{report}"
    );
    assert!(setting.imports("app.sif", "app"));

    setting
        .run("fix in.tar -o again.sif -r pylock.toml")
        .refuses("needs --run");
    setting
        .run("fix in.tar -o again.sif -r pylock.toml --run")
        .exits(0);
    assert!(setting.imports("again.sif", "app"));
}

#[test]
fn tkinter_comes_from_apt() {
    let setting = Setting::on_debian(&[app("import tkinter\n", &[])], &[]);
    let report = setting.report("fix in.tar -o app.sif --mend --run");
    assert_eq!(report["verdict"], "ready", "{report}");
    assert!(setting.imports("app.sif", "app"));
}

#[test]
fn an_older_release_without_a_wheel_is_built_with_run() {
    // `soft_unicode` went in MarkupSafe 2.1, and no release before that has a wheel for Python 3.11.
    let user = Researcher::with_apptainer();
    user.work.write("in.tar", debian(&[]).docker_archive());
    user.added_by("in.tar --no-bytecode --pip jinja2==2.11.3 --pip markupsafe==2.1.5");
    user.shell("mv out.sif broken.sif; sifready check broken.sif --mend")
        .exits(1)
        .prints("from its source, but building it needs --run");
    assert_eq!(
        user.added_by("broken.sif --no-bytecode --mend --run"),
        "markupsafe==1.1.1"
    );
    let imported = run_in(&user.work.path("out.sif"), "python3 -c 'import jinja2'");
    assert_eq!(imported.status, Some(0));
}

#[test]
fn of_all_that_went_back_to_a_date_only_what_is_needed_stays_there() {
    // The error names no package, so all four dependencies are taken back.
    let user = Researcher::with_apptainer();
    user.work.write("in.tar", debian(&[]).docker_archive());
    user.added_by("in.tar --no-bytecode --pip pyopenssl==21.0.0 --pip cryptography==42.0.8");
    user.shell("mv out.sif broken.sif").exits(0);
    assert_eq!(
        user.added_by("broken.sif --no-bytecode --mend --run"),
        "cryptography==3.4.8"
    );
}

#[test]
fn a_real_dependency_goes_back_to_the_date_of_its_user() {
    let sandbox = Recipe::Venv("flask==2.0.3 werkzeug==3.0.3".into())
        .sandbox()
        .unwrap();
    let work = Workspace::new();
    let fix = format!(
        "fix {} -o app.sif --mend --no-bytecode --format json",
        private_copy(&sandbox, &work).display()
    );
    let report = finish(&mut sifready(&work, &fix), &[]).exits(0).json();
    assert_eq!(added(&report["reports"][0]), "werkzeug 2.0.3");
    run_in(&work.path("app.sif"), "python3 -c 'import flask'").exits(0);
}

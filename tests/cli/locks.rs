//! Which entries of another tool's `pylock.toml` apply, as PEP 751 has it.

use crate::packages::{pure, put_wheel, python_image};
use crate::support::elf::ElfFile;
use crate::support::images::{Tar, sha256};
use crate::support::workspace::{Finished, Workspace};

/// Checks an image that has Python 3.11.4 with a lock. Each entry is a name, a version and further keys.
fn check(top_keys: &str, entries: &[(&str, &str, &str)]) -> Finished {
    let work = Workspace::new();
    let python = ElfFile::program().dynamic().payload(b"\x003.11.4\0");
    let image = python_image().with_layer(Tar::new().program("usr/bin/python3.11", python.bytes()));
    let mut lock = format!("lock-version = '1.0'\ncreated-by = 'pdm'\n{top_keys}\n");
    for (name, version, keys) in entries {
        let wheel = put_wheel(&work, "house", &pure(name, version));
        let hash = sha256(&work.read(&wheel));
        lock += &format!(
            "[[packages]]\nname = '{name}'\nversion = '{version}'\n{keys}\n\
             wheels = [{{path = '{wheel}', hashes = {{sha256 = '{hash}'}}}}]\n"
        );
    }
    work.write("in.tar", image.docker_archive())
        .write("pylock.toml", lock)
        .run("constraints in.tar -r pylock.toml")
}

#[test]
fn one_of_its_environments_must_be_the_image_s() {
    let environments = |list: &str| check(&format!("environments = [{list}]"), &[("a", "1", "")]);
    let (mac, linux) = (
        "\"sys_platform == 'darwin'\"",
        "\"sys_platform == 'linux'\"",
    );
    environments(mac).refuses("it is only for `sys_platform == 'darwin'`");
    environments(&format!("{mac}, {linux}")).prints("a==1\n");
}

#[test]
fn the_patch_release_counts() {
    let entries = [
        ("a", "1", "marker = \"python_full_version < '3.11.5'\""),
        ("a", "2", "marker = \"python_full_version >= '3.11.5'\""),
    ];
    assert_eq!(check("", &entries).stdout, "a==1\n");
    check("requires-python = '>=3.11.4'", &entries).exits(0);
    check("requires-python = '>=3.11.5'", &entries).refuses("the image has 3.11.4");
    check("", &[("a", "1", "requires-python = '>=3.12'")]).refuses("requires Python >=3.12");
}

#[test]
fn two_entries_that_both_apply_are_refused() {
    let on_linux = "marker = \"sys_platform == 'linux'\"";
    check("", &[("a_b", "1", ""), ("A_B", "2", on_linux)]).refuses("two entries for A_B");
}

#[test]
fn the_default_groups_and_no_extra_are_installed() {
    let top_keys =
        "extras = ['gpu']\ndependency-groups = ['default', 'dev']\ndefault-groups = ['Default']";
    let entries = [
        ("a", "1", r#"marker = '"default" in dependency_groups'"#),
        ("b", "1", r#"marker = "'dev' in dependency_groups""#),
        ("c", "1", r#"marker = "'gpu' in extras""#),
        ("d", "1", r#"marker = "'gpu' not in extras""#),
        (
            "e",
            "1",
            r#"marker = "os_name == 'posix' and ('gpu' in extras or 'default' in dependency_groups)""#,
        ),
    ];
    assert_eq!(check(top_keys, &entries).stdout, "a==1\nd==1\ne==1\n");
}

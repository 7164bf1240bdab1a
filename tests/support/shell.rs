//! The table of shell scripts, and the files that they use.

use serde::Deserialize;

use super::images::Tar;

pub const ENV: [&str; 3] = ["PATH=/opt/t/bin:/usr/bin:/bin", "E=from env", "EMPTY="];

#[derive(Deserialize)]
pub struct ShellTable {
    pub values: Vec<(String, String)>,
    pub unknown: Vec<String>,
    pub starts: Vec<(String, String)>,
    pub lacking: Vec<String>,
    pub working: Vec<String>,
}

pub fn table() -> ShellTable {
    toml::from_str(include_str!("shell.toml")).unwrap()
}

pub fn files() -> Tar {
    let says_its_words =
        "#!/bin/sh\nprintf %s \"${0##*/}\"\nfor word; do printf ' [%s]' \"$word\"; done\necho\n";
    Tar::new()
        .program("opt/t/bin/one", says_its_words)
        .program("opt/t/bin/two", says_its_words)
        .file("opt/t/lib/a.so", "")
        .file("opt/t/lib/b.so", "")
        .file("opt/t/lib/.hidden", "")
        .file("opt/t/my dir/f", "")
        .symlink("opt/t/link", "lib")
        .symlink("opt/t/dangling", "gone")
        .file("opt/t/set.sh", "export R=sourced\n")
        .file("opt/t/returns.sh", "R=before\nreturn\nR=never\n")
        .file("opt/t/venv/pyvenv.cfg", "")
        .file(
            "opt/t/venv/bin/activate",
            "export VIRTUAL_ENV=/opt/t/venv PATH=/opt/t/venv/bin:$PATH\n",
        )
        .program("opt/t/venv/bin/tool", "#!/bin/sh\n")
}

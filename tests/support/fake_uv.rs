//! A stand-in for uv, for tests of what sifready asks it and does with its answer.

use std::process::Command;

use super::images::sha256;
use super::workspace::Workspace;

/// Notes its arguments and the settings that it is given, and answers with `answer.toml`.
const RECORDING: &str = r#"
echo "$@" >>uv-arguments
while [ $# != 0 ]; do
    case $1 in
    --config-file) cp "$2" uv-settings ;;
    --output-file) cp answer.toml "$2" ;;
    esac
    shift
done
"#;

/// Installs a uv that runs this shell code in the workspace.
pub fn install(work: &Workspace, code: &str) {
    // Written by another process: a program that a thread of this one holds open cannot be started.
    work.write("uv.sh", format!("#!/bin/sh\n{code}\n"))
        .shell("mkdir -p bin; cp uv.sh bin/uv; chmod +x bin/uv")
        .exits(0);
}

/// Installs a uv that always chooses this wheel of the workspace. It is to be fetched from `url`, or else read in place.
pub fn choosing(work: &Workspace, wheel: &str, url: Option<&str>) {
    let file_name = wheel.rsplit('/').next().unwrap();
    let parts: Vec<&str> = file_name.split('-').collect();
    let url = url.map_or(format!("file://{}", work.path(wheel).display()), Into::into);
    let answer = format!(
        "lock-version = '1.0'\n[[packages]]\nname = '{}'\nversion = '{}'\n\
         wheels = [{{url = '{url}', hashes = {{sha256 = '{}'}}}}]\n",
        parts[0],
        parts[1],
        sha256(&work.read(wheel))
    );
    install(work.write("answer.toml", answer), RECORDING);
}

/// The command with that uv first on its PATH, and without this machine's settings for pip and uv.
pub fn command(work: &Workspace, arguments: &str) -> Command {
    let path = format!("{}:/usr/bin:/bin", work.path("bin").display());
    let mut command = work.command(arguments);
    command.envs([
        ("PATH", path.as_str()),
        ("PIP_CONFIG_FILE", "/dev/null"),
        ("UV_NO_CONFIG", "1"),
    ]);
    command
}

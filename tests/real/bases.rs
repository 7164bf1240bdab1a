//! Small images in which a `%post` and an import really run.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::support::images::{Image, Tar};
use crate::support::peers::{busybox, cached, peer, wheels};
use crate::support::python::Dist;
use crate::support::workspace::Workspace;

/// busybox with all its commands, a label and variables.
pub fn toolbox() -> Image {
    let commands = Workspace::new()
        .shell("/bin/busybox --list")
        .exits(0)
        .stdout;
    let mut files = Tar::new()
        .folder("usr/local")
        .folder("usr/local/bin")
        .folder("var/tmp")
        .mode(0o1777);
    for name in commands.lines().filter(|name| *name != "busybox") {
        files = files.symlink(&format!("bin/{name}"), "busybox");
    }
    busybox()
        .with_layer(files)
        .with(
            "Env",
            json!(["PATH=/usr/local/bin:/usr/bin:/bin", "BEFORE=of the base"]),
        )
        .with("Cmd", json!(["echo", "the base's command"]))
        .with("Labels", json!({"vendor": "ours"}))
}

/// Debian's Python with all that pip needs, and without the modules that need further libraries.
fn python_layer() -> PathBuf {
    cached("python-for-pip.tar", |tar| {
        let script = format!(
            "mkdir root; tar -C root -xf {} ./usr/bin/python3 ./usr/bin/python3.11 ./usr/lib/python3.11
             cp -L --parents $(ldd root/usr/bin/python3.11 | grep -o '/[^ ]*') root
             cd root/usr/lib/python3.11; rm -rf sitecustomize.py config-* pydoc_data test unittest lib2to3
             rm -f $(grep -lE 'lib(bz2|crypt|db-|ffi|lzma|ncurses|nsl|panel|readline|sqlite|ssl|uuid)' lib-dynload/*)
             find . -name __pycache__ -prune -exec rm -r {{}} +
             cd ../../..; tar --sort=name -cf {} *",
            peer("debian12.tar").display(),
            tar.display()
        );
        Workspace::new().shell(&script).exits(0);
    })
}

/// The toolbox with that Python and these files.
pub fn with_python(files: Tar) -> Image {
    let mut image = toolbox();
    image.layers.push(fs::read(python_layer()).unwrap());
    image.with_layer(files)
}

/// The same with pip's wheel, which Python can run as `/opt/pip.whl/pip`.
pub fn python_toolbox(files: Tar) -> Image {
    let mut folder = wheels("pip==26.3.1", "3.11", "any").read_dir().unwrap();
    let pip = fs::read(folder.next().unwrap().unwrap().path()).unwrap();
    with_python(files.file("opt/pip.whl", pip))
}

/// A package whose one module has its name and version in `NAME`.
pub fn pure(name: &str, version: &str) -> Dist {
    let dist = Dist::new(name, version).python("py3-none").platform("any");
    dist.text(
        &format!("{name}.py"),
        format!("NAME = '{name} {version}'\n"),
    )
}

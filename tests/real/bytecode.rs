//! The bytecode in a SIF, judged by CPython.

use crate::researcher::Researcher;
use crate::support::images::Tar;
use crate::support::peers::{DIST_PACKAGES, debian};
use crate::support::python::Dist;

/// Prints each module whose bytecode CPython would not load, or which differs from what it compiles. Then the count of the rest.
const JUDGE: &str = r#"
import pathlib
from importlib.machinery import SourceFileLoader


class Loader(SourceFileLoader):
    def source_to_code(self, data: bytes, path: str) -> None:
        return None


valid = 0
for path in sorted(pathlib.Path("root/usr").glob("**/lib/python3.11/**/*.py")):
    if "test" in path.parts or "tests" in path.parts or path.is_symlink() or "-" in path.parent.name.replace("dist-", ""):
        continue
    loaded = Loader("m", str(path)).get_code("m")
    if loaded is None or ("dist-packages" in path.parts and loaded != compile(path.read_bytes(), str(path), "exec")):
        print(path.name)
    else:
        valid += 1
print(valid > 400)
"#;

/// A user with Debian's Python, which has lost its bytecode, and with a vendor's modules that are hard to get right.
fn user() -> Researcher {
    let user = Researcher::on_a_laptop();
    let at = |name: &str| format!("{DIST_PACKAGES}/vendor/{name}");
    let vendor = Tar::new()
        .file("usr/lib/python3.11/.wh.__pycache__", "")
        .file(
            &at("__init__.py"),
            "x = {'a', 'b', 'c'}\ndef f(y): return y in {'d', 'e', 'f'}\n",
        )
        .hardlink(&at("twin.py"), &at("__init__.py"))
        .file(&at("latin.py"), b"# coding: latin-1\r\nx = '\xe9'\r\n")
        .file(&at("empty.py"), "")
        .file(&at("two.py"), "print 'Python 2'\n")
        .file(&at("stale.py"), "x = 1\n")
        .file(
            &at("__pycache__/stale.cpython-311.pyc"),
            b"\xa7\r\r\n\0\0\0\0\x01\0\0\0\x06\0\0\0",
        );
    user.work
        .write("in.tar", debian(&[]).with_layer(vendor).docker_archive())
        .write("judge.py", JUDGE);
    user
}

fn judge(user: &Researcher) -> String {
    user.unpack();
    user.work
        .shell("/usr/bin/python3 -B judge.py")
        .exits(0)
        .stdout
}

#[test]
fn cpython_loads_all_of_it_and_a_second_run_gives_the_same_bytes() {
    let user = user();
    user.shell("sifready fix in.tar -o out.sif --bytecode --jobs 2; sifready fix in.tar -o again.sif --bytecode --jobs 1; cmp out.sif again.sif").exits(0);
    assert_eq!(judge(&user), "two.py\nTrue\n");
}

#[test]
fn an_edit_compiles_only_what_has_changed() {
    let user = user();
    let wheel = Dist::new("new", "1")
        .python("py3-none")
        .platform("any")
        .text("new.py", "x = 1\n");
    user.work
        .write("house/new-1-py3-none-any.whl", wheel.wheel())
        .write("new.py", "x = 2\n");
    user.shell("sifready fix in.tar -o first.sif --add-wheels house")
        .exits(0);

    // The new file has the size and the date of the old one. This Python notes what it is given.
    let noting = "#!/bin/sh\ncase $* in *print*) echo cpython 3.11 final $0; exit ;; esac\n/bin/cat \"$7\"/*.sources >${0%/*}/../given\nexec /usr/bin/python3 \"$@\"\n";
    user.work
        .write("noting.sh", noting)
        .shell("install noting.sh bin/python3.11")
        .exits(0);
    user.shell(&format!(
        "sifready fix first.sif -o out.sif --bytecode --add new.py:/{DIST_PACKAGES}/new.py"
    ))
    .exits(0)
    .prints("compile 1 module of /usr/bin/python3 to bytecode");
    let given = user
        .work
        .shell("grep -ao '[a-z_]*[.]py' given | sort")
        .stdout;
    assert_eq!(given, "new.py\ntwo.py\n");
    assert_eq!(judge(&user), "two.py\nTrue\n");
}

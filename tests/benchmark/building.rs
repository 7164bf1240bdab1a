//! A `%post` that must run, and how fast a job starts in what has been built.

use crate::measure::{
    Figures, apptainer, measure, measure_in_turns, sifready, sifready_beside_apptainer,
};
use crate::support::peers::{jax_image, peer, wheels};
use crate::support::workspace::Workspace;
use crate::table::Row;

/// jaxopt, diffrax and matplotlib with all that they need beyond the image, in releases that suit its JAX.
const FOUNDING_WHEELS: &str = "jaxopt==0.8.3 absl-py==2.1.0 diffrax==0.6.0 equinox==0.11.4 jaxtyping==0.2.33 \
    typeguard==2.13.3 lineax==0.0.5 optimistix==0.0.7 typing_extensions==4.12.2 matplotlib==3.9.2 contourpy==1.3.0 \
    cycler==0.12.1 fonttools==4.54.1 kiwisolver==1.4.7 packaging==24.1 pillow==10.4.0 pyparsing==3.1.4 \
    python-dateutil==2.9.0.post0 six==1.16.0";

/// A workspace whose `my.def` builds on the JAX image.
fn with_definition(sections: &str) -> Workspace {
    let work = Workspace::new();
    work.write(
        "my.def",
        format!(
            "Bootstrap: oci\nFrom: {}\n{sections}",
            jax_image().display()
        ),
    );
    work
}

/// Runs two commands that each write `out.sif`, and times these imports in both results.
///
/// The SIFs are unpacked first, since FUSE may be closed. As in a SIF, Python can store no bytecode there.
fn imports_after(work: &Workspace, builds: [&str; 2], modules: &str) -> [Figures; 2] {
    let offset = "$(grep -abo -m 1 hsqs out.sif | head -1 | cut -d: -f1)";
    let [first, second] = [0, 1].map(|number| {
        measure(work, builds[number], 1);
        work.shell(&format!(
            "unsquashfs -q -n -o {offset} -d root-{number} out.sif"
        ))
        .exits(0);
        let imports = format!("exec --userns root-{number} python3 -B -c 'import {modules}'");
        let start = apptainer(work, &imports);
        // The first start fills matplotlib's cache of fonts.
        work.shell(&start).exits(0);
        start
    });
    measure_in_turns(work, [&first, &second], 5)
}

pub fn post() {
    let work = with_definition("%post\necho a | cat >/made\n");
    let fix = sifready_beside_apptainer(&work, "fix my.def -o out.sif --run");
    let ours = measure(&work, &format!("{fix} >report"), 3);
    assert!(
        work.text("report").contains("real import"),
        "{}",
        work.text("report")
    );
    let theirs = measure(&work, &apptainer(&work, "build out.sif my.def"), 1);
    let title = "`fix --run` with a `%post`, real imports included";
    Row::beside(title, ours, "`apptainer build`", theirs.wall)
        .target("2 times")
        .print();
}

pub fn start() {
    let modules = "jax, jaxopt, diffrax, matplotlib.pyplot";
    let house = wheels(FOUNDING_WHEELS, "3.11", "manylinux2014_x86_64")
        .display()
        .to_string();
    let pip = wheels("pip==26.3.1", "3.11", "any").display().to_string();
    let work = with_definition(&format!(
        "%files\n{house} /opt/wheels\n{pip}/*.whl /opt/pip.whl\n%post\n\
         python3 /opt/pip.whl/pip install --break-system-packages --no-index -f /opt/wheels jaxopt diffrax matplotlib\n\
         rm -r /opt/wheels /opt/pip.whl\n"
    ));
    let with_pip = apptainer(&work, "build out.sif my.def");

    let packages = format!(
        "--pip=--no-index --pip=--find-links={house} --pip jaxopt --pip diffrax --pip matplotlib"
    );
    let fix = sifready(&format!("fix -o out.sif {packages}"), &jax_image());
    let with_uv = format!(
        "env PATH={}:/usr/bin:/bin {fix}",
        peer("tools/bin").display()
    );
    let [theirs, ours] = imports_after(&work, [&with_pip, &with_uv], modules);
    let title = "A job's imports of JAX, jaxopt, diffrax and matplotlib, after `--pip`";
    Row::beside(title, ours, "After `apptainer build` with pip", theirs.wall)
        .target("1.5 times")
        .print();
}

pub fn bytecode() {
    let work = Workspace::new();
    let [convert, compile] =
        ["", "--bytecode"].map(|flag| sifready(&format!("fix -o out.sif {flag}"), &jax_image()));
    let [plain, compiled] = imports_after(&work, [&convert, &compile], "jax, scipy.linalg");
    let title = "Imports of JAX and `scipy.linalg`, after `--bytecode`";
    Row::beside(title, compiled, "After a plain conversion", plain.wall)
        .target("1.8 times")
        .print();
}

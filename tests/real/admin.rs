//! SIFs that a site builds from definition files, its audit page, and a real pipeline's cache.

use crate::mock_registry::Mock;
use crate::support::peers::*;
use crate::support::workspace::{Workspace, binary};
use crate::support::{quiet_image, sample};

const SECTIONS: &str = "\
%environment
    LOCAL=1
    export PROFILER=/opt/p
    export TOOL=$PROFILER/bin OLD=1 MODE=slow
    export PYTHONPATH=/opt:$PYTHONPATH
    export UID=0
    export TYPO:/x
%appenv plot
    export CUDA_VISIBLE_DEVICES=0 MODE=fast OWN=1
%apprun plot
    exec true
%apprun solve
    exec /opt/gone/solver
";

#[test]
fn each_finding_in_a_section_is_real_and_each_repair_reaches_the_process() {
    let work = Workspace::new();
    work.write("in.tar", busybox().docker_archive())
        .write(
            "my.def",
            format!("Bootstrap: docker-archive\nFrom: in.tar\n{SECTIONS}"),
        )
        .write(
            "ours.toml",
            "format_version = 1\n[policy]\ndenied_env = ['PROFILER', 'LOCAL']\n",
        );
    let builder = Runtime {
        name: NEW,
        work: &work,
    };
    builder.call("build built.sif my.def").exits(0);

    let (before, complaints) = builder.environment("exec --app plot", "built.sif");
    assert_eq!(
        [&before["CUDA_VISIBLE_DEVICES"], &before["PYTHONPATH"]],
        ["0", "/opt:"]
    );
    assert!(!before.contains_key("LOCAL"));
    assert!(complaints.contains("readonly variable") && complaints.contains("invalid name"));
    builder.start("run --app plot", "built.sif", &[]).exits(0);
    builder
        .start("run --app solve", "built.sif", &[])
        .exits(127);
    for input in ["built.sif", "my.def"] {
        let mut rules = work.faults(&format!("{input} --site ours.toml"));
        rules.sort();
        let wanted = "env-denied env-reserved-name env-scheduler env-search-path script-broken start-command-missing";
        assert_eq!(rules.join(" "), wanted, "{input}");
    }
    assert_eq!(work.report("check built.sif")["built_by"], NEW);

    let flags = "--site ours.toml --set-env MODE=safe --rename-env OLD=NEW";
    work.run(&format!("fix built.sif -o out.sif {flags}"))
        .exits(1);
    work.run(&format!("fix my.def -o out.def {flags}")).exits(1);
    for runtime in each_runtime(&work) {
        for output in ["out.sif", "out.def"] {
            let (after, complaints) =
                runtime.environment("exec --app plot", &runtime.container(output));
            let names = [
                "PROFILER",
                "CUDA_VISIBLE_DEVICES",
                "OLD",
                "NEW",
                "TOOL",
                "MODE",
                "OWN",
                "PYTHONPATH",
            ];
            let values = names.map(|name| after.get(name).map_or("-", String::as_str));
            assert_eq!(
                values.join(" "),
                "- - - 1 /opt/p/bin safe 1 /opt",
                "{} {output}",
                runtime.name
            );
            assert!(
                !complaints.contains("readonly") && !complaints.contains("invalid"),
                "{complaints}"
            );
        }
    }
}

#[test]
fn a_closed_folder_is_reported_as_that() {
    let work = Workspace::new();
    work.write("all/open/a.tar", quiet_image().docker_archive())
        .write("all/closed/b.tar", sample::archive());
    std::fs::copy(binary(), work.path("sifready")).unwrap();
    work.shell(&format!(
        "chmod 700 all/closed; runuser -u {USER} -- ./sifready check all"
    ))
    .prints("all/open/a.tar")
    .refuses("all/closed: this folder cannot be read: Permission denied");
}

#[test]
fn the_filter_hides_other_verdicts_in_chromium() {
    let work = Workspace::new();
    work.write("all/good.tar", quiet_image().docker_archive())
        .write("all/bad.tar", sample::archive());
    let page = work.run("check all --format html").stdout;
    // Only this copy has a script, which stands in for the reader's clicks.
    let clicks = "<script>document.title = [...document.querySelectorAll('label')].map(label => {
        label.click();
        const shown = [...document.querySelectorAll('tr a, h2')].filter(part => part.offsetParent);
        return label.htmlFor + ':' + shown.map(part => part.textContent.match(/good|bad/));
    }).join(' ')</script></body>";
    let page = page
        .replace("default-src 'none';", "")
        .replace("</body>", clicks);
    work.write("audit.html", page)
        .shell("unshare --net chromium --headless --no-sandbox --user-data-dir=profile --dump-dom file://$PWD/audit.html")
        .prints("<title>all:bad,good,bad,good is-will-fail:bad,bad is-ready:good,good</title>");
}

#[test]
fn snakemake_runs_from_the_cache_once_the_registry_is_gone() {
    let work = Workspace::new();
    let registry = Mock::serve(
        &[&debian(&[]).with_env(&["a.b=1", "GREETING=hello"])],
        |_, honest| honest,
    );
    let address = format!("docker://{}/team/app:1", registry.host);
    let rule = format!(
        "rule greet:\n  output: 'out.txt'\n  container: '{address}'\n  shell: 'echo $GREETING > {{output}}'\n"
    );
    work.write("images.txt", &address).write("Snakefile", rule);
    work.run("batch images.txt --out-dir cache --workflow snakemake --no-https")
        .exits(0);
    drop(registry);

    let snakemake = |cache: &str| {
        let search_path = format!("{}:/usr/bin:/bin", peer(NEW).join("bin").display());
        work.shell(&format!(
            "runuser -u {USER} -- env -i HOME=$PWD PATH={search_path} PYTHONPATH={} python3 -m snakemake --cores 1 \
             --use-singularity --singularity-prefix {cache} --singularity-args=--unsquash",
            peer("snakemake").display()
        ))
    };
    let without_the_cache = snakemake("empty").exits(1);
    assert!(
        without_the_cache.stderr.contains("Failed to pull"),
        "{without_the_cache:?}"
    );
    work.shell(&format!("chown -R {USER} cache")).exits(0);
    snakemake("cache").exits(0);
    assert_eq!(work.text("out.txt"), "hello\n");
}

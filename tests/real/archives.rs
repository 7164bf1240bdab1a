//! Which archives a runtime builds from, and that every tool takes the ones that sifready writes.

use crate::support::images::*;
use crate::support::peers::*;
use crate::support::workspace::Workspace;

#[test]
fn an_archive_is_an_error_exactly_where_the_build_fails() {
    let (work, image) = (Workspace::new(), busybox());
    let other = Image {
        name: "other:1".into(),
        ..busybox().with_env(&["B=1"])
    };
    work.write("save", image.docker_archive())
        .write("save-gzip", gzip(&image.docker_archive()))
        .write("save-two", docker_save(&[&image, &other]).bytes());
    work.write("oci", image.oci_archive(gzip))
        .write("oci-gzip", gzip(&image.oci_archive(gzip)))
        .write("oci-zstd", image.oci_archive(zstd));
    work.write("oci-top", oci_index(&[&image], true, false).bytes())
        .write("oci-nested", oci_index(&[&image], true, true).bytes());
    work.write("save-25", image.docker_25_archive(1).bytes())
        .write("save-tags", image.docker_25_archive(2).bytes())
        .write("save-null", image.docker_25_archive(0).bytes())
        .write(
            "save-edited",
            edited_by_hand(image.docker_archive(), "BEFORE", "EDITED"),
        );
    let repack = "mkdir s o; tar -C s -xf save; tar -C o -xf oci; tar -C s -cf save-dot .; tar -C o -cf oci-dot .; xz -0 <save >save-xz";
    work.shell(&format!(
        "{repack}; cd o; tar -cf ../oci-flat oci-layout index.json blobs/sha256/*"
    ))
    .exits(0);
    for name in
        "save save-25 save-tags save-null save-edited save-gzip save-xz save-two save-dot oci oci-gzip oci-zstd oci-top oci-nested oci-dot oci-flat".split(' ')
    {
        let source = format!("{}:{name}", if name.starts_with("oci") { "oci-archive" } else { "docker-archive" });
        // Apptainer 1.4.0 reads archives with the code of SingularityCE 4.1.
 for runtime in each_runtime(&work).chain([Runtime { name: "apptainer-1.4.0", work: &work }]) { let (build, check) = (
                runtime.try_build(&source).0,
                work.run(&format!("check {source} --image @0 --runtime {}", runtime.name)),
            );
            assert_eq!(
                check.status,
                Some(i32::from(build.status != Some(0))),
                "{name} on {}: {}{}",
                runtime.name,
                build.stderr,
                check.stdout
            );
        }
    }
}

#[test]
fn every_tool_takes_the_output() {
    let work = Workspace::new();
    let mut image = busybox().with_env(&["A=$x"]);
    image.config["history"] = serde_json::json!([{"created_by": "base"}]);
    work.write("in.tar", image.docker_archive())
        .shell("skopeo copy -q --dest-compress-format zstd docker-archive:in.tar oci-archive:zstd.tar:case:1")
        .exits(0);
    work.run("fix zstd.tar -o out.tar").exits(0);
    work.run("fix zstd.tar -o layout --to oci").exits(0);
    for source in [
        "docker-archive:out.tar",
        "oci-archive:out.tar",
        "oci:layout",
    ] {
        work.shell(&format!("skopeo copy -q {source} dir:copy"))
            .exits(0);
        for runtime in each_runtime(&work) {
            assert_eq!(
                runtime.environment("exec", &runtime.container(source)).0["A"],
                "$x",
                "{source} on {}",
                runtime.name
            );
        }
    }
    let podman = "podman --storage-driver vfs --root $PWD/store --runroot $PWD/run --events-backend none --cgroup-manager cgroupfs";
    work.shell(&format!(
        "{podman} load -q -i out.tar; {podman} history case:1"
    ))
    .exits(0)
    .prints("sifready fix");
}

#[test]
fn a_definition_file_builds_where_the_input_would_not() {
    let work = Workspace::new();
    work.write(
        "in.tar.gz",
        gzip(&busybox().with_env(&["a.b=1"]).docker_archive()),
    )
    .run("fix in.tar.gz -o out.def")
    .exits(0);
    for runtime in each_runtime(&work) {
        assert_eq!(
            runtime.environment("exec", &runtime.container("out.def")).0["BEFORE"],
            "1"
        );
    }
}

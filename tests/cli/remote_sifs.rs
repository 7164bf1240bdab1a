//! SIFs that `oras://` or a web address names, as inputs and as bases.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::mock_registry::{Mock, response};
use crate::support::images::{Blobs, MANIFEST_TYPE, Tar, sha256};
use crate::support::quiet_image;
use crate::support::workspace::{Workspace, contains, unpacked};

/// Serves one SIF as `team/tool:1`, and as `/tool.sif` with its digest for an ETag.
struct Depot {
    mock: Mock,
    sif: Arc<Mutex<Vec<u8>>>,
}

fn sif_with(mark: &str) -> Vec<u8> {
    let work = Workspace::new();
    work.write(
        "in.tar",
        quiet_image()
            .with_layer(Tar::new().file("opt/mark", mark))
            .docker_archive(),
    );
    work.run("fix in.tar -o out.sif").exits(0);
    work.read("out.sif")
}

impl Depot {
    fn serve(mark: &str) -> Self {
        let sif = Arc::new(Mutex::new(sif_with(mark)));
        let served = sif.clone();
        let mock = Mock::serve(&[&quiet_image()], move |request, honest| {
            let sif = served.lock().unwrap();
            let mut blobs = Blobs::default();
            let config = blobs.add("application/vnd.sylabs.sif.config.v1+json", "{}");
            let layer = blobs.add("application/vnd.sylabs.sif.layer.v1.sif", sif.clone());
            let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer]}).to_string();
            let body = match request.target.as_str() {
                "/v2/team/tool/manifests/1" => manifest.as_bytes(),
                target
                    if target.starts_with("/v2/team/tool/blobs/")
                        || target.starts_with("/tool.sif") =>
                {
                    &sif
                }
                _ => return honest,
            };
            let digest = sha256(body);
            let mut answer = response(
                200,
                &[
                    format!("ETag: \"{digest}\""),
                    format!("Docker-Content-Digest: sha256:{digest}"),
                ],
                body,
            );
            if request.text.starts_with("HEAD") {
                answer.truncate(answer.len() - body.len());
            }
            answer
        });
        Self { mock, sif }
    }

    fn addresses(&self) -> [String; 2] {
        let host = &self.mock.host;
        [
            format!("oras://{host}/team/tool:1"),
            format!("http://{host}/tool.sif"),
        ]
    }

    /// How often the SIF itself has been sent.
    fn downloads(&self) -> usize {
        let requests = [
            self.mock.requests("/blobs/"),
            self.mock.requests("tool.sif"),
        ]
        .concat();
        requests
            .iter()
            .filter(|request| request.text.starts_with("GET"))
            .count()
    }
}

fn holds(work: &Workspace, sif: &str, mark: &str) -> bool {
    contains(&unpacked(&work.read(sif)), mark)
}

#[test]
fn it_is_an_input_and_a_base_and_is_downloaded_once() {
    for kind in 0..2 {
        let (work, depot) = (Workspace::new(), Depot::serve("the first"));
        let address = &depot.addresses()[kind];
        let (agent, from) = address.split_once("://").unwrap();
        work.write(
            "my.def",
            format!("Bootstrap: {agent}\nFrom: {from}\n%help\nmy help\n"),
        );
        work.run(&format!("check {address} --no-https"))
            .exits(0)
            .prints(&format!("sifready fix {address} -o tool"));
        work.run(&format!("fix {address} -o plain.sif --no-https"))
            .exits(0);
        work.run("fix my.def -o built.sif --no-https").exits(0);
        assert!(
            holds(&work, "plain.sif", "the first")
                && holds(&work, "built.sif", "the first")
                && holds(&work, "built.sif", "my help")
        );
        work.run("fix my.def -o fixed.def --no-https").exits(0);
        work.run("check fixed.def --no-https").exits(0);
        assert_eq!(depot.downloads(), 1, "{address}");
    }
}

#[test]
fn a_batch_fills_a_workflows_cache_and_notices_a_new_release() {
    let (work, depot) = (Workspace::new(), Depot::serve("the first"));
    work.write("list", depot.addresses().join("\n"));
    let host = depot.mock.host.replace(':', "-");
    let batch = "batch list --out-dir cache --workflow nextflow --no-https --fail-on never";
    work.run(batch).exits(0).prints("2 written");
    work.run(batch).exits(0).prints("2 skipped");

    *depot.sif.lock().unwrap() = sif_with("the second");
    work.run(batch).exits(0).prints("2 written");
    for name in ["team-tool-1.img", "tool.sif"] {
        assert!(holds(&work, &format!("cache/{host}-{name}"), "the second"));
    }
}

#[test]
fn a_file_that_the_server_does_not_mark_is_never_taken_as_unchanged() {
    let (work, sif) = (
        Workspace::new(),
        Arc::new(Mutex::new(sif_with("the first"))),
    );
    let served = sif.clone();
    let mock = Mock::serve(&[], move |_, _| response(200, &[], &served.lock().unwrap()));
    work.write("list", format!("http://{}/tool.sif", mock.host));
    let batch = "batch list --out-dir out --no-https";
    work.run(batch).exits(0).prints("1 written");
    work.run(batch).exits(0).prints("1 skipped");
    *sif.lock().unwrap() = sif_with("the second");
    work.run(batch).exits(0).prints("1 written");
}

#[test]
fn a_stated_digest_is_verified() {
    let (work, depot) = (Workspace::new(), Depot::serve("the first"));
    let [_, address] = depot.addresses();
    let check = |digest: String| work.run(&format!("check {address}#sha256={digest} --no-https"));
    check(sha256(b"another")).refuses("checksum");
    let digest = sha256(&depot.sif.lock().unwrap());
    check(digest).exits(0);
    work.run(&format!("check {address}#sha256=abc --no-https"))
        .refuses("64 hexadecimal digits");
}

#[test]
fn a_login_in_the_address_is_sent_and_neither_shown_nor_kept() {
    let (work, sif) = (Workspace::new(), sif_with("the first"));
    let mock = Mock::serve(&[], move |request, _| {
        match request.header("authorization") {
            Some("Basic bWU6WnE4eFQzdkxwMA==") => response(200, &[], &sif),
            _ => response(401, &[], b""),
        }
    });
    let done = work
        .run(&format!(
            "fix http://me:Zq8xT3vLp0@{}/tool.sif -o out.sif --no-https",
            mock.host
        ))
        .exits(0);
    assert!(
        !(done.stdout + &done.stderr).contains("Zq8xT3vLp0")
            && !holds(&work, "out.sif", "Zq8xT3vLp0")
    );
    work.run(&format!("check http://{}/tool.sif --no-https", mock.host))
        .refuses("put a login in the URL");
}

#[test]
fn a_wrong_address_says_what_is_wrong() {
    let (work, depot) = (Workspace::new(), Depot::serve("the first"));
    let host = &depot.mock.host;
    for (arguments, cause) in [
        (format!("http://{host}/tool.sif"), "needs --no-https"),
        (format!("http://{host}/other.sif --no-https"), "404"),
        (
            format!("oras://{host}/team/app:1 --no-https"),
            "write docker:// in place of oras://",
        ),
        (format!("docker://{host}/team/tool:1 --no-https"), "oras://"),
    ] {
        work.run(&format!("check {arguments}")).refuses(cause);
    }
}

//! `docker://` against a mock on loopback. The second tier uses a real registry.

use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::mock_registry::{Mock, Request, response};
use crate::support::images::*;
use crate::support::quiet_image;
use crate::support::workspace::{Workspace, contains, finish};

/// `user:pass`.
const BASIC: &str = "dXNlcjpwYXNz";

fn image() -> Image {
    quiet_image()
        .with_env(&["a.b=1"])
        .with_layer(Tar::new().file("big", noise(1, 400_000)))
}

fn big_layer() -> String {
    sha256(&gzip(&image().layers[1]))
}

fn honest() -> Mock {
    Mock::serve(&[&image()], |_, answer| answer)
}

fn challenge(request: &Request, scheme: &str) -> Vec<u8> {
    response(
        401,
        &[format!(
            "WWW-Authenticate: {scheme} realm=\"http://{}/token\",service=\"my hub\"",
            request.header("host").unwrap()
        )],
        b"",
    )
}

fn log_in(work: &Workspace, file: &str, mock: &Mock) {
    work.write(
        file,
        json!({"auths": {&mock.host: {"auth": BASIC}}}).to_string(),
    );
}

#[test]
fn blobs_are_fetched_once_and_the_cache_heals() {
    let (work, mock) = (Workspace::new(), honest());
    let children: Vec<_> = (0..3)
        .map(|_| {
            work.command(&format!("check {}", mock.input()))
                .stdout(Stdio::null())
                .spawn()
                .unwrap()
        })
        .collect();
    assert!(
        children
            .into_iter()
            .all(|mut child| child.wait().unwrap().code() == Some(1))
    );
    assert_eq!(mock.requests(&big_layer()).len(), 1);
    work.write(
        &format!("home/.cache/sifready/v1/blobs/sha256/{}", big_layer()),
        "rotten",
    )
    .run(&format!("fix {} -o out.sif", mock.input()))
    .exits(0);
    work.run("cache show").prints("holds 3 blobs and 0 partial");
    work.run("cache clean").prints("removed 3 blobs");
    work.run("cache show").prints("holds 0 blobs");
}

#[test]
fn config_rules_fetch_no_layer_and_only_one_platform() {
    let (work, mut arm) = (Workspace::new(), image());
    arm.config["architecture"] = json!("arm64");
    let mock = Mock::serve(&[&arm, &image(), &quiet_image()], |_, answer| answer);
    assert_eq!(
        work.faults(&format!("{} --select env", mock.input())),
        ["env-invalid-name"]
    );
    assert_eq!(
        (
            mock.requests("/blobs/").len(),
            mock.requests("/manifests/").len()
        ),
        (1, 2)
    );
}

#[test]
fn a_definition_file_pins_the_digest() {
    let (work, mock) = (Workspace::new(), honest());
    let digest = work.report(&format!("fix {} -o new.def", mock.input()))["digest"]
        .as_str()
        .unwrap()
        .to_owned();
    work.write(
        "my.def",
        format!(
            "Bootstrap: docker\nFrom: {}/team/app:1\n%post\n  true\n",
            mock.host
        ),
    );
    work.run("fix my.def -o once.def --no-https").exits(0);
    work.run("fix once.def -o twice.def --no-https").exits(0);
    assert!(["new.def", "once.def"].iter().all(|file| {
        work.text(file)
            .contains(&format!("\nFrom: {}/team/app@{digest}\n", mock.host))
    }));
    assert_eq!(work.text("once.def"), work.text("twice.def"));
}

#[test]
fn logins_are_found_where_each_tool_keeps_them() {
    let mock = Mock::serve(&[&image()], |request, answer| {
        if request.header("authorization") == Some(&format!("Basic {BASIC}")) {
            answer
        } else {
            challenge(request, "Basic")
        }
    });
    let check = format!("check {}", mock.input());
    Workspace::new()
        .run(&check)
        .refuses("no credentials were found");
    for (file, flags) in [
        ("home/.apptainer/docker-config.json", ""),
        ("home/.docker/config.json", ""),
        ("home/.config/containers/auth.json", ""),
        ("a.json", "--authfile a.json"),
        ("elsewhere/docker-config.json", ""),
    ] {
        let work = Workspace::new();
        log_in(&work, file, &mock);
        let mut command = work.command(&format!("{check} {flags}"));
        if file.starts_with("elsewhere") {
            command.env("APPTAINER_CONFIGDIR", "elsewhere");
        }
        finish(&mut command, &[]).exits(1);
    }
    let with = |password| {
        finish(
            Workspace::new()
                .command(&check)
                .env("APPTAINER_DOCKER_USERNAME", "user")
                .env("APPTAINER_DOCKER_PASSWORD", password),
            &[],
        )
    };
    with("pass").exits(1);
    assert!(!with("wrong-one").stderr.contains("wrong-one"));
    with("wrong-one").refuses("from APPTAINER_DOCKER_USERNAME");
}

#[test]
fn a_token_is_fetched_and_renewed() {
    let issued = AtomicUsize::new(0);
    let mock = Mock::serve(&[&image()], move |request, answer| {
        match request.header("authorization") {
            _ if request.target.starts_with("/token") => response(
                200,
                &[],
                json!({"access_token": format!("t{}", issued.fetch_add(1, Ordering::Relaxed))})
                    .to_string()
                    .as_bytes(),
            ),
            Some("Bearer t0") if request.target.contains("/blobs/") => challenge(request, "Bearer"),
            Some(token) if token.starts_with("Bearer t") => answer,
            _ => challenge(request, "Bearer"),
        }
    });
    let work = Workspace::new();
    log_in(&work, "home/.docker/config.json", &mock);
    work.run(&format!("check {}", mock.input())).exits(1);
    let asked = mock.requests("/token?scope=repository%3Ateam%2Fapp%3Apull&service=my+hub");
    assert!(asked.len() == 2 && asked[1].text.contains(BASIC));
}

#[test]
fn no_credentials_follow_a_redirect_to_another_host() {
    for storage_asks_too in [false, true] {
        let storage = Mock::serve(&[&image()], move |request, answer| {
            if storage_asks_too {
                challenge(request, "Bearer")
            } else {
                answer
            }
        });
        let elsewhere = storage.host.clone();
        let mock = Mock::serve(&[&image()], move |request, answer| {
            match request.header("authorization") {
                None => challenge(request, "Basic"),
                Some(_) if request.target.contains("/blobs/") => response(
                    307,
                    &[format!("Location: http://{elsewhere}{}", request.target)],
                    b"",
                ),
                Some(_) => answer,
            }
        });
        let work = Workspace::new();
        log_in(&work, "home/.docker/config.json", &mock);
        work.run(&format!("check {}", mock.input()))
            .exits(if storage_asks_too { 2 } else { 1 });
        assert!(
            !storage.requests("").is_empty()
                && storage
                    .requests("")
                    .iter()
                    .all(|request| request.header("authorization").is_none())
        );
    }
}

#[test]
fn busy_answers_are_retried_as_the_registry_asks() {
    let busy = |times: usize, seconds: u32| {
        let answer = move |request: &Request, answer| {
            if request.target.ends_with("/1") && request.earlier < times {
                response(429, &[format!("Retry-After: {seconds}")], b"")
            } else {
                answer
            }
        };
        let mock = Mock::serve(&[&image()], answer);
        Workspace::new().run(&format!("check {}", mock.input()))
    };
    assert!(busy(1, 2).exits(1).stderr.contains("trying again in 2."));
    busy(9, 0).refuses("tried 5 times");
    busy(1, 3600).refuses("wait 3600 s");
}

#[test]
fn the_registry_s_own_words_reach_the_user() {
    let body = json!({"errors": [{"code": "DENIED", "message": "quota of \u{1b}[2Jteam used up"}]})
        .to_string();
    let denying = Mock::serve(&[&image()], move |_, _| response(403, &[], body.as_bytes()));
    let denied = Workspace::new()
        .run(&format!("check {}", denying.input()))
        .exits(2)
        .stderr;
    assert!(
        denied.contains("team used up") && !denied.contains('\u{1b}'),
        "{denied}"
    );
    let warning = Mock::serve(&[&image()], |_, answer| {
        let (status_line, rest) =
            answer.split_at(answer.iter().position(|&byte| byte == b'\n').unwrap() + 1);
        [
            status_line,
            b"Warning: 299 - \"This image is deprecated\"\r\n",
            rest,
        ]
        .concat()
    });
    let warned = Workspace::new()
        .run(&format!("check {}", warning.input()))
        .exits(1)
        .stderr;
    assert_eq!(
        warned,
        "warning: the registry says \"This image is deprecated\"\n"
    );
}

#[test]
fn a_broken_download_resumes_or_starts_again() {
    let layer = big_layer();
    let cut = Mock::serve(&[&image()], move |request, answer| {
        answer[..answer.len().min(if request.target.ends_with(&layer) {
            50_000
        } else {
            usize::MAX
        })]
            .to_vec()
    });
    Workspace::new()
        .run(&format!("check {}", cut.input()))
        .exits(1);
    assert!(
        cut.requests(&big_layer()).len() > 6
            && cut.requests(&big_layer())[1..]
                .iter()
                .all(|request| request.header("range").is_some())
    );
    let (layer, whole) = (big_layer(), response(200, &[], &gzip(&image().layers[1])));
    let no_ranges = Mock::serve(&[&image()], move |request, answer| {
        if request.target.ends_with(&layer) {
            whole[..if request.earlier == 0 {
                50_000
            } else {
                whole.len()
            }]
                .to_vec()
        } else {
            answer
        }
    });
    Workspace::new()
        .run(&format!("check {}", no_ranges.input()))
        .exits(1);
}

#[test]
fn wrong_bytes_never_enter_the_cache() {
    let (work, layer) = (Workspace::new(), big_layer());
    let mock = Mock::serve(&[&image()], move |request, mut answer| {
        *answer.last_mut().unwrap() ^= u8::from(request.target.ends_with(&layer));
        answer
    });
    work.run(&format!("check {}", mock.input()))
        .refuses("corrupt");
    work.run(&format!("fix {} -o out.sif", mock.input()))
        .refuses("corrupt");
    assert_eq!(work.names(""), ["home"]);
    assert!(
        work.names("home/.cache/sifready/v1/blobs/sha256")
            .iter()
            .all(|name| !name.contains(&big_layer()))
    );
}

#[test]
fn plain_http_is_used_only_when_asked() {
    let mock = honest();
    Workspace::new()
        .run(&format!("check docker://{}/team/app:1", mock.host))
        .refuses("--no-https");
    assert!(mock.requests("").is_empty());
}

#[test]
fn the_proxy_for_the_scheme_is_used() {
    let (work, proxy) = (Workspace::new(), honest());
    // The reserved name is only ever sent to the proxy, which answers for it.
    let mut command = work.command("check docker://registry.invalid/team/app:1 --no-https");
    finish(
        command
            .env("http_proxy", format!("http://{}", proxy.host))
            .env("HTTPS_PROXY", "not a proxy"),
        &[],
    )
    .exits(1);
    assert!(!proxy.requests("registry.invalid").is_empty());
    finish(
        command.env("http_proxy", format!("socks5://{}", proxy.host)),
        &[],
    )
    .exits(1);
}

/// A registry whose token server accepts only this `Authorization`.
fn with_token_server(accepted: Option<&'static str>) -> Mock {
    Mock::serve(&[&image()], move |request, answer| {
        match request.header("authorization") {
            given if request.target.starts_with("/token") => response(
                if given.map(|value| &value[6..]) == accepted {
                    200
                } else {
                    401
                },
                &[],
                br#"{"token": "t"}"#,
            ),
            Some("Bearer t") => answer,
            _ => challenge(request, "Bearer"),
        }
    })
}

#[test]
fn docker_s_oauth_tokens_are_not_logins() {
    let mock = with_token_server(Some(BASIC));
    let key = |end: &str| format!("https://{}/v1/{end}", mock.host);
    let auths = json!({key(""): {"auth": BASIC}, key("access-token"): {"auth": "YTox"}, key("refresh-token"): {"auth": "Yjoy"}});
    let work = Workspace::new();
    work.write(
        "home/.docker/config.json",
        json!({"auths": auths}).to_string(),
    );
    work.run(&format!("check {}", mock.input())).exits(1);
}

#[test]
fn a_helper_without_a_login_means_an_anonymous_pull() {
    let mock = with_token_server(None);
    for (answer, warns) in [
        (
            "echo credentials not found in native keychain; exit 1",
            false,
        ),
        (r#"echo '{"Username": "", "Secret": ""}'"#, false),
        ("echo the keychain is locked; exit 1", true),
    ] {
        let work = Workspace::new();
        work.write("home/.docker/config.json", r#"{"credsStore": "x"}"#);
        work.write("helper", format!("#!/bin/sh\ncat >/dev/null\n{answer}\n"));
        let check = format!("HOME=home PATH=.:$PATH \"$S\" check {}", mock.input());
        let run = work
            .shell(&format!("install helper docker-credential-x; {check}"))
            .exits(1);
        assert_eq!(run.stderr.contains("warning"), warns, "{}", run.stderr);
    }
}

#[test]
fn an_expired_token_starts_the_login_afresh() {
    for status in [400, 401, 403] {
        let issued = AtomicUsize::new(0);
        let mock = Mock::serve(&[&image()], move |request, answer| {
            match request.header("authorization") {
                _ if request.target.starts_with("/token") => {
                    let token =
                        json!({"token": format!("t{}", issued.fetch_add(1, Ordering::Relaxed))});
                    response(200, &[], token.to_string().as_bytes())
                }
                Some("Bearer t0") if request.target.contains("/blobs/") => {
                    let host = request.header("host").unwrap();
                    response(
                        status,
                        &[format!(
                            "WWW-Authenticate: Bearer realm=\"http://{host}/dead-end\""
                        )],
                        b"",
                    )
                }
                Some(_) => answer,
                None => challenge(request, "Bearer"),
            }
        });
        Workspace::new()
            .run(&format!("check {}", mock.input()))
            .exits(1);
    }
}

#[test]
fn a_token_is_not_used_past_its_stated_lifetime() {
    let mock = Mock::serve(&[&image()], |request, answer| {
        match request.header("authorization") {
            _ if request.target.starts_with("/token") => response(
                200,
                &[],
                json!({"token": format!("t{}", request.earlier), "expires_in": 1})
                    .to_string()
                    .as_bytes(),
            ),
            Some(_) if request.target.ends_with("/manifests/1") => {
                std::thread::sleep(Duration::from_secs(1));
                answer
            }
            Some("Bearer t0") => response(404, &[], b""),
            Some(_) => answer,
            None => challenge(request, "Bearer"),
        }
    });
    Workspace::new()
        .run(&format!("check {}", mock.input()))
        .exits(1);
}

#[test]
fn a_site_s_mirror_is_asked_first() {
    let (work, origin, mirror) = (Workspace::new(), honest(), honest());
    let broken = Mock::serve(&[], |_, _| response(403, &[], b""));
    let check_with = |mirror: &Mock| {
        let conf = format!(
            "[[registry]]\nlocation = '{}'\n[[registry.mirror]]\nlocation = '{}/cached'\ninsecure = true\n",
            origin.host, mirror.host
        );
        work.write("home/.config/containers/registries.conf", conf)
            .run(&format!("check {}", origin.input()))
            .exits(1)
    };
    assert_eq!(check_with(&mirror).stderr, "");
    assert!(
        origin.requests("").is_empty() && !mirror.requests("/v2/cached/team/app/blobs").is_empty()
    );
    assert!(
        check_with(&broken)
            .stderr
            .contains("going on without the mirror")
    );
}

#[test]
fn a_short_outage_is_waited_out_and_a_trickle_is_not() {
    let layer = big_layer();
    let cut_to = |length: usize| {
        let layer = layer.clone();
        Mock::serve(&[&image()], move |request, answer| {
            let body = memchr::memmem::find(&answer, b"\r\n\r\n").unwrap() + 4;
            if request.target.ends_with(&layer) {
                answer[..body + length].to_vec()
            } else {
                answer
            }
        })
    };
    let (work, first) = (Workspace::new(), cut_to(40_000));
    let child = work
        .command(&format!("check {}", first.input()))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn();
    while first.requests(&layer).is_empty() {
        std::thread::yield_now();
    }
    let address = first.host.clone();
    drop(first);
    std::thread::sleep(Duration::from_secs(1));
    let _again = Mock::serve_at(&address, &[&image()], |_, answer| answer);
    let output = child.unwrap().wait_with_output().unwrap();
    assert!(
        output.status.code() == Some(1) && contains(&output.stderr, "waiting for blob"),
        "{output:?}"
    );

    let trickle = cut_to(1);
    Workspace::new()
        .run(&format!("check {}", trickle.input()))
        .refuses("tried 5 times");
    assert_eq!(trickle.requests(&layer).len(), 5);
}

#[test]
fn a_suspended_download_is_taken_over_and_not_cleaned_away() {
    let (work, mock) = (Workspace::new(), honest());
    let partial = format!(
        "home/.cache/sifready/v1/blobs/sha256/{}.partial",
        big_layer()
    );
    work.write(&partial, &gzip(&image().layers[1])[..1000])
        .write("home/.cache/sifready/v1/notes.txt", "mine");
    let held = std::fs::File::options()
        .write(true)
        .open(work.path(&partial))
        .unwrap();
    held.set_modified(std::time::UNIX_EPOCH)
        .and_then(|()| held.lock())
        .unwrap();
    work.run("cache clean")
        .prints("removed 0 blobs and 0 partial");
    assert!(
        work.run(&format!("check {}", mock.input()))
            .exits(1)
            .stderr
            .contains("waiting for another process")
    );
    assert_eq!(
        mock.requests(&big_layer())[0].header("range"),
        Some("bytes=1000-")
    );
}

#[test]
fn a_batch_asks_only_for_the_digest_of_a_finished_image() {
    let (work, mock) = (Workspace::new(), honest());
    work.write("list", format!("docker://{}/team/app:1", mock.host));
    work.run("batch list --out-dir out --no-https")
        .prints("1 written");
    let before = mock.requests("").len();
    work.run("batch list --out-dir out --no-https")
        .prints("1 skipped");
    assert!(matches!(&mock.requests("")[before..], [only] if only.text.starts_with("HEAD")));
}

#[test]
fn a_busy_registry_is_asked_again_with_head() {
    let mock = Mock::serve(&[&image()], |request, answer| {
        if request.text.starts_with("HEAD") && request.earlier == 0 {
            response(503, &["Retry-After: 0".into()], b"")
        } else {
            answer
        }
    });
    let work = Workspace::new();
    work.write("list", format!("docker://{}/team/app:1", mock.host));
    work.run("batch list --out-dir out --no-https")
        .prints("1 written");
    assert!(mock.requests("/manifests/1")[1].text.starts_with("HEAD"));
}

#[test]
fn a_layer_is_converted_while_it_downloads() {
    let image = quiet_image().with_layer(Tar::new().file("big", noise(1, 6_000_000)));
    let layer = sha256(&gzip(&image.layers[1]));
    let (release, released) = mpsc::channel::<()>();
    let mock = Mock::serve_with("127.0.0.1:0", &[&image], move |request, answer, stream| {
        let (most, end) = answer.split_at(answer.len().saturating_sub(1000));
        let _ = stream.write_all(most);
        if request.target.ends_with(&layer) {
            let _ = released.recv();
        }
        let _ = stream.write_all(end);
    });
    let work = Workspace::new();
    work.write("out/.keep", "");
    let mut command = work.command(&format!("fix {} -o out/first.sif", mock.input()));
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let has_data =
        |name: &String| work.path(&format!("out/{name}")).metadata().unwrap().len() > 3_000_000;
    let began = Instant::now();
    while !work.names("out").iter().any(has_data) {
        assert!(began.elapsed().as_secs() < 50, "nothing was converted");
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(!work.path("out/first.sif").exists());
    drop(release);
    assert!(child.wait().unwrap().success());

    work.run(&format!("fix {} -o out/cached.sif", mock.input()))
        .exits(0);
    assert!(work.read("out/first.sif") == work.read("out/cached.sif"));
}

#[test]
fn a_missing_layer_is_named_and_a_damaged_start_is_fetched_again() {
    let layer = big_layer();
    let lacking = Mock::serve(&[&image()], move |request, answer| {
        if request.target.ends_with(&layer) {
            response(404, &[], b"")
        } else {
            answer
        }
    });
    let work = Workspace::new();
    work.run(&format!("fix {} -o out.sif", lacking.input()))
        .refuses(&format!(
            "layer 2 of 2: its blob {} is missing",
            &big_layer()[..12]
        ));

    let partial = format!(
        "home/.cache/sifready/v1/blobs/sha256/{}.partial",
        big_layer()
    );
    work.write(&partial, noise(9, 5000));
    let mock = honest();
    work.run(&format!("fix {} -o out.sif", mock.input()))
        .exits(0);
}

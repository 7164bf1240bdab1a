//! What sifready used as a login to a package index is a secret everywhere.

use crate::mock_registry::{Mock, response};
use crate::packages::{pure, put_wheel, python_image};
use crate::support::fake_uv;
use crate::support::outputs::{OUTPUTS, Written};
use crate::support::workspace::Workspace;

const TOKEN: &str = "k3Jw7RbN2xVd5HsQ";
const WITH_FAKE_UV: &str = "PATH=$PWD/bin:$PATH";

/// A workspace whose uv chooses a wheel below this path of a server, and that server.
fn workspace(path: &str) -> (Workspace, Mock) {
    let work = Workspace::new();
    work.write("in.tar", python_image().docker_archive());
    let dist = pure("a", "1");
    let wheel = put_wheel(&work, "served", &dist);
    let url_path = format!("{path}/{}", dist.file_name());
    let server = Mock::serve(&[], move |_, _| response(200, &[], &dist.wheel()));
    let url = format!("http://{}/{url_path}", server.host);
    fake_uv::choosing(&work, &wheel, Some(&url));
    (work, server)
}

#[test]
fn a_token_in_an_index_s_path_is_in_no_output() {
    let (work, server) = workspace(&format!("t/{TOKEN}/files"));
    let job = format!(
        "in.tar --pip a --pip=--index-url=http://{}/t/{TOKEN}/simple",
        server.host
    );
    for output in OUTPUTS {
        let written = Written::by(&work, WITH_FAKE_UV, &format!("{job} {output}"));
        assert!(written.holds("a-1-py3-none-any.whl"), "{output}");
        assert!(!written.holds(TOKEN) && written.is_public(), "{output}");
        assert!(!written.run.stdout.contains(TOKEN), "{output}");
    }

    // The lock must repeat the build, so it has the token.
    let locking = format!("{job} -o x.sif --write-lock out/pylock.toml");
    let lock = Written::by(&work, WITH_FAKE_UV, &locking);
    assert!(lock.holds(TOKEN) && lock.is_private());
    work.write("pylock.toml", work.read("out/pylock.toml"));
    let again = Written::by(
        &work,
        "",
        "in.tar -r pylock.toml -o out/x.sif --format json",
    );
    assert!(again.holds("# a 1\n") && !again.holds(TOKEN));
    assert!(!again.run.stdout.contains(TOKEN));
}

#[test]
fn a_login_is_in_no_argument_of_uv_and_no_lock() {
    let (work, server) = workspace("files");
    for option in ["--index-url", "--extra-index-url", "--find-links"] {
        let job = format!(
            "in.tar --pip a --pip={option}=http://me:{TOKEN}@{}/simple -o out/x.sif --write-lock out/pylock.toml",
            server.host
        );
        let written = Written::by(&work, WITH_FAKE_UV, &job);
        assert!(!written.holds(TOKEN) && written.is_public(), "{option}");
        assert!(work.text("uv-settings").contains(TOKEN), "{option}");
        assert!(!work.text("uv-arguments").contains(TOKEN), "{option}");
    }
}

#[test]
fn a_login_that_post_used_does_not_stay() {
    let (work, server) = workspace("files");
    let url = |password: &str| format!("http://me:{password}@{}/simple", server.host);
    work.write("requirements.txt", format!("-i {}\na\n", url(TOKEN)));
    for sections in [
        "%files\nrequirements.txt /opt/\n%post\npip install -r /opt/requirements.txt".to_owned(),
        format!("%post\nP={TOKEN}\npip install -i {} a", url("$P")),
        format!("%post\nexport PIP_INDEX_URL={}\npip install a", url(TOKEN)),
        format!(
            "%arguments\nP={TOKEN}\n%post\npip install -i {} a",
            url("{{ P }}")
        ),
    ] {
        work.write(
            "my.def",
            format!("Bootstrap: docker-archive\nFrom: in.tar\n{sections}\n"),
        );
        let written = Written::by(&work, WITH_FAKE_UV, "my.def -o out/x.sif");
        assert!(written.holds("# a 1\n"), "{sections}");
        assert!(!written.holds(TOKEN) || written.is_private(), "{sections}");
        assert!(!written.run.stdout.contains(TOKEN), "{sections}");
    }
}

#[test]
fn an_added_file_that_spells_out_the_login_makes_the_output_private() {
    let (work, server) = workspace("files");
    work.write("project/notes", format!("ask for {TOKEN}\n"));
    let job = "in.tar --add project:/opt/p -o out/x.sif";
    assert!(Written::by(&work, "", job).is_public());
    let index = format!("--pip=--index-url=http://me:{TOKEN}@{}/simple", server.host);
    assert!(Written::by(&work, WITH_FAKE_UV, &format!("{job} --pip a {index}")).is_private());
}

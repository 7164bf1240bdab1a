//! Files that hold credentials. Only the kind is kept, never the content.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use regex::bytes::RegexSet;

use crate::input::inspect::facts::Fact;
use crate::input::inspect::interest::{Interest, Keep};

#[derive(PartialEq)]
pub struct CredentialKind {
    pub what: &'static str,
    endings: &'static [&'static str],
    /// What shows that the file really holds one, rather than settings or a placeholder.
    content: &'static str,
}

static KINDS: [CredentialKind; 10] = [
    CredentialKind {
        what: "a password",
        endings: &["/.pgpass"],
        content: r"(?m)^[^#:\n]+:[^:\n]*:[^:\n]*:[^:\n]*:.",
    },
    CredentialKind {
        what: "a token or password",
        endings: &["/.env"],
        content: r#"(?m)^[A-Za-z_ ]*(TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)=["']?[^\s$<"']{8}"#,
    },
    CredentialKind {
        what: "a password",
        endings: &["/.netrc"],
        content: r"password\s+[^\s$<]",
    },
    CredentialKind {
        what: "a password",
        endings: &["/.pypirc"],
        content: r"(?m)^password\s*[=:][ \t]*[^\s$<]",
    },
    CredentialKind {
        what: "a password in a URL",
        endings: &[
            "/.git-credentials",
            "/.git/config",
            "/.gitconfig",
            "/pip.conf",
            "/.condarc",
        ],
        content: r"://[^/\s:@]+:[^/\s@$]+@",
    },
    CredentialKind {
        what: "an AWS key",
        endings: &["/.aws/credentials"],
        content: r"aws_secret_access_key\s*=[ \t]*[^\s$<]",
    },
    CredentialKind {
        what: "a registry login",
        endings: &[
            "/.docker/config.json",
            "/containers/auth.json",
            "/docker-config.json",
        ],
        content: r#""(auth|identitytoken)"\s*:\s*"[^"]"#,
    },
    CredentialKind {
        what: "an access token",
        endings: &[
            "/.npmrc",
            "/.kube/config",
            "/huggingface/token",
            "/.huggingface/token",
            "/gh/hosts.yml",
        ],
        content: r"(?m)(_authToken=|token:[ \t]*|client-key-data:[ \t]*|^hf_)[^\s$<]",
    },
    CredentialKind {
        what: "a private key",
        endings: &[
            "/id_rsa",
            "/id_dsa",
            "/id_ecdsa",
            "/id_ed25519",
            "_key",
            ".key",
            ".pem",
        ],
        content: r"(?m)^-----BEGIN [A-Z ]*PRIVATE KEY-----",
    },
    CredentialKind {
        what: "a cloud key",
        endings: &["/application_default_credentials.json"],
        content: r#""(private_key|refresh_token)""#,
    },
];

/// Libraries ship throwaway keys for their tests and examples.
const NOT_REAL: [&str; 10] = [
    "/site-packages/",
    "/dist-packages/",
    "/node_modules/",
    "/lib/python",
    "/test/",
    "/tests/",
    "/testdata/",
    "/examples/",
    "/share/doc/",
    "snakeoil",
];

/// A file that holds a credential, and where its layer put it.
#[derive(Debug)]
pub struct Credential {
    pub what: &'static str,
    pub path: PathBuf,
}

impl Fact for Credential {
    fn retained_bytes(&self) -> usize {
        self.path.as_os_str().len()
    }
}

pub const CREDENTIALS: Interest = Interest {
    wants: |file| CredentialKind::of(file.path, file.name).is_some(),
    keep: Keep::FromStart(|file, bytes| {
        let kind = CredentialKind::of(file.path, file.name).filter(|kind| kind.is_in(bytes))?;
        Some(Arc::new(Credential {
            what: kind.what,
            path: file.path.into(),
        }))
    }),
};

impl CredentialKind {
    pub fn of(path: &str, name: &str) -> Option<&'static Self> {
        let by_name = |kind: &&Self| kind.endings.iter().any(|end| path.ends_with(end));
        let in_ssh_folder = path[..path.len() - name.len()].ends_with("/.ssh/");
        let kind = KINDS
            .iter()
            .find(|kind| by_name(kind) || (in_ssh_folder && kind.what == "a private key"))?;
        // A user may be called `test`.
        let below_home = path
            .strip_prefix("/home/")
            .and_then(|rest| rest.get(rest.find('/')?..))
            .unwrap_or(path);
        (!NOT_REAL.iter().any(|part| below_home.contains(part))).then_some(kind)
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        static CONTENTS: LazyLock<RegexSet> =
            LazyLock::new(|| RegexSet::new(KINDS.iter().map(|kind| kind.content)).expect("valid"));
        CONTENTS
            .matches(bytes)
            .iter()
            .any(|index| KINDS[index] == *self)
    }
}

//! The address of a repository.

/// One repository on one server: the image's own registry, or a mirror.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub host: String,
    pub repository: String,
    pub is_plain_http: bool,
}

impl Endpoint {
    /// Returns the repository's base URL, to which `/manifests/…` and `/blobs/…` are appended.
    pub fn url(&self) -> String {
        let scheme = if self.is_plain_http { "http" } else { "https" };
        let host = if is_docker_hub(&self.host) {
            "registry-1.docker.io"
        } else {
            &self.host
        };
        format!("{scheme}://{host}/v2/{}", self.repository)
    }
}

pub fn is_docker_hub(host: &str) -> bool {
    matches!(
        host,
        "docker.io" | "index.docker.io" | "registry-1.docker.io"
    )
}

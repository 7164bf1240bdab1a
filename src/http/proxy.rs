//! Which proxy a request goes through. It is chosen as Go does, and so as Apptainer does.

use std::net::{IpAddr, Ipv4Addr};

use ureq::Proxy;
use ureq::http::Uri;

use super::settings::Settings;
use crate::common::error::{Result, bail};

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

/// Chooses the proxy for a URL by its scheme.
/// Returns `None` if no proxy is set, or the host is loopback or in `NO_PROXY`.
pub fn for_request(uri: &Uri, settings: &Settings) -> Result<Option<Proxy>> {
    let names = match uri.scheme_str() {
        Some("https") => ["HTTPS_PROXY", "https_proxy"],
        _ => ["HTTP_PROXY", "http_proxy"],
    };
    let Some(address) = settings.variable(&names) else {
        return Ok(None);
    };
    let no_proxy = settings.variable(&["NO_PROXY", "no_proxy"]);
    if is_direct(uri, no_proxy.unwrap_or_default()) {
        return Ok(None);
    }
    // Go always lets a SOCKS proxy look the name up, which a node without DNS depends on.
    match Proxy::new(&address.replacen("socks5://", "socks5h://", 1)) {
        Ok(proxy) => Ok(Some(proxy)),
        // The address may hold a password.
        Err(_) => bail!("{} is not a proxy's address", names[0]),
    }
}

/// Whether the request bypasses the proxy. `no_proxy` lists domains, `DOMAIN:PORT` and networks, or is `*`.
fn is_direct(uri: &Uri, no_proxy: &str) -> bool {
    let host = uri.host().unwrap_or_default();
    let host = host.trim_matches(['[', ']']).to_lowercase();
    if is_loopback(&host) {
        return true;
    }
    let usual_port = match uri.scheme_str() {
        Some("https") => HTTPS_PORT,
        _ => HTTP_PORT,
    };
    let port = format!(":{}", uri.port_u16().unwrap_or(usual_port));
    for exception in no_proxy.split(',').map(str::trim) {
        let domain = exception.strip_suffix(&port).unwrap_or(exception);
        if exception == "*" || is_in_domain(&host, domain) || is_in_network(&host, exception) {
            return true;
        }
    }
    false
}

fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

fn is_in_domain(host: &str, domain: &str) -> bool {
    let domain = domain.trim_start_matches(['*', '.']).to_lowercase();
    host == domain || (!domain.is_empty() && host.ends_with(&format!(".{domain}")))
}

/// Whether the host is an IPv4 address in a network such as `192.0.2.0/24`. IPv6 never matches.
fn is_in_network(host: &str, network: &str) -> bool {
    if let Some((network, prefix_length)) = network.split_once('/')
        && let Ok(network) = network.parse::<Ipv4Addr>()
        && let Ok(prefix_length) = prefix_length.parse::<u32>()
        && let Ok(host) = host.parse::<Ipv4Addr>()
    {
        let common_bits = (network.to_bits() ^ host.to_bits()).leading_zeros();
        return common_bits >= prefix_length;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_matches_domains_ports_and_networks() {
        let direct = |url: &str, no_proxy| is_direct(&url.parse().unwrap(), no_proxy);
        assert!(direct("https://hub.site.example/", "a, .site.example"));
        assert!(!direct("https://offsite.example/", "site.example"));
        assert!(direct("https://hub:5000/", "hub:5000"));
        assert!(!direct("https://hub/", "hub:5000"));
        assert!(direct("https://192.0.2.9/", "192.0.2.0/24"));
        assert!(!direct("https://192.0.3.9/", "192.0.2.0/24"));
        assert!(direct("http://127.0.0.1:1/", ""));
        assert!(!direct("https://hub/", ""));
    }
}

//! Which proxy a request goes through. It is chosen as Go does, and so as Apptainer does.

use std::net::{IpAddr, Ipv4Addr};

use ureq::Proxy;
use ureq::http::Uri;

use super::settings::Settings;
use crate::common::error::{Result, bail};

/// By the URL's scheme, and never for loopback.
pub fn for_request(uri: &Uri, settings: &Settings) -> Result<Option<Proxy>> {
    let names = match uri.scheme_str() {
        Some("https") => ["HTTPS_PROXY", "https_proxy"],
        _ => ["HTTP_PROXY", "http_proxy"],
    };
    let Some(address) = settings.variable(&names) else {
        return Ok(None);
    };
    if is_direct(
        uri,
        settings
            .variable(&["NO_PROXY", "no_proxy"])
            .unwrap_or_default(),
    ) {
        return Ok(None);
    }
    // Go always lets a SOCKS proxy look the name up, which a node without DNS depends on.
    match Proxy::new(&address.replacen("socks5://", "socks5h://", 1)) {
        Ok(proxy) => Ok(Some(proxy)),
        // The address may hold a password.
        Err(_) => bail!("{} is not a proxy's address", names[0]),
    }
}

fn is_direct(uri: &Uri, exceptions: &str) -> bool {
    let host = uri
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_lowercase();
    if host == "localhost"
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
    {
        return true;
    }
    let usual_port = if uri.scheme_str() == Some("https") {
        443
    } else {
        80
    };
    let port = format!(":{}", uri.port_u16().unwrap_or(usual_port));
    exceptions.split(',').map(str::trim).any(|exception| {
        let domain = exception.strip_suffix(&port).unwrap_or(exception);
        exception == "*"
            || is_in_domain(&host, domain)
            || is_in_network(&host, exception) == Some(true)
    })
}

fn is_in_domain(host: &str, domain: &str) -> bool {
    let domain = domain.trim_start_matches(['*', '.']).to_lowercase();
    host == domain || (!domain.is_empty() && host.ends_with(&format!(".{domain}")))
}

/// Nothing where these are not an IPv4 address and a network such as `192.0.2.0/24`.
fn is_in_network(host: &str, network: &str) -> Option<bool> {
    let (network, prefix_length) = network.split_once('/')?;
    let differing =
        network.parse::<Ipv4Addr>().ok()?.to_bits() ^ host.parse::<Ipv4Addr>().ok()?.to_bits();
    Some(differing.leading_zeros() >= prefix_length.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_matches_domains_ports_and_networks() {
        let direct = |url: &str, rules| is_direct(&url.parse().unwrap(), rules);
        assert!(
            direct("https://hub.site.example/", "a, .site.example")
                && !direct("https://offsite.example/", "site.example")
        );
        assert!(direct("https://hub:5000/", "hub:5000") && !direct("https://hub/", "hub:5000"));
        assert!(
            direct("https://192.0.2.9/", "192.0.2.0/24")
                && !direct("https://192.0.3.9/", "192.0.2.0/24")
        );
        assert!(direct("http://127.0.0.1:1/", "") && !direct("https://hub/", ""));
    }
}

//! IP addresses and URLs, in one canonical form whatever the spelling.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::text::{Invalid, tidy};

/// Reads an address that a host could have: not a wildcard, broadcast or multicast one.
pub fn parse_ip(typed: &str) -> Result<IpAddr, Invalid> {
    let invalid = |rule: &'static str| Invalid::new("address", typed, rule);
    let ip = any_ip(tidy(typed)).ok_or_else(|| invalid("use a bare IP address such as 10.0.0.1 or fd00::1"))?;
    if ip.is_unspecified() || ip.is_multicast() || ip == IpAddr::from([255; 4]) {
        return Err(invalid("use the address of one host"));
    }
    Ok(ip)
}

/// Reads an address to listen on.
pub fn parse_socket(typed: &str) -> Result<SocketAddr, Invalid> {
    let socket = tidy(typed).rsplit_once(':').filter(|(host, _)| host.starts_with('[') || !host.contains(':'));
    socket
        .and_then(|(host, port)| Some(SocketAddr::new(any_ip(host)?, port.parse().ok()?)))
        .ok_or_else(|| Invalid::new("address", typed, "write it as 0.0.0.0:9443 or [::]:9443"))
}

fn any_ip(text: &str) -> Option<IpAddr> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    bare.parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Ip(IpAddr),
    Name(String),
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// A server's URL: scheme, host and port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    pub fn https(address: SocketAddr) -> Self {
        Self { tls: true, host: Host::Ip(address.ip().to_canonical()), port: address.port() }
    }

    /// Reads a coordinator's URL.
    pub fn parse_https(typed: &str) -> Result<Self, Invalid> {
        let endpoint: Self = typed.parse()?;
        if endpoint.tls {
            Ok(endpoint)
        } else {
            Err(Invalid::new("URL", typed, "use https: there is no plaintext mode"))
        }
    }

    /// The same scheme and port at another address.
    pub fn at(&self, ip: IpAddr) -> Self {
        Self { host: Host::Ip(ip), ..*self }
    }

    pub fn authority(&self) -> String {
        match &self.host {
            Host::Ip(ip) => SocketAddr::new(*ip, self.port).to_string(),
            Host::Name(name) => format!("{name}:{}", self.port),
        }
    }
}

/// Parsed by hand, because the `url` crate rejects an IPv4 address in brackets. Manifests write
/// `https://[$(POD_IP)]:9443` for either address family, so that form must be accepted.
impl FromStr for Endpoint {
    type Err = Invalid;

    fn from_str(typed: &str) -> Result<Self, Invalid> {
        // A URL's user part may be a password, and errors are logged.
        let shown = typed.rsplit('@').next().unwrap_or_default();
        let invalid = || Invalid::new("URL", shown, "write it as https://HOST:PORT, with an IPv6 address in brackets");
        let text = tidy(typed).to_ascii_lowercase();
        let (tls, rest) = match text.split_once("://") {
            Some(("https", rest)) => (true, rest),
            Some(("http", rest)) => (false, rest),
            Some(_) => return Err(invalid()),
            None => (true, text.as_str()),
        };
        let (host, port) = rest.trim_end_matches('/').rsplit_once(':').ok_or_else(invalid)?;
        let port: u16 = port.parse().ok().filter(|&port| port != 0).ok_or_else(invalid)?;
        let is_name = (1..=253).contains(&host.len())
            && host.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._".contains(&c))
            && host.bytes().any(|c| c.is_ascii_alphabetic());
        let host = match any_ip(host) {
            Some(ip) if host.starts_with('[') || !host.contains(':') => Host::Ip(ip),
            None if is_name => Host::Name(host.to_owned()),
            _ => return Err(invalid()),
        };
        Ok(Self { tls, host, port })
    }
}

impl TryFrom<String> for Endpoint {
    type Error = Invalid;

    fn try_from(url: String) -> Result<Self, Invalid> {
        url.parse()
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn every_spelling_of_an_address_is_one_value() {
        for typed in ["fd00::1", "[fd00::1]", "FD00:0:0:0:0:0:0:0001", " \"fd00::1\"\r\n"] {
            assert_eq!(parse_ip(typed).unwrap().to_string(), "fd00::1");
        }
        assert_eq!(parse_ip("::ffff:10.0.0.1").unwrap().to_string(), "10.0.0.1");
        for bad in ["", "0.0.0.0", "::", "10.0.0.1:2380", "10.0.0.01", "host", "224.0.0.1"] {
            assert!(parse_ip(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn urls_are_made_canonical() {
        for (typed, canonical) in [
            ("https://[10.0.0.1]:1/", "https://10.0.0.1:1"),
            ("HTTP://Etcd-1.Example:2379", "http://etcd-1.example:2379"),
            ("[0:0::1]:9443", "https://[::1]:9443"),
        ] {
            assert_eq!(typed.parse::<Endpoint>().unwrap().to_string(), canonical);
        }
        for bad in ["", "https://a", "unix://a:1", "https://::1:1", "https://a:0", "https://a:1/b", "https://1.2.3:1"] {
            assert!(bad.parse::<Endpoint>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_password_in_a_url_stays_out_of_the_error() {
        assert!(!"https://me:secret@a:1".parse::<Endpoint>().unwrap_err().to_string().contains("secret"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_socket_address_survives_a_round_trip(ip: IpAddr, port in 1u16..) {
            let endpoint = Endpoint::https(SocketAddr::new(ip, port));
            prop_assert_eq!(endpoint.to_string().parse::<Endpoint>(), Ok(endpoint));
        }
    }
}

//! Which URLs and addresses a model may have this machine fetch. Nothing here does I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};
use url::{Host, Url};

pub const MAX_URL_BYTES: usize = 8192;

/// The blocks of IANA's special-purpose registry that are not globally reachable, multicast, and
/// the one address outside them at which a cloud (Azure) serves its own machines.
const SPECIAL_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// It does not say which address a name has, which would map a private network for the model.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not a public address, and allow_private under [web] does not list it")]
pub struct NotPublic(pub String);

/// The addresses that may be fetched although they are not public.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "write true, false, or a list such as [\"wiki.internal\", \"10.0.0.7:8080\"]"
)]
pub enum AllowPrivate {
    /// All of them, or none.
    Everything(bool),
    /// Each is `HOST` or `HOST:PORT`, as a URL would spell it.
    Hosts(Vec<String>),
}

impl AllowPrivate {
    pub(crate) fn check(&self) -> Result<(), String> {
        let Self::Hosts(entries) = self else {
            return Ok(());
        };
        match entries.iter().find(|entry| host_and_port(entry).is_none()) {
            Some(entry) => Err(format!(
                "{entry:?} in allow_private is not a host; write HOST or HOST:PORT, with an IPv6 address in brackets and no wildcard"
            )),
            None => Ok(()),
        }
    }

    /// All that can be told of a URL before its name is looked up.
    pub(crate) fn admit(&self, url: &Url) -> Result<(), String> {
        check_scheme(url)?;
        match literal(url) {
            Some(address) if !is_public(address) && !self.covers(url) => {
                Err(NotPublic(address.to_string()).to_string())
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn covers(&self, url: &Url) -> bool {
        let matches = |(host, port): (Host, Option<u16>)| {
            url.host().is_some_and(|own| own.to_owned() == host)
                && (port.is_none() || port == url.port_or_known_default())
        };
        match self {
            Self::Everything(everything) => *everything,
            Self::Hosts(entries) => (entries.iter())
                .filter_map(|entry| host_and_port(entry))
                .any(matches),
        }
    }
}

fn host_and_port(entry: &str) -> Option<(Host, Option<u16>)> {
    let (host, port) = match entry.trim().rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port.parse().ok()?)),
        _ => (entry.trim(), None),
    };
    let host = Host::parse(host).ok().filter(|_| !host.contains('*'))?;
    Some((host, port))
}

/// Reads a URL that a model wrote. The fragment goes, since no server sees it.
pub fn parse(text: &str) -> Result<Url, String> {
    if text.len() > MAX_URL_BYTES {
        return Err(format!("the URL is longer than {MAX_URL_BYTES} bytes"));
    }
    let mut url = Url::parse(text).map_err(|error| {
        format!("{text:.200} is not a URL ({error}); give a whole one, as a search result has it")
    })?;
    url.set_fragment(None);
    Ok(url)
}

pub fn check_scheme(url: &Url) -> Result<(), String> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err(format!(
            "only http and https URLs are fetched, not {}",
            url.scheme()
        ));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL with a user name or a password is not fetched".into());
    }
    Ok(())
}

/// The address of a URL that needs no name looked up, however the number is spelt.
fn literal(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

pub fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    !SPECIAL_V4.iter().any(|&(block, length)| {
        (address.to_bits() ^ u32::from_be_bytes(block)) >> (32 - length) == 0
    })
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let carried = |high: u16, low: u16| {
        is_public_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
    };
    match address.segments() {
        // Mapped, NAT64 and 6to4 addresses lead to the IPv4 address that they carry.
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => carried(high, low),
        // Protocol assignments, Teredo among them, and documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] => false,
        // ISATAP.
        [0x2000..0x4000, _, _, _, 0 | 0x200, 0x5efe, high, low] => carried(high, low),
        // Only 2000::/3 is global unicast.
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn public(host: &str) -> bool {
        is_public(literal(&parse(&format!("http://{host}/")).unwrap()).unwrap())
    }

    #[test]
    fn special_addresses_are_not_public_in_any_spelling() {
        let hosts = "0.0.0.0 0 0.255.255.255 10.0.0.1 10.255.255.255 100.64.0.0 100.127.255.255 \
            127.0.0.1 127.1 2130706433 0x7f000001 0177.0.0.1 127.0.0.1. ①②⑦.0.0.1 %31%32%37.0.0.1 \
            168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.170 192.0.2.1 \
            192.88.99.1 192.168.1.1 198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 \
            240.0.0.1 255.255.255.255 [::] [::1] [::127.0.0.1] [::8.8.8.8] [::ffff:127.0.0.1] \
            [::ffff:a9fe:a9fe] [::ffff:0:10.0.0.1] [64:ff9b::10.0.0.1] [64:ff9b:1::8.8.8.8] \
            [100::1] [2001::1] [2001:1ff::1] [2001:db8::1] [2002:c0a8:101::1] [3fff::1] \
            [2600::5efe:10.0.0.1] [5f00::1] [fc00::1] [fd00:ec2::254] [fe80::1] [fec0::1] [ff02::1]";
        for host in hosts.split_whitespace() {
            assert!(!public(host), "{host}");
        }
    }

    #[test]
    fn their_neighbours_are() {
        let hosts = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 \
            128.0.0.0 168.63.129.17 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.1 \
            192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255 [::ffff:8.8.8.8] \
            [64:ff9b::8.8.8.8] [2002:808:808::1] [2001:200::1] [2606:4700::1111]";
        for host in hosts.split_whitespace() {
            assert!(public(host), "{host}");
        }
    }

    #[test]
    fn an_allowance_names_hosts_and_perhaps_their_ports() {
        let list =
            |entries: &[&str]| AllowPrivate::Hosts(entries.iter().map(|&e| e.into()).collect());
        let allow_private = list(&["Wiki.Internal", "10.0.0.7:80", "[::1]:8080", "[fd00::1]"]);
        assert_eq!(allow_private.check(), Ok(()));
        for (url, covered) in [
            ("https://wiki.internal:8443/a", true),
            ("http://wiki.internal.example.org/", false),
            ("http://a.wiki.internal/", false),
            ("http://wiki.internal@10.0.0.8/", false),
            ("http://10.0.0.7/", true),
            ("https://10.0.0.7/", false),
            ("http://[0::1]:8080/", true),
            ("http://[::1]:8081/", false),
            ("http://[fd00::1]:1/", true),
        ] {
            assert_eq!(allow_private.covers(&parse(url).unwrap()), covered, "{url}");
        }
        for entry in [
            "",
            "http://wiki",
            "*.internal",
            "10.0.0.0/8",
            "::1",
            "a:99999",
        ] {
            assert!(list(&[entry]).check().is_err(), "{entry}");
        }
    }

    #[test]
    fn only_plain_web_urls_are_fetched() {
        let check = |text| check_scheme(&parse(text)?);
        assert_eq!(check(" HTTPS://example.org/a b#c\n"), Ok(()));
        for text in [
            "file:///a",
            "ftp://a/",
            "data:,a",
            "a.org",
            "http://me:pw@a/",
        ] {
            assert!(check(text).is_err(), "{text}");
        }
    }
}

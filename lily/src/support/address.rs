//! Hosts, origins and IP addresses, compared by what they mean and not by how they are spelled.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};

/// A name in lower case, or an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    Name(String),
    Ip(IpAddr),
}

impl Host {
    /// Parses a name or an IP address. An IPv6 address may be in brackets.
    pub(crate) fn parse(text: &str) -> Self {
        match text.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => Self::Ip(ip.to_canonical()),
            Err(_) => Self::Name(text.to_ascii_lowercase()),
        }
    }

    #[cfg(any(feature = "jwt", feature = "otlp"))]
    pub(crate) fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => matches!(name.as_str(), "localhost" | "localhost."),
            Self::Ip(ip) => ip.is_loopback(),
        }
    }
}

static IS_IN_NAMES: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte < 128 {
        table[byte as usize] =
            byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~' | b'%');
        byte += 1;
    }
    table
};

/// Splits the value of a `Host` header into the host's length and the port. `None` if the value is malformed.
#[inline]
pub(crate) fn split_authority(text: &[u8]) -> Option<(usize, Option<u16>)> {
    let length = match text.iter().take_while(|&&byte| IS_IN_NAMES[usize::from(byte)]).count() {
        0 => bracketed_length(text)?,
        length => length,
    };
    let port = match &text[length..] {
        [] | [b':'] => None,
        [b':', digits @ ..] => Some(digits.iter().try_fold(0u16, |port, digit| {
            port.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)? as u16)
        })?),
        _ => return None,
    };
    Some((length, port))
}

fn bracketed_length(text: &[u8]) -> Option<usize> {
    let (inside, _) = str::from_utf8(text).ok()?.strip_prefix('[')?.split_once(']')?;
    let without_zone = inside.split('%').next()?;
    let is_plain = inside.bytes().all(|byte| byte == b':' || IS_IN_NAMES[usize::from(byte)]);
    (is_plain && without_zone.parse::<Ipv6Addr>().is_ok()).then_some(inside.len() + 2)
}

/// A scheme, a host and a port, which is `None` for the scheme's default.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) scheme: String,
    host: Host,
    port: Option<u16>,
}

impl Origin {
    /// Parses an origin such as `https://shop.example`. A trailing slash is allowed.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (scheme, authority) = text.split_once("://")?;
        Self::new(scheme, authority.strip_suffix('/').unwrap_or(authority))
    }

    pub(crate) fn new(scheme: &str, authority: &str) -> Option<Self> {
        let scheme = scheme.parse::<http::uri::Scheme>().ok()?.as_str().to_ascii_lowercase();
        let (length, port) = split_authority(authority.as_bytes())?;
        let port =
            port.filter(|&port| !matches!((scheme.as_str(), port), ("http", 80) | ("https", 443)));
        (!scheme.is_empty()).then(|| Self { scheme, host: Host::parse(&authority[..length]), port })
    }
}

/// Formats the origin as a browser writes it in the `Origin` header.
impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.host {
            Host::Name(name) => write!(f, "{}://{name}", self.scheme)?,
            Host::Ip(IpAddr::V4(ip)) => write!(f, "{}://{ip}", self.scheme)?,
            Host::Ip(IpAddr::V6(ip)) => write!(f, "{}://[{ip}]", self.scheme)?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// Parses an IP address as a proxy reports it. Some proxies add a port, or brackets.
pub(crate) fn parse_ip(text: &str) -> Option<IpAddr> {
    match (text.parse::<SocketAddr>(), Host::parse(text)) {
        (Ok(address), _) => Some(address.ip().to_canonical()),
        (_, Host::Ip(ip)) => Some(ip),
        (_, Host::Name(_)) => None,
    }
}

/// Parses a CIDR network, or a single address. An IPv4-mapped IPv6 network becomes IPv4, because the client addresses
/// that are compared with it are converted in the same way.
pub(crate) fn parse_network(text: &str) -> Option<IpNet> {
    let Ok(network) = text.parse::<IpNet>() else {
        return text.parse::<IpAddr>().ok().map(|ip| ip.to_canonical().into());
    };
    match (network, network.addr().to_canonical()) {
        (IpNet::V6(_), IpAddr::V4(ip)) => {
            Ipv4Net::new(ip, network.prefix_len().checked_sub(96)?).ok().map(IpNet::V4)
        }
        _ => Some(network),
    }
}

/// Whether the address is this machine's, or in a range that the internet does not route.
#[cfg(any(feature = "postgres", feature = "sqlx-postgres", feature = "sqlx-mysql"))]
pub(crate) fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        // Clusters and VPNs also use the shared range, 100.64.0.0/10.
        IpAddr::V4(ip) if matches!(ip.octets(), [100, 64..128, ..]) => true,
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_private() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

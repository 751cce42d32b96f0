//! Where a request comes from: which site's page sent it, and which address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use http::HeaderValue;
use http::header::{HOST, ORIGIN};

use super::Request;

/// What CORS allows a request's origin.
pub(crate) struct Grant {
    /// For `Access-Control-Allow-Origin`.
    pub(crate) origin: HeaderValue,
    pub(crate) has_credentials: bool,
}

impl Request {
    /// Whether a browser sent it for a page of another origin, which the route's CORS policy does not
    /// trust with credentials. A request from any other kind of client is not.
    pub fn is_cross_site(&self) -> bool {
        !self.grant.as_ref().is_some_and(|grant| grant.has_credentials) && self.is_cross_origin()
    }

    fn is_cross_origin(&self) -> bool {
        if let Some(site) = self.headers.get("sec-fetch-site") {
            return site != "same-origin" && site != "none";
        }
        // Browsers send that header only to HTTPS and to localhost, and not with every WebSocket.
        let Some(origin) = self.headers.get(ORIGIN) else { return false };
        let host = self
            .uri
            .authority()
            .map(|host| host.as_str())
            .or_else(|| self.headers.get(HOST)?.to_str().ok());
        let origin_host = origin.to_str().ok().and_then(|origin| Some(origin.split_once("://")?.1));
        !host.zip(origin_host).is_some_and(|(host, origin)| host.eq_ignore_ascii_case(origin))
    }

    /// The client's address. `X-Forwarded-For` is read from the right, and only as far as the proxies in
    /// `server.trusted_proxies` vouch for it. A connection with no address counts as loopback.
    pub fn client_ip(&self) -> IpAddr {
        let mut client =
            self.peer.map_or(Ipv4Addr::LOCALHOST.into(), |peer| peer.ip().to_canonical());
        let lines = self.headers.get_all("x-forwarded-for").iter().rev();
        let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        while self.endpoint().trusted_proxies.iter().any(|proxy| proxy.contains(&client))
            && let Some(hop) = hops.next().and_then(parse_hop)
        {
            client = hop;
        }
        client
    }
}

/// Some proxies add a port, or brackets.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let address = hop
        .parse()
        .map(|address: SocketAddr| address.ip())
        .or_else(|_| hop.trim_matches(['[', ']']).parse());
    address.ok().map(|address| address.to_canonical())
}

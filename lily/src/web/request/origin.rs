//! Where a request comes from: which site's page sent it, and which address.

use std::net::{IpAddr, Ipv4Addr};

use http::HeaderValue;
use http::header::{HOST, ORIGIN};

use super::Request;
use crate::support::address::{Origin, parse_ip, split_authority};

/// What CORS allows a request's origin.
pub(crate) struct Grant {
    /// For `Access-Control-Allow-Origin`.
    pub(crate) origin: HeaderValue,
    pub(crate) has_credentials: bool,
}

impl Request {
    /// Whether a browser sent the request for a page of another origin, which the route's CORS policy does not trust
    /// with credentials. It is false for a client that sends neither `Sec-Fetch-Site` nor `Origin`.
    pub fn is_cross_site(&self) -> bool {
        !self.grant.as_ref().is_some_and(|grant| grant.has_credentials) && self.is_cross_origin()
    }

    /// Checks a handshake for another protocol. A browser applies no CORS to a WebSocket, so the server has to.
    ///
    /// # Errors
    /// 403 for a page of another origin, unless the route's CORS policy allows it, and its credentials if it sends any.
    pub fn check_upgrade_origin(&self) -> crate::error::Result<()> {
        let has_credentials =
            ["cookie", "authorization"].iter().any(|it| self.headers.contains_key(*it));
        if self.is_cross_site() && (!self.is_origin_allowed() || has_credentials) {
            let refusal = crate::error::Error::forbidden("This origin may not open the socket.");
            return Err(refusal.with_field("Origin", "is not allowed"));
        }
        Ok(())
    }

    /// Whether the route's CORS policy allows the request's origin, with or without credentials.
    pub fn is_origin_allowed(&self) -> bool {
        self.grant.is_some()
    }

    fn is_cross_origin(&self) -> bool {
        if let Some(site) = self.headers.get("sec-fetch-site") {
            return site != "same-origin" && site != "none";
        }
        // Fall back to `Origin`: browsers send `Sec-Fetch-Site` only to HTTPS and localhost, and not with every
        // WebSocket.
        let Some(origin) = self.headers.get(ORIGIN) else { return false };
        let origin = origin.to_str().ok().and_then(Origin::parse);
        !origin.is_some_and(|origin| {
            // A proxy that terminates TLS need not say so. The request's scheme is then unknown, so assume the page's
            // own.
            let scheme = if self.is_known_secure() { "https" } else { &origin.scheme };
            self.host().and_then(|host| Origin::new(scheme, host)).as_ref() == Some(&origin)
        })
    }

    fn is_known_secure(&self) -> bool {
        match self.forwarded("x-forwarded-proto") {
            Some(scheme) => {
                scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("wss")
            }
            None => self.settings().has_tls() && !self.is_from_proxy(),
        }
    }

    /// The host that the client asked for, perhaps with a port. It is the last `X-Forwarded-Host` if a proxy in
    /// `server.trusted_proxies` sent that, and otherwise `Host`, which only HTTP/1.0 may lack.
    pub fn host(&self) -> Option<&str> {
        let forwarded = self.forwarded("x-forwarded-host");
        (forwarded.filter(|host| split_authority(host.as_bytes()).is_some()))
            .or_else(|| self.headers.get(HOST)?.to_str().ok())
    }

    /// The header's last value, if the peer is a trusted proxy. Earlier values may be the client's own, because a proxy
    /// may append to the header instead of replacing it.
    fn forwarded(&self, header: &str) -> Option<&str> {
        let line =
            self.headers.get_all(header).iter().next_back().filter(|_| self.is_from_proxy())?;
        line.to_str().ok()?.rsplit(',').next().map(str::trim)
    }

    fn is_from_proxy(&self) -> bool {
        self.is_proxy(self.peer_ip())
    }

    fn is_proxy(&self, address: IpAddr) -> bool {
        self.endpoint().trusted_proxies.iter().any(|proxy| proxy.contains(&address))
    }

    fn peer_ip(&self) -> IpAddr {
        self.peer.map_or(Ipv4Addr::LOCALHOST.into(), |peer| peer.ip().to_canonical())
    }

    /// The client's address. `X-Forwarded-For` is read from the right, up to the first address that is not in
    /// `server.trusted_proxies`. A connection with no address counts as loopback.
    pub fn client_ip(&self) -> IpAddr {
        let mut client = self.peer_ip();
        let lines = self.headers.get_all("x-forwarded-for").iter().rev();
        let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        while self.is_proxy(client)
            && let Some(hop) =
                hops.next().and_then(|hop| parse_ip(str::from_utf8(hop).ok()?.trim()))
        {
            client = hop;
        }
        client
    }
}

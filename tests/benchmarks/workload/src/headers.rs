//! The headers that the `api` app deals in. They are plain text because actix-web is on another
//! major version of `http` than the rest.

/// The only origin that CORS lets through.
pub const ALLOWED_ORIGIN: &str = "https://shop.example";

/// A response header that one middleware adds.
pub struct Stamp {
    pub name: &'static str,
    pub value: &'static str,
}

pub const NO_FRAMING: Stamp = Stamp { name: "x-frame-options", value: "DENY" };

pub const NO_SNIFFING: Stamp = Stamp { name: "x-content-type-options", value: "nosniff" };

pub const NO_REFERRER: Stamp = Stamp { name: "referrer-policy", value: "no-referrer" };

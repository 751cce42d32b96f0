//! The requests that are sent, and the answers that every side owes them.

use workload::headers::{ALLOWED_ORIGIN, NO_FRAMING, NO_REFERRER, NO_SNIFFING};

use crate::client::{Header, Request};
use crate::probe::{Expected, Probe};

pub struct Workload {
    pub name: &'static str,
    /// The app that the servers are told to serve.
    pub app: &'static str,
    pub measured: Probe,
    /// Never timed: these prove that no side is fast because it skips a step.
    pub checked: &'static [Probe],
}

pub const WORKLOADS: &[Workload] = &[
    Workload { name: "json", app: "json", measured: GREETING, checked: &[] },
    Workload {
        name: "api",
        app: "api",
        measured: QUOTE,
        checked: &[NO_TOKEN, OTHER_ORIGIN, PREFLIGHT],
    },
];

const JSON: Header = ("content-type", "application/json");
const ORIGIN: Header = ("origin", ALLOWED_ORIGIN);
const TOKEN: Header = ("authorization", "Bearer token-of-ada");
const ALLOW_ORIGIN: Header = ("access-control-allow-origin", ALLOWED_ORIGIN);
const FRAMING: Header = (NO_FRAMING.name, NO_FRAMING.value);
const SNIFFING: Header = (NO_SNIFFING.name, NO_SNIFFING.value);
const REFERRER: Header = (NO_REFERRER.name, NO_REFERRER.value);

const ORDER: &str = concat!(
    r#"{"customer":"Charles Babbage","note":"Leave the parcel with the porter at the library gate.","lines":["#,
    r#"{"sku":"TEA-ASSAM","quantity":4,"cents":1250},"#,
    r#"{"sku":"CUP-CHINA","quantity":6,"cents":899},"#,
    r#"{"sku":"POT-STONEWARE-LARGE","quantity":1,"cents":4500}]}"#,
);
const _: () = assert!(ORDER.len() == 250);

const GREETING: Probe = Probe {
    name: "the greeting",
    request: Request { method: "GET", target: "/json", headers: &[], body: "" },
    expected: Expected {
        status: 200..=200,
        headers: &[JSON],
        absent: &[FRAMING.0, SNIFFING.0, REFERRER.0, "vary"],
        json: Some(r#"{"message": "Hello, World!"}"#),
    },
};

const QUOTE: Probe = Probe {
    name: "an order",
    request: Request {
        method: "POST",
        target: "/tenants/acme/orders/4711?currency=EUR",
        headers: &[ORIGIN, TOKEN, JSON],
        body: ORDER,
    },
    expected: Expected {
        status: 200..=200,
        headers: &[JSON, ALLOW_ORIGIN, FRAMING, SNIFFING, REFERRER],
        absent: &[],
        json: Some(
            r#"{
                "tenant": "acme",
                "id": 4711,
                "clerk": "Ada",
                "customer": "Charles Babbage",
                "note": "Leave the parcel with the porter at the library gate.",
                "currency": "EUR",
                "total_cents": 13242
            }"#,
        ),
    },
};

const NO_TOKEN: Probe = Probe {
    name: "an order without a token",
    request: Request { headers: &[ORIGIN, JSON], ..QUOTE.request },
    expected: Expected {
        status: 401..=401,
        headers: &[ALLOW_ORIGIN, FRAMING, SNIFFING, REFERRER],
        absent: &[],
        json: None,
    },
};

const OTHER_ORIGIN: Probe = Probe {
    name: "an order from another origin",
    request: Request {
        headers: &[("origin", "https://other.example"), TOKEN, JSON],
        ..QUOTE.request
    },
    expected: Expected {
        // CORS allows either refusing it or leaving that to the browser.
        status: 200..=403,
        headers: &[],
        absent: &[ALLOW_ORIGIN.0],
        json: None,
    },
};

const PREFLIGHT: Probe = Probe {
    name: "a preflight",
    request: Request {
        method: "OPTIONS",
        target: QUOTE.request.target,
        headers: &[
            ORIGIN,
            ("access-control-request-method", "POST"),
            ("access-control-request-headers", "authorization,content-type"),
        ],
        body: "",
    },
    expected: Expected { status: 200..=299, headers: &[ALLOW_ORIGIN], absent: &[], json: None },
};

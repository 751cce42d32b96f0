//! Holds a server to the answer that a request should get.

use std::net::SocketAddr;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::client::{Connection, Header, Request, Response};

#[derive(Clone)]
pub struct Probe {
    pub request: Request,
    pub status: RangeInclusive<u16>,
    pub headers: Vec<Header>,
    /// Names of headers that must not be there.
    pub absent: Vec<&'static str>,
    pub body: Body,
}

#[derive(Clone)]
pub enum Body {
    Any,
    /// Compared once it is parsed.
    Json(&'static str),
    Length(RangeInclusive<usize>),
}

impl Probe {
    /// A request that gets 200 and this body.
    pub fn new(request: Request, body: Body) -> Self {
        Self { request, status: 200..=200, headers: Vec::new(), absent: Vec::new(), body }
    }

    pub fn check(&self, address: SocketAddr) -> Result<()> {
        let mut connection = Connection::open(address)?;
        connection.send(&self.request.to_bytes())?;
        let (response, Request { method, target, .. }) = (connection.receive()?, &self.request);
        self.compare(&response)
            .with_context(|| format!("{method} {target} got this answer:\n{response}"))
    }

    fn compare(&self, response: &Response) -> Result<()> {
        ensure!(self.status.contains(&response.status), "expected a status in {:?}", self.status);
        for &(name, value) in &self.headers {
            ensure!(response.header(name) == Some(value), "expected `{name}: {value}`");
        }
        for name in &self.absent {
            ensure!(response.header(name).is_none(), "expected no `{name}` header");
        }
        match &self.body {
            Body::Any => {}
            Body::Json(json) => {
                let body: Value = serde_json::from_slice(&response.body)?;
                ensure!(
                    body == serde_json::from_str::<Value>(json)?,
                    "expected the body {json:.500}"
                );
            }
            Body::Length(length) => {
                ensure!(length.contains(&response.body.len()), "expected {length:?} bytes")
            }
        }
        Ok(())
    }
}

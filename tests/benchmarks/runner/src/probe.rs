//! Holds a server to the answer that a request should get.

use std::net::SocketAddr;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::client::{Connection, Header, Request, Response};

pub struct Probe {
    pub name: &'static str,
    pub request: Request,
    pub expected: Expected,
}

pub struct Expected {
    pub status: RangeInclusive<u16>,
    pub headers: &'static [Header],
    /// Names of headers that must not be there.
    pub absent: &'static [&'static str],
    /// Compared as parsed JSON. `None` accepts any body.
    pub json: Option<&'static str>,
}

impl Probe {
    pub fn check(&self, address: SocketAddr) -> Result<()> {
        let mut connection = Connection::open(address)?;
        connection.send(&self.request.to_bytes())?;
        let response = connection.receive()?;
        self.expected
            .compare(&response)
            .with_context(|| format!("{} got this answer:\n{response}", self.name))
    }
}

impl Expected {
    fn compare(&self, response: &Response) -> Result<()> {
        ensure!(self.status.contains(&response.status), "expected a status in {:?}", self.status);
        for &(name, value) in self.headers {
            ensure!(response.header(name) == Some(value), "expected `{name}: {value}`");
        }
        for name in self.absent {
            ensure!(response.header(name).is_none(), "expected no `{name}` header");
        }
        if let Some(json) = self.json {
            let expected: Value = serde_json::from_str(json)?;
            let body: Value = serde_json::from_slice(&response.body)?;
            ensure!(body == expected, "expected the body {expected}");
        }
        Ok(())
    }
}

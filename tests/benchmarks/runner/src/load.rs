//! The ways of putting a workload on a server.
//!
//! Timing must not reach a count. The order in which a server sees its sockets decides how often it polls
//! and how its heap is laid out, which is worth several percent. So connections are opened one by one, and
//! the server is paused while each wave of requests is written.

use std::cell::Cell;
use std::process::Command;
use std::{fs, slice};

use anyhow::{Result, ensure};
use workload::news::HEADLINE;

use crate::client::{Connection, Request};
use crate::options::Options;
use crate::probe::Probe;
use crate::server::Server;
use crate::tools;
use crate::workloads::{USERS, Workload};

pub const CONNECTIONS: usize = 32;
const FOLLOWERS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    /// One request at a time on each of 32 connections.
    Waves,
    /// The same, but timed under wrk, which also gives a rate.
    Headline,
    /// Sixteen requests at a time on each.
    Pipelined,
    /// One at a time, on new connections each time.
    Fresh,
    /// A large request or answer, on one connection.
    Single { times: usize },
    /// Over TLS: four connections, or on HTTP/2 one with 32 streams.
    H2load { is_http2: bool },
    /// Each event to a thousand clients. An operation is one delivery.
    Events,
    /// WebSocket messages, in waves.
    Messages,
}

impl Load {
    fn depth(self) -> usize {
        if self == Self::Pipelined { 16 } else { 1 }
    }
}

pub struct Client<'a> {
    load: Load,
    server: &'a Server,
    probe: &'a Probe,
    options: &'a Options,
    requests: Vec<Vec<u8>>,
    sent: Cell<usize>,
    connections: Vec<Connection>,
}

impl<'a> Client<'a> {
    pub fn connect(
        workload: &'a Workload,
        server: &'a Server,
        options: &'a Options,
    ) -> Result<Self> {
        let (load, probe) = (workload.load, &workload.measured);
        let requests = workload.mix.as_ref().map_or(slice::from_ref(&probe.request), |mix| mix);
        let mut client = Self {
            load,
            server,
            probe,
            options,
            requests: requests
                .iter()
                .map(|request| request.to_bytes().repeat(load.depth()))
                .collect(),
            sent: Cell::new(0),
            connections: Vec::new(),
        };
        let count = match load {
            Load::Waves | Load::Headline | Load::Pipelined | Load::Messages => CONNECTIONS,
            Load::Single { .. } => 1,
            Load::Events => FOLLOWERS,
            Load::Fresh | Load::H2load { .. } => 0,
        };
        for _ in 0..count {
            let mut connection = Connection::open(server.address)?;
            match load {
                Load::Events => {
                    open_stream(&mut connection, Request::new("GET /news", &[], ""), "200")?
                }
                Load::Messages => open_stream(&mut connection, handshake(&probe.request), "101")?,
                Load::Single { .. } => {}
                _ => client.wave(slice::from_mut(&mut connection))?,
            }
            client.connections.push(connection);
        }
        if workload.mix.is_some() {
            client.batch(USERS.div_ceil(CONNECTIONS))?;
        }
        Ok(client)
    }

    /// Closes all but `count` connections.
    pub fn keep(&mut self, count: usize) {
        self.connections.truncate(count);
    }

    /// Sends one batch, and tells how many operations that was. Its `size` counts only for small requests.
    pub fn batch(&mut self, size: usize) -> Result<usize> {
        let mut connections = std::mem::take(&mut self.connections);
        let operations = match self.load {
            Load::Waves | Load::Headline => {
                repeat(size, connections.len(), || self.wave(&mut connections))
            }
            Load::Pipelined => repeat(size.div_ceil(4), CONNECTIONS * self.load.depth(), || {
                self.wave(&mut connections)
            }),
            Load::Messages => repeat(size, CONNECTIONS, || self.messages(&mut connections)),
            Load::Fresh => repeat(size.div_ceil(5), CONNECTIONS, || {
                let open = (0..CONNECTIONS).map(|_| Connection::open(self.server.address));
                self.wave(&mut open.collect::<Result<Vec<_>>>()?)
            }),
            Load::Single { times } => repeat(times, 1, || {
                connections[0].send(self.next_request())?;
                self.answer(&mut connections[0])
            }),
            Load::Events => repeat(size.div_ceil(25), FOLLOWERS, || self.event(&mut connections)),
            Load::H2load { is_http2 } => self.h2load(is_http2, 2 * size * CONNECTIONS),
        };
        self.connections = connections;
        operations
    }

    fn wave(&self, connections: &mut [Connection]) -> Result<()> {
        self.server.while_paused(|| {
            connections.iter_mut().try_for_each(|connection| connection.send(self.next_request()))
        })?;
        connections.iter_mut().try_for_each(|connection| {
            (0..self.load.depth()).try_for_each(|_| self.answer(connection))
        })
    }

    fn next_request(&self) -> &[u8] {
        &self.requests[self.sent.replace(self.sent.get() + 1) % self.requests.len()]
    }

    fn answer(&self, connection: &mut Connection) -> Result<()> {
        let response = connection.receive()?;
        ensure!(self.probe.status.contains(&response.status), "a request failed:\n{response}");
        Ok(())
    }

    fn event(&self, followers: &mut [Connection]) -> Result<()> {
        self.probe.check(self.server.address)?;
        for follower in followers {
            // A heartbeat may come first.
            while !String::from_utf8(follower.read_chunk()?)?.contains(HEADLINE) {}
        }
        Ok(())
    }

    fn messages(&self, sockets: &mut [Connection]) -> Result<()> {
        // One final text frame. A mask of zeros leaves its text as it is.
        let (text, length) = (HEADLINE.as_bytes(), HEADLINE.len() as u8);
        let (sent, echo) =
            ([&[0x81, 0x80 | length, 0, 0, 0, 0], text].concat(), [&[0x81, length], text].concat());
        self.server
            .while_paused(|| sockets.iter_mut().try_for_each(|socket| socket.send(&sent)))?;
        for socket in sockets {
            ensure!(socket.read_bytes(echo.len())? == echo, "the echo is wrong");
        }
        Ok(())
    }

    fn h2load(&self, is_http2: bool, requests: usize) -> Result<usize> {
        let mut h2load = h2load("https", self.server, &self.probe.request, self.options)?;
        h2load.arg(format!("-n{requests}")).args(if is_http2 {
            ["-c1", "-m32"]
        } else {
            ["-c4", "--h1"]
        });
        let output = tools::output(&mut h2load)?;
        ensure!(output.contains(&format!("{requests} 2xx")), "requests failed:\n{output}");
        ensure!(output.contains("protocol: h2") == is_http2, "the protocol is wrong:\n{output}");
        Ok(requests)
    }
}

/// A command that sends `request`, and still needs to be told how often.
pub fn h2load(
    scheme: &str,
    server: &Server,
    request: &Request,
    options: &Options,
) -> Result<Command> {
    let mut h2load = tools::pinned(&options.client_core);
    h2load.arg("h2load").arg(format!("{scheme}://{}{}", server.address, request.target));
    h2load.args(request.headers.iter().map(|(name, value)| format!("--header={name}: {value}")));
    if !request.body.is_empty() {
        let file = tools::folder("requests")?.join("body");
        fs::write(&file, request.body)?;
        h2load.arg("--data").arg(file);
    }
    Ok(h2load)
}

fn repeat(
    times: usize,
    operations_each: usize,
    mut step: impl FnMut() -> Result<()>,
) -> Result<usize> {
    (0..times).try_for_each(|_| step()).map(|()| times * operations_each)
}

fn open_stream(connection: &mut Connection, request: Request, status: &str) -> Result<()> {
    connection.send(&request.to_bytes())?;
    let head = connection.read_head()?;
    ensure!(head.starts_with(&format!("HTTP/1.1 {status}")), "expected {status}:\n{head}");
    Ok(())
}

fn handshake(request: &Request) -> Request {
    let headers = vec![
        ("connection", "upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
    ];
    Request { headers, ..request.clone() }
}

//! Counts the user-space instructions that a warm server spends on a request.
//!
//! Timing must not reach the count. The order in which a server sees its sockets decides how often
//! it polls and how its heap is laid out, which is worth several percent. So connections are opened
//! one by one, and the server is paused while each wave of requests is written.

use std::slice;

use anyhow::{Result, ensure};

use crate::CONNECTIONS;
use crate::callgrind::Callgrind;
use crate::client::Connection;
use crate::options::Options;
use crate::server::Server;
use crate::sides::Side;
use crate::workloads::Workload;

const WARM_UP_WAVES: usize = 20;
const MEASURED_WAVES: usize = 200;

/// Per request.
pub struct Instructions {
    pub total: f64,
    /// The steadier figure: now and then mimalloc settles on a layout that makes it recycle a page
    /// every few requests, which moves the total by a few percent.
    pub outside_mimalloc: f64,
}

pub fn measure(side: &Side, workload: &Workload, options: &Options) -> Result<Instructions> {
    eprintln!("{}: counting the instructions of {}", workload.name, side.name);
    let callgrind = Callgrind::new(&format!("{}-{}", workload.name, side.name))?;
    let server = Server::start(callgrind.launcher(options.server_core), side, workload)?;
    let request = workload.measured.request.to_bytes();

    let mut connections = Vec::new();
    for _ in 0..CONNECTIONS {
        let mut connection = Connection::open(server.address)?;
        send_wave(&server, slice::from_mut(&mut connection), &request)?;
        connections.push(connection);
    }
    let mut send_waves =
        |count| (0..count).try_for_each(|_| send_wave(&server, &mut connections, &request));

    send_waves(WARM_UP_WAVES)?;
    let profile = callgrind.record(&server, || send_waves(MEASURED_WAVES))?;
    let requests = (MEASURED_WAVES * CONNECTIONS) as f64;
    Ok(Instructions {
        total: profile.total as f64 / requests,
        outside_mimalloc: (profile.total - profile.in_mimalloc) as f64 / requests,
    })
}

/// Sends one request on every connection, and waits for all the answers.
fn send_wave(server: &Server, connections: &mut [Connection], request: &[u8]) -> Result<()> {
    server.while_paused(|| {
        connections.iter_mut().try_for_each(|connection| connection.send(request))
    })?;
    for connection in connections {
        let response = connection.receive()?;
        ensure!(matches!(response.status, 200..300), "a request failed:\n{response}");
    }
    Ok(())
}

//! How a server is told what to serve, and how it says where.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use clap::{Parser, ValueEnum};

/// Starts the line of standard output that holds a server's address.
pub const ANNOUNCEMENT: &str = "serving at http://";

/// How long an equipped server gives a request.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves one benchmark app on the loopback interface.
#[derive(Clone, Copy, Parser)]
pub struct Options {
    pub app: App,
    /// Adds a request timeout, panic catching and tracing (axum and actix-web only)
    #[arg(long)]
    pub equipped: bool,
    /// The port to bind; 0 takes any free one
    #[arg(long, default_value_t = 0)]
    port: u16,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum App {
    /// One small JSON object, with no middleware
    Json,
    /// An order, priced behind CORS, three middleware and a guard
    Api,
}

impl Options {
    pub fn from_command_line() -> Self {
        Self::parse()
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }
}

/// Tells the runner that the server is ready.
pub fn announce(address: SocketAddr) {
    println!("{ANNOUNCEMENT}{address}");
}

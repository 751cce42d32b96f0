//! Just enough of an HTTP/1.1 client. A library would choose its own bytes, and these must be the
//! ones that wrk sends.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// Generous, because a server under callgrind is slow to give its first answer.
const PATIENCE: Duration = Duration::from_secs(30);

pub type Header = (&'static str, &'static str);

pub struct Request {
    pub method: &'static str,
    pub target: &'static str,
    pub headers: &'static [Header],
    pub body: &'static str,
}

impl Request {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut head = format!("{} {} HTTP/1.1\r\nhost: localhost\r\n", self.method, self.target);
        for (name, value) in self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        if !self.body.is_empty() {
            head += &format!("content-length: {}\r\n", self.body.len());
        }
        format!("{head}\r\n{}", self.body).into_bytes()
    }
}

pub struct Response {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Response {
    pub fn header(&self, wanted: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(value.trim())
    }
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.head, String::from_utf8_lossy(&self.body))
    }
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn send(&mut self, request: &[u8]) -> Result<()> {
        Ok(self.0.get_mut().write_all(request)?)
    }

    pub fn receive(&mut self) -> Result<Response> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.0.read_line(&mut head)? > 0, "the server hung up");
        }
        let status = head.split(' ').nth(1).context("no status line")?.parse()?;
        let mut response = Response { status, head, body: Vec::new() };

        let chunked = response.header("transfer-encoding").is_some();
        ensure!(!chunked, "this client cannot read a chunked response");
        let length = response.header("content-length").map_or(Ok(0), str::parse)?;
        response.body.resize(length, 0);
        self.0.read_exact(&mut response.body)?;
        Ok(response)
    }
}

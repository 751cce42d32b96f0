//! Just enough of an HTTP/1.1 client. A library would choose its own bytes, and these must be the
//! ones that wrk sends.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// Generous, because a server under callgrind is slow to give its first answer.
const PATIENCE: Duration = Duration::from_secs(60);

pub type Header = (&'static str, &'static str);

#[derive(Clone)]
pub struct Request {
    pub method: &'static str,
    pub target: &'static str,
    pub headers: Vec<Header>,
    pub body: &'static str,
}

impl Request {
    pub fn new(line: &'static str, headers: &[Header], body: &'static str) -> Self {
        let (method, target) = line.split_once(' ').expect("a method and a target");
        Self { method, target, headers: headers.to_vec(), body }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut head = format!("{} {} HTTP/1.1\r\nhost: localhost\r\n", self.method, self.target);
        for (name, value) in &self.headers {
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
        header(&self.head, wanted)
    }
}

fn header<'a>(head: &'a str, wanted: &str) -> Option<&'a str> {
    let mut headers = head.lines().filter_map(|line| line.split_once(':'));
    Some(headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted))?.1.trim())
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:.500}", self.head, String::from_utf8_lossy(&self.body))
    }
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(address: SocketAddr) -> Result<Self> {
        Self::over(TcpStream::connect(address)?)
    }

    pub fn over(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn send(&mut self, request: &[u8]) -> Result<()> {
        Ok(self.0.get_mut().write_all(request)?)
    }

    pub fn receive(&mut self) -> Result<Response> {
        let (head, body) = self.read_message()?;
        Ok(Response {
            status: head.split(' ').nth(1).context("no status line")?.parse()?,
            head,
            body,
        })
    }

    pub fn read_message(&mut self) -> Result<(String, Vec<u8>)> {
        let head = self.read_head()?;
        if header(&head, "transfer-encoding").is_none() {
            let body =
                self.read_bytes(header(&head, "content-length").map_or(Ok(0), str::parse)?)?;
            return Ok((head, body));
        }
        let mut body = Vec::new();
        loop {
            match self.read_chunk()? {
                chunk if chunk.is_empty() => return Ok((head, body)),
                chunk => body.extend(chunk),
            }
        }
    }

    pub fn read_head(&mut self) -> Result<String> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.0.read_line(&mut head)? > 0, "the server hung up");
        }
        Ok(head)
    }

    pub fn read_chunk(&mut self) -> Result<Vec<u8>> {
        let mut size = String::new();
        self.0.read_line(&mut size)?;
        let chunk = self.read_bytes(usize::from_str_radix(size.trim(), 16)?)?;
        self.read_bytes("\r\n".len())?;
        Ok(chunk)
    }

    pub fn read_bytes(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::protocol::Io;
use crate::{Protocol, eventually};

/// A connection on which the test writes each byte itself.
pub struct Raw {
    io: Box<dyn Io>,
    received: Vec<u8>,
}

impl Raw {
    /// Connects, with a TLS handshake if the protocol has one.
    pub async fn connect(address: SocketAddr, protocol: Protocol) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self {
            io: eventually("a handshake", protocol.secure(stream)).await.unwrap(),
            received: Vec::new(),
        }
    }

    /// Writes all of `bytes`, or fails the test.
    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        eventually("a write", self.io.write_all(bytes.as_ref())).await.unwrap();
        self.io.flush().await.unwrap();
        self
    }

    /// The connection itself, for another protocol's client.
    pub fn into_io(self) -> impl AsyncRead + AsyncWrite + Unpin {
        self.io
    }

    /// Says that it will send no more.
    pub async fn half_close(&mut self) {
        self.io.shutdown().await.unwrap();
    }

    /// Reads up to and including `marker`.
    pub async fn until(&mut self, marker: &str) -> String {
        loop {
            if let Some(start) =
                self.received.windows(marker.len()).position(|part| part == marker.as_bytes())
            {
                let text: Vec<_> = self.received.drain(..start + marker.len()).collect();
                return String::from_utf8_lossy(&text).into_owned();
            }
            let length = eventually(marker, self.io.read_buf(&mut self.received)).await.unwrap();
            assert!(
                length > 0,
                "closed before {marker:?}, after {:?}",
                String::from_utf8_lossy(&self.received)
            );
        }
    }

    /// Reads until the server closes, and tells whether it did so without a reset.
    pub async fn rest(&mut self) -> (String, bool) {
        let ending =
            eventually("the server to close", self.io.read_to_end(&mut self.received)).await;
        let was_reset =
            ending.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset);
        (String::from_utf8_lossy(&std::mem::take(&mut self.received)).into_owned(), !was_reset)
    }
}

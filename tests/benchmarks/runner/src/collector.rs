//! An OTLP receiver that only counts. It is also the other service of the workloads that make a call.

use std::net::{SocketAddr, TcpListener};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::client::Connection;

static SPANS: AtomicUsize = AtomicUsize::new(0);

pub static ADDRESS: LazyLock<SocketAddr> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").expect("no port for the collector");
    let address = listener.local_addr().expect("it is bound");
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || receive(Connection::over(stream)?));
        }
    });
    address
});

fn receive(mut connection: Connection) -> anyhow::Result<()> {
    loop {
        // Each span has this attribute once.
        let body = connection.read_message()?.1;
        let spans = body.windows(8).filter(|text| text == b"url.path").count();
        SPANS.fetch_add(spans, Ordering::Relaxed);
        connection.send(match body.is_empty() {
            true => b"HTTP/1.1 200 OK\r\ncontent-length: 27\r\n\r\n{\"message\":\"Hello, World!\"}",
            false => b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n",
        })?;
    }
}

/// The spans that have come since the last call.
pub fn take_spans() -> usize {
    SPANS.swap(0, Ordering::Relaxed)
}

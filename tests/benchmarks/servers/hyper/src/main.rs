//! The floor: each app written straight on hyper, with no router and no middleware stack.

mod api;
mod json;
mod reply;

use std::convert::Infallible;
use std::io;

use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use workload::launch::{App, Options, announce};

use crate::api::Api;
use crate::reply::Reply;

#[tokio::main]
async fn main() -> io::Result<()> {
    let options = Options::from_command_line();
    let listener = TcpListener::bind(options.address()).await?;
    announce(listener.local_addr()?);
    match options.app {
        App::Json => serve(listener, json::answer).await,
        App::Api => {
            // Leaked, so that no request pays for a reference count.
            let api: &Api = Box::leak(Box::default());
            serve(listener, move |request| api.answer(request)).await
        }
    }
}

async fn serve<A, F>(listener: TcpListener, answer: A) -> io::Result<()>
where
    A: Fn(Request<Incoming>) -> F + Copy + Send + 'static,
    F: Future<Output = Result<Reply, Infallible>> + Send + 'static,
{
    let mut http = http1::Builder::new();
    // Copying a small body behind its head is cheaper than a vectored write.
    http.writev(false);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(http.serve_connection(TokioIo::new(stream), service_fn(answer)));
    }
}

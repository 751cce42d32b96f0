//! The floor: each app written straight on hyper, with no router and no middleware stack.

mod api;
mod bodies;
mod json;
mod reply;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use workload::launch::{App, Options, announce};

use crate::api::Api;
use crate::reply::Reply;

#[tokio::main]
async fn main() -> io::Result<()> {
    let options = Options::from_command_line();
    let listener = TcpListener::bind(options.address()).await?;
    announce(listener.local_addr()?);
    match options.app {
        App::Json => serve(listener, &options, json::answer).await,
        App::Api => {
            // Leaked, so that no request pays for a reference count.
            let api: &Api = Box::leak(Box::default());
            serve(listener, &options, move |request| api.answer(request)).await
        }
        App::Bodies => serve(listener, &options, bodies::answer).await,
        _ => Err(io::Error::other("this app is not written on hyper")),
    }
}

async fn serve<A, F>(listener: TcpListener, options: &Options, answer: A) -> io::Result<()>
where
    A: Fn(Request<Incoming>) -> F + Copy + Send + 'static,
    F: Future<Output = Result<Reply, Infallible>> + Send + 'static,
{
    let tls = options.tls.then(|| TlsAcceptor::from(Arc::new(options.tls_config())));
    let mut http = http1::Builder::new();
    // Copying a small body behind its head is cheaper than a vectored write.
    http.writev(matches!(options.app, App::Bodies));
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let Some(tls) = tls.clone() else {
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service_fn(answer)));
            continue;
        };
        tokio::spawn(async move {
            let stream = TokioIo::new(tls.accept(stream).await?);
            auto::Builder::new(TokioExecutor::new())
                .serve_connection(stream, service_fn(answer))
                .await
        });
    }
}

//! Lets a mounted service upgrade its connection, as axum's WebSockets do.
//!
//! Such a service waits on hyper's `OnUpgrade`, which only a hyper connection can make. So one is made over a pipe in
//! memory, and after the real 101 Lily copies between that pipe and the client.

use std::convert::Infallible;
use std::sync::Mutex;

use http::header::UPGRADE;
use http::{Extensions, StatusCode, Version};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use lily::integration::{Protocol, Upgraded, switch_to};
use lily::{Error, Request, Response, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::oneshot;

use crate::support::sync::{BoxFuture, lock};

const PIPE_SIZE: usize = 16 * 1024;
const HANDSHAKE: &[u8] =
    b"GET / HTTP/1.1\r\nhost: lily\r\nconnection: upgrade\r\nupgrade: lily\r\n\r\n";

pub(super) struct Upgrade {
    pipe: DuplexStream,
    /// Answers the handshake in the pipe, which hands the pipe's other end to the service.
    hand_over: BoxFuture<'static, hyper::Result<()>>,
}

impl Upgrade {
    pub(super) fn is_asked_for(request: &Request) -> Result<bool> {
        let is_asked =
            request.version() == Version::HTTP_11 && request.headers().contains_key(UPGRADE);
        if is_asked {
            request.check_upgrade_origin()?;
        }
        Ok(is_asked)
    }

    /// Puts an `OnUpgrade` among `extensions`. It completes when the protocol runs, and fails if that is dropped.
    pub(super) async fn offer(extensions: &mut Extensions) -> Result<Self> {
        let (mut pipe, far_end) = tokio::io::duplex(PIPE_SIZE);
        pipe.write_all(HANDSHAKE).await?;
        let ((give, on_upgrade), (allow, allowed)) = (oneshot::channel(), oneshot::channel::<()>());
        let channels = Mutex::new(Some((give, allowed)));
        let service = hyper::service::service_fn(move |mut request| {
            let (give, allowed) = lock(&channels).take().expect("the pipe has one request");
            let _ = give.send(hyper::upgrade::on(&mut request));
            async {
                let _ = allowed.await;
                let mut response = http::Response::new(String::new());
                *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
                Ok::<_, Infallible>(response)
            }
        });
        let connection = http1::Builder::new().serve_connection(TokioIo::new(far_end), service);
        let mut connection = Box::pin(connection.with_upgrades());
        extensions.insert(tokio::select! {
            on_upgrade = on_upgrade => on_upgrade?,
            ended = &mut connection => return Err(Error::internal(format!("no upgrade could be offered: {ended:?}"))),
        });
        let hand_over = Box::pin(async {
            drop(allow);
            connection.await
        });
        Ok(Self { pipe, hand_over })
    }

    /// Makes the service's 101 switch to it.
    pub(super) fn follow(self, mut response: Response) -> Response {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            response.extensions_mut().extend(switch_to(self).into_parts().0.extensions);
        }
        response
    }
}

impl Protocol for Upgrade {
    const NAME: &str = "a mounted service's";

    async fn run(&mut self, mut client: Upgraded) -> Result<()> {
        (&mut self.hand_over).await?;
        // The 101 in the pipe is not the client's.
        let mut last_bytes = 0;
        while last_bytes != u32::from_be_bytes(*b"\r\n\r\n") {
            last_bytes = last_bytes << 8 | u32::from(self.pipe.read_u8().await?);
        }
        // At the signal this goes on until Lily drops it, so that the service can say goodbye.
        let disconnect = client.disconnect();
        let (mut from_client, mut to_client) = tokio::io::split(&mut client);
        let (mut from_service, mut to_service) = tokio::io::split(&mut self.pipe);
        let inward = async {
            let _ = tokio::io::copy(&mut from_client, &mut to_service).await;
            let _ = to_service.shutdown().await;
            disconnect.report();
            std::future::pending().await
        };
        tokio::select! {
            _ = tokio::io::copy(&mut from_service, &mut to_client) => {}
            () = inward => {}
        }
        let _ = to_client.shutdown().await;
        Ok(())
    }
}

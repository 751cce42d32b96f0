//! Sends one attempt of a call, and reads its answer within the limit.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use http_body::Body;
use lily::client::{Names, rustls};
use lily::{BoxError, Error, Response, Result};
use url::Url;

use super::UpstreamConfig;
use crate::support::sync::BoxFuture;

/// Shorter than servers commonly keep an idle connection, so that a call seldom meets one that is just closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

type Function = dyn Fn(http::Request<Bytes>) -> BoxFuture<'static, Result<Response>> + Send + Sync;

pub(super) enum Transport {
    Network(reqwest::Client),
    Function(Box<Function>),
}

#[derive(Clone)]
pub(super) struct Outgoing {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Option<Bytes>,
}

pub(super) enum Failure {
    /// No connection could be opened, or it broke. The cause has no URL.
    Connection {
        cause: BoxError,
        is_timeout: bool,
    },
    TooLarge,
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self::Connection { is_timeout: error.is_timeout(), cause: error.without_url().into() }
    }
}

impl From<BoxError> for Failure {
    fn from(cause: BoxError) -> Self {
        Self::Connection { cause, is_timeout: false }
    }
}

impl Transport {
    pub(super) fn network(config: &UpstreamConfig, base: &Url) -> Result<Self> {
        let mut tls = if base.scheme() == "https" || config.proxy.is_some() {
            lily::client::tls(config.ca_file.as_deref(), Names::Checked, rustls::DEFAULT_VERSIONS)?
                .with_no_client_auth()
        } else if config.ca_file.is_some() {
            return Err(Error::internal("`ca_file` is set, so `url` must begin with https://"));
        } else {
            // An image with no authorities can still call over plain HTTP.
            rustls::ClientConfig::builder_with_provider(
                rustls::crypto::aws_lc_rs::default_provider().into(),
            )
            .with_safe_default_protocol_versions()?
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth()
        };
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .connect_timeout(config.connect_timeout)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(config.max_in_flight.get())
            // All calls share one connection on HTTP/2, which must not stay in use once it is silent.
            .http2_keep_alive_interval(config.connect_timeout * 2)
            .http2_keep_alive_timeout(config.connect_timeout)
            .redirect(reqwest::redirect::Policy::none())
            // reqwest's own retries would be outside the budget.
            .retry(reqwest::retry::never())
            .no_proxy();
        let client = match &config.proxy {
            Some(url) => client.proxy(
                reqwest::Proxy::all(url.expose().trim())
                    .map_err(|_| Error::internal("`proxy` is not a URL"))?,
            ),
            None => client,
        };
        Ok(Self::Network(client.build()?))
    }

    /// The body is read only for a status that `is_taken`, so that one which stalls cannot hide an error's status.
    pub(super) async fn send(
        &self,
        outgoing: Outgoing,
        limit: usize,
        is_taken: impl Fn(StatusCode) -> bool,
    ) -> Result<http::Response<Bytes>, Failure> {
        let Outgoing { method, url, headers, body } = outgoing;
        match self {
            Self::Network(client) => {
                let mut request = reqwest::Request::new(method, url);
                (*request.headers_mut(), *request.body_mut()) = (headers, body.map(Into::into));
                read(http::Response::from(client.execute(request).await?), limit, is_taken).await
            }
            Self::Function(answer) => {
                let mut request = http::Request::new(body.unwrap_or_default());
                (*request.method_mut(), *request.headers_mut()) = (method, headers);
                *request.uri_mut() = url.as_str().parse().map_err(BoxError::from)?;
                Box::pin(async {
                    read(answer(request).await.map_err(Error::into_std)?, limit, is_taken).await
                })
                .await
            }
        }
    }
}

async fn read<B: Body<Data = Bytes>>(
    answer: http::Response<B>,
    limit: usize,
    is_taken: impl Fn(StatusCode) -> bool,
) -> Result<http::Response<Bytes>, Failure>
where
    Failure: From<B::Error>,
{
    let (head, body) = answer.into_parts();
    if !is_taken(head.status) {
        return Ok(http::Response::from_parts(head, Bytes::new()));
    }
    if body.size_hint().lower() > limit as u64 {
        return Err(Failure::TooLarge);
    }
    let (mut body, mut whole) = (pin!(body), Vec::new());
    while let Some(frame) = poll_fn(|cx| body.as_mut().poll_frame(cx)).await {
        let Ok(chunk) = frame?.into_data() else { continue };
        if whole.len() + chunk.len() > limit {
            return Err(Failure::TooLarge);
        }
        if whole.is_empty() && body.is_end_stream() {
            return Ok(http::Response::from_parts(head, chunk));
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(http::Response::from_parts(head, whole.into()))
}

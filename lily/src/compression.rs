//! Compression of responses, and decompression of requests.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_compression::Level;
use async_compression::brotli::EncoderParams;
use async_compression::tokio::bufread::{BrotliEncoder, GzipDecoder, GzipEncoder};
use bytes::Bytes;
use futures_core::Stream;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE,
    ETAG, VARY,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use tokio::io::AsyncRead;
use tokio::task::coop;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::sync::BoxStream;
use crate::syntax::{content_length, items, media_type};
use crate::{
    Body, Error, Exchange, ExecutionCancellation, Middleware, Next, Request, Response, Result,
};

/// A smaller body fits into a packet as it is.
const SMALLEST: u64 = 1024;
/// How much is compressed between two looks at tokio's budget.
const PIECE: usize = 16 * 1024;

/// A middleware that compresses responses with Brotli or gzip, and decompresses gzip requests.
///
/// It compresses text, JSON, XML and the like from 1 KiB up. It leaves alone event streams, ranges, and what is
/// marked `Cache-Control: no-transform`; mark so a response that holds both a secret and a client's text,
/// since its compressed size can give the secret away. A request's limits apply after decompression.
///
/// ```
/// use lily::prelude::*;
///
/// let builder = AppBuilder::from_config().middleware_value(Compression::new());
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Compression;

impl Compression {
    /// The middleware.
    pub fn new() -> Self {
        Self
    }
}

impl Middleware for Compression {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        decompress(exchange.request_mut())?;
        let coding = negotiate(exchange.request().headers());
        let mut response = next.run(exchange).await;
        if !is_worth_it(&response) {
            return Ok(response);
        }
        response.headers_mut().append(VARY, HeaderValue::from_static("accept-encoding"));
        match coding {
            Some(coding) => {
                compress(response, coding, exchange.request().method() == Method::HEAD).await
            }
            None => Ok(response),
        }
    }
}

fn decompress(request: &mut Request) -> Result<()> {
    let codings = items(request.headers(), CONTENT_ENCODING).map(str::to_ascii_lowercase);
    match &codings.filter(|coding| coding != "identity").collect::<Vec<_>>()[..] {
        _ if !request.has_body() => return Ok(()),
        [] => return Ok(()),
        [only] if only == "gzip" || only == "x-gzip" => {}
        _ => {
            let refusal = Error::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "The request's body is in an unknown encoding.",
            );
            return Err(refusal
                .with_field("Content-Encoding", "expected gzip")
                .with_header(ACCEPT_ENCODING, HeaderValue::from_static("gzip")));
        }
    }
    let mut decoder = GzipDecoder::new(Pieces::of(request.body_stream()?));
    decoder.multiple_members(true);
    request.replace_body(Output::of(decoder, |error| {
        Error::bad_request("The request's body is not valid gzip.").with_cause(error)
    }));
    request.headers_mut().remove(CONTENT_ENCODING);
    request.headers_mut().remove(CONTENT_LENGTH);
    Ok(())
}

/// The coding that the client likes best, and of two that it likes alike, Brotli.
fn negotiate(request: &HeaderMap) -> Option<&'static str> {
    let weight_of = |wanted: &str| {
        items(request, ACCEPT_ENCODING).find_map(|item| {
            let (name, weight) = item.split_once(';').unwrap_or((item, "q=1"));
            let weight =
                weight.split_once('=').and_then(|(_, number)| number.trim().parse::<f32>().ok());
            name.trim().eq_ignore_ascii_case(wanted).then_some(weight.unwrap_or(0.0))
        })
    };
    let weighed = ["gzip", "br"]
        .map(|coding| (coding, weight_of(coding).or_else(|| weight_of("*")).unwrap_or(0.0)));
    weighed
        .into_iter()
        .filter(|(_, weight)| *weight > 0.0)
        .max_by(|(_, a), (_, b)| a.total_cmp(b))
        .map(|(coding, _)| coding)
}

fn is_worth_it(response: &Response) -> bool {
    let headers = response.headers();
    let measured = || response.body().as_bytes().map(|bytes| bytes.len() as u64);
    let (length, kind) =
        (content_length(headers).or_else(measured), media_type(headers).to_ascii_lowercase());
    let is_text = kind.starts_with("text/")
        || ["json", "xml", "javascript", "wasm"].iter().any(|end| kind.ends_with(end));
    is_text
        && kind != "text/event-stream"
        && length.is_none_or(|length| length >= SMALLEST)
        && !headers.contains_key(CONTENT_ENCODING)
        && !headers.contains_key(CONTENT_RANGE)
        && !items(headers, CACHE_CONTROL).any(|item| item.eq_ignore_ascii_case("no-transform"))
}

async fn compress(response: Response, coding: &'static str, is_head: bool) -> Result<Response> {
    let (mut head, body) = response.into_parts();
    head.headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding));
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(ACCEPT_RANGES);
    // The bytes are no longer those that a strong tag stands for.
    if let Some(tag) = head.headers.get_mut(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/")) {
        *tag = HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat())?;
    }
    if is_head {
        return Ok(Response::from_parts(head, Body::empty()));
    }
    let (is_whole, input) = (body.as_bytes().is_some(), Pieces::of(body));
    // Settings for work done on each request, in a window of 256 KiB.
    let mut output = match coding {
        "br" => Output::of(
            BrotliEncoder::with_params(
                input,
                EncoderParams::default().quality(Level::Precise(4)).window_size(18),
            ),
            Error::internal,
        ),
        _ => Output::of(GzipEncoder::with_quality(input, Level::Precise(4)), Error::internal),
    };
    if !is_whole {
        return Ok(Response::from_parts(head, Body::from_stream(output)));
    }
    let mut whole = Vec::new();
    while let Some(chunk) = poll_fn(|cx| Pin::new(&mut output).poll_next(cx)).await {
        whole.extend_from_slice(&chunk?);
    }
    Ok(Response::from_parts(head, whole.into()))
}

/// A codec's input, in pieces that each cost some of tokio's budget, so that a large body lets other tasks run.
struct Pieces {
    chunks: BoxStream<Result<Bytes>>,
    rest: Bytes,
}

/// Carries the input's own error through the codec.
#[derive(Debug)]
struct InputFailed(Error);

impl std::fmt::Display for InputFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for InputFailed {}

impl Pieces {
    fn of(chunks: impl Stream<Item = Result<Bytes>> + Send + 'static) -> StreamReader<Self, Bytes> {
        StreamReader::new(Self { chunks: Box::pin(chunks), rest: Bytes::new() })
    }
}

impl Stream for Pieces {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let budget = ready!(coop::poll_proceed(cx));
        if self.rest.is_empty() {
            let Some(chunk) = ready!(self.chunks.as_mut().poll_next(cx)) else {
                return Poll::Ready(None);
            };
            self.rest = chunk.map_err(|error| io::Error::other(InputFailed(error)))?;
        }
        budget.made_progress();
        let length = self.rest.len().min(PIECE);
        Poll::Ready(Some(Ok(self.rest.split_to(length))))
    }
}

/// A codec's output.
struct Output {
    chunks: BoxStream<io::Result<Bytes>>,
    codec_failed: fn(io::Error) -> Error,
}

impl Output {
    fn of(codec: impl AsyncRead + Send + 'static, codec_failed: fn(io::Error) -> Error) -> Self {
        Self { chunks: Box::pin(ReaderStream::with_capacity(codec, PIECE)), codec_failed }
    }
}

impl Stream for Output {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let codec_failed = self.codec_failed;
        self.chunks
            .as_mut()
            .poll_next(cx)
            .map_err(|error| error.downcast().map_or_else(codec_failed, |InputFailed(error)| error))
    }
}

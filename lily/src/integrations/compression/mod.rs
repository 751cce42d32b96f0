//! Compression of responses, and decompression of requests.

mod kept;
mod streams;
mod tags;

use std::future::poll_fn;
use std::pin::Pin;

use async_compression::Level;
use async_compression::brotli::EncoderParams;
use async_compression::tokio::bufread::{BrotliEncoder, GzipDecoder, GzipEncoder};
use futures_core::Stream;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH,
    CONTENT_RANGE, CONTENT_TYPE, COOKIE, VARY,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use lily::{
    Body, Error, Exchange, ExecutionCancellation, Middleware, Next, Request, Response, Result,
};

use self::streams::{OnDemand, Output, Pieces};
use crate::support::syntax::{content_length, items, media_type};

/// The smallest body that is compressed. A smaller one fits into a packet as it is.
const SMALLEST: u64 = 1024;
/// The approximate memory of an encoder and its input, with the settings in `compress`.
const BROTLI_MEMORY: usize = 2560 * 1024;
const GZIP_MEMORY: usize = 640 * 1024;
const CODINGS: [&str; 2] = ["gzip", "br"];

/// A middleware that compresses responses with Brotli or gzip, and decompresses gzip requests.
///
/// It compresses text, JSON, XML and the like from 1 KiB up. It skips event streams, ranges, responses marked
/// `Cache-Control: no-transform`, and all responses while half of `server.buffered_bodies` is in use. It also skips the
/// response to a cross-site request with credentials, since the compressed size could reveal a secret (the BREACH
/// attack). A request's size limits apply after decompression.
///
/// A compressed response's strong `ETag` gets a suffix, which is taken off `If-Match` and `If-None-Match` again.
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
    /// Creates the middleware.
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
        let request = exchange.request_mut();
        let coding = negotiate(request.headers()).filter(|_| !could_leak_by_size(request));
        let held = tags::restore(request, coding)?;
        let mut response = next.run(exchange).await;
        let is_compressible = is_compressible(&response);
        if response.status() == StatusCode::NOT_MODIFIED {
            // An action's own 304 may have no `Content-Type`. Add `Vary` then too, since a needless one does no harm.
            let headers = response.headers_mut();
            if is_compressible || !headers.contains_key(CONTENT_TYPE) {
                vary(headers);
            }
            if let Some(coding) =
                coding.filter(|it| held.is_in(it, headers).unwrap_or(is_compressible))
            {
                tags::mark(headers, coding)?;
            }
            return Ok(response);
        }
        if !is_compressible {
            return Ok(response);
        }
        vary(response.headers_mut());
        match coding.filter(|_| !response.headers().contains_key(CONTENT_RANGE)) {
            Some(coding) => compress(response, coding, exchange.request()).await,
            None => Ok(response),
        }
    }
}

/// A page that can put guesses into a user's responses learns from their compressed sizes which guess
/// matches a secret there. This is the BREACH attack.
fn could_leak_by_size(request: &Request) -> bool {
    let headers = request.headers();
    (headers.contains_key(COOKIE) || headers.contains_key(AUTHORIZATION)) && request.is_cross_site()
}

fn vary(headers: &mut HeaderMap) {
    if !items(headers, VARY).any(|name| name.eq_ignore_ascii_case("accept-encoding")) {
        headers.append(VARY, HeaderValue::from_static("accept-encoding"));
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

/// The coding with the highest weight in `Accept-Encoding`. Brotli wins a tie.
fn negotiate(request: &HeaderMap) -> Option<&'static str> {
    let weight_of = |wanted: &str| {
        items(request, ACCEPT_ENCODING).find_map(|item| {
            let (name, weight) = item.split_once(';').unwrap_or((item, "q=1"));
            let weight =
                weight.split_once('=').and_then(|(_, number)| number.trim().parse::<f32>().ok());
            name.trim().eq_ignore_ascii_case(wanted).then_some(weight.unwrap_or(0.0))
        })
    };
    let weighed =
        CODINGS.map(|coding| (coding, weight_of(coding).or_else(|| weight_of("*")).unwrap_or(0.0)));
    weighed
        .into_iter()
        .filter(|(_, weight)| *weight > 0.0)
        .max_by(|(_, a), (_, b)| a.total_cmp(b))
        .map(|(coding, _)| coding)
}

/// Whether the response qualifies for compression. For a 206 or a 304, whether the corresponding 200 would.
fn is_compressible(response: &Response) -> bool {
    let headers = response.headers();
    let measured = || response.body().as_bytes().map(|bytes| bytes.len() as u64);
    let length = match response.status() {
        StatusCode::NOT_MODIFIED => content_length(headers),
        StatusCode::PARTIAL_CONTENT => None,
        _ => content_length(headers).or_else(measured),
    };
    let kind = media_type(headers).to_ascii_lowercase();
    let is_text = kind.starts_with("text/")
        || ["json", "xml", "javascript", "wasm"].iter().any(|end| kind.ends_with(end));
    is_text
        && kind != "text/event-stream"
        && length.is_none_or(|length| length >= SMALLEST)
        && !headers.contains_key(CONTENT_ENCODING)
        && !items(headers, CACHE_CONTROL).any(|item| item.eq_ignore_ascii_case("no-transform"))
}

async fn compress(response: Response, coding: &'static str, request: &Request) -> Result<Response> {
    let (budget, is_head) = (request.budget(), request.method() == Method::HEAD);
    let in_memory = response.body().as_bytes().map(|bytes| bytes.len() as u64);
    let key =
        kept::Key::of(response.headers(), coding, in_memory.or(content_length(response.headers())));
    // A stream that is to be kept is read whole first.
    let to_collect = key.as_ref().filter(|_| in_memory.is_none()).map(kept::Key::length);
    let encoder = if coding == "br" { BROTLI_MEMORY } else { GZIP_MEMORY };
    let memory = budget.reserve_memory(encoder + to_collect.unwrap_or(0));
    if budget.is_tight() {
        return Ok(response);
    }
    let (mut head, mut body) = response.into_parts();
    head.headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding));
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(ACCEPT_RANGES);
    tags::mark(&mut head.headers, coding)?;
    if is_head {
        return Ok(Response::from_parts(head, Body::empty()));
    }
    if let Some(length) = to_collect {
        body = collect(&mut body, length).await?.into();
    }
    let original = body.as_bytes().cloned();
    if let Some(compressed) =
        key.as_ref().zip(original.as_ref()).and_then(|(key, body)| key.find(body))
    {
        return Ok(Response::from_parts(head, compressed.into()));
    }
    let input = Pieces::of(body);
    // Quality 4 is fast enough to run on every request. Brotli's window is 256 KiB.
    let start = move || match coding {
        "br" => Output::of(
            BrotliEncoder::with_params(
                input,
                EncoderParams::default().quality(Level::Precise(4)).window_size(18),
            ),
            Error::internal,
        ),
        _ => Output::of(GzipEncoder::with_quality(input, Level::Precise(4)), Error::internal),
    };
    let mut output = OnDemand::new(start, memory);
    let Some(original) = original else {
        return Ok(Response::from_parts(head, Body::from_stream(output)));
    };
    let mut whole = Vec::new();
    while let Some(chunk) = next(&mut output).await {
        whole.extend_from_slice(&chunk?);
    }
    key.into_iter().for_each(|key| key.keep(&original, &whole));
    Ok(Response::from_parts(head, whole.into()))
}

async fn next<S: Stream + Unpin>(stream: &mut S) -> Option<S::Item> {
    poll_fn(|cx| Pin::new(&mut *stream).poll_next(cx)).await
}

/// Reads a stream whose `Content-Length` is `length`.
async fn collect(body: &mut Body, length: usize) -> Result<Vec<u8>> {
    let mut whole = Vec::with_capacity(length);
    while let Some(chunk) = next(body).await.transpose()? {
        if chunk.len() > length - whole.len() {
            return Err(Error::internal("the stream is longer than its `Content-Length`"));
        }
        whole.extend_from_slice(&chunk);
    }
    if whole.len() < length {
        return Err(Error::internal("the stream is shorter than its `Content-Length`"));
    }
    Ok(whole)
}

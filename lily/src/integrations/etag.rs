//! `ETag`, the middleware that lets a client skip a JSON answer that it already has.

use std::fmt::Write;

use aws_lc_rs::digest::{SHA256, digest};
use headers::{HeaderMapExt, IfNoneMatch};
use http::header::{CONTENT_TYPE, ETAG};
use http::{Method, StatusCode};
use lily::{Body, Exchange, ExecutionCancellation, Middleware, Next, Response, Result};

use crate::support::syntax::media_type;

/// A middleware that gives each JSON answer to a GET or a HEAD an `ETag`, and sends 304 if `If-None-Match` has that tag.
///
/// The tag is a hash of the body, so every replica gives the same one. The action still runs: this saves the transfer,
/// and not the work. An action's own `ETag` is kept, and compared in the same way. Put it after `Compression`.
///
/// ```
/// let builder = lily::AppBuilder::from_config().middleware::<lily::ETag>();
/// ```
#[lily::middleware(library)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ETag;

impl Middleware for ETag {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        let is_read = matches!(*exchange.request().method(), Method::GET | Method::HEAD);
        let condition = exchange.request().headers().typed_get::<IfNoneMatch>();
        let mut response = next.run(exchange).await;
        // A HEAD action has no body to hash.
        let body = response.body().as_bytes().filter(|body| !body.is_empty());
        let Some(body) =
            body.filter(|_| is_read && response.status() == StatusCode::OK && is_json(&response))
        else {
            return Ok(response);
        };
        if !response.headers().contains_key(ETAG) {
            let mut tag = String::from('"');
            digest(&SHA256, body).as_ref()[..16]
                .iter()
                .try_for_each(|byte| write!(tag, "{byte:02x}"))?;
            response.headers_mut().insert(ETAG, (tag + "\"").try_into()?);
        }
        if let Some((condition, tag)) = condition.zip(response.headers().typed_get())
            && !condition.precondition_passes(&tag)
        {
            (*response.status_mut(), *response.body_mut()) =
                (StatusCode::NOT_MODIFIED, Body::empty());
            response.headers_mut().remove(CONTENT_TYPE);
        }
        Ok(response)
    }
}

fn is_json(response: &Response) -> bool {
    let subtype = media_type(response.headers()).rsplit(['/', '+']).next();
    subtype.is_some_and(|subtype| subtype.eq_ignore_ascii_case("json"))
}

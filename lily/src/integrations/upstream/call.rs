//! Builds one call, and sends it as often as it may.

use std::fmt::{self, Display, Write};
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use lily::integration::TIMEOUT_HEADER;
use lily::{CancelReason, Cancelled, Error, ExecutionCancellation, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use smallvec::SmallVec;
use tokio::time::{Instant, timeout_at};
use tracing::{Instrument, Span};

use super::answer::{Answer, Label, UpstreamError};
use super::transport::{Failure, Outgoing};
use super::{Upstream, lineage, retry};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What a proxy answers for a server that it cannot reach, and a server that cannot begin.
const WORTH_A_RETRY: [StatusCode; 2] = [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE];

/// A call to an [`Upstream`] that is yet to be sent. A mistake in building it is the error of [`send`](Self::send).
#[must_use = "a call does nothing until it is sent"]
pub struct Call<'a> {
    label: Label<'a>,
    /// The path so far, and what is left of its template.
    path: (String, &'static str),
    query: String,
    headers: HeaderMap,
    body: Option<Bytes>,
    accepted: SmallVec<[StatusCode; 4]>,
    timeout: Duration,
    mistake: Option<Error>,
}

impl<'a> Call<'a> {
    pub(super) fn new(upstream: &'a Upstream, method: Method, path: &'static str) -> Self {
        let mut base = String::with_capacity(128);
        base.push_str(upstream.base.path().trim_end_matches('/'));
        Self {
            label: Label { upstream, method, path },
            path: (base, path),
            query: upstream.base.query().unwrap_or_default().to_owned(),
            headers: upstream.headers.clone(),
            body: None,
            accepted: SmallVec::new(),
            timeout: upstream.config.timeout,
            mistake: None,
        }
    }

    fn change(mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        if self.mistake.is_none() {
            self.mistake = change(&mut self).err();
        }
        self
    }

    /// Fills the path's next `{name}`. The value is escaped, so it stays one segment. If it is empty, `.` or `..`, the call
    /// fails with 400.
    pub fn param(self, value: impl Display) -> Self {
        self.change(|call| {
            let place = call
                .path
                .1
                .split_once('{')
                .and_then(|(before, rest)| Some((before, rest.split_once('}')?.1)));
            let (before, after) = place
                .ok_or_else(|| Error::internal(format!("{} has too many values", call.label)))?;
            let value = value.to_string();
            if matches!(value.as_str(), "" | "." | "..") {
                return Err(Error::bad_request(
                    "A value is empty or only dots, and cannot stand in a path.",
                ));
            }
            call.path.1 = after;
            Ok(write!(call.path.0, "{before}{}", utf8_percent_encode(&value, ESCAPED))?)
        })
    }

    /// Adds to the query a struct, a map or a list of pairs.
    pub fn query(self, values: &(impl Serialize + ?Sized)) -> Self {
        self.change(|call| {
            let more = serde_html_form::to_string(values)?;
            if !call.query.is_empty() && !more.is_empty() {
                call.query.push('&');
            }
            call.query.push_str(&more);
            Ok(())
        })
    }

    /// Sets a header, in place of one with that name.
    pub fn header(self, name: impl TryInto<HeaderName>, value: impl TryInto<HeaderValue>) -> Self {
        self.change(|call| {
            let header = name.try_into().ok().zip(value.try_into().ok());
            let (name, value) = header.ok_or_else(|| {
                Error::internal(format!("{} has a header that is not valid", call.label))
            })?;
            call.headers.insert(name, value);
            Ok(())
        })
    }

    /// Sends these bytes as the body.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: Some(body.into()), ..self }
    }

    /// Sends `value` as JSON.
    pub fn json(self, value: &(impl Serialize + ?Sized)) -> Self {
        self.change(|call| call.set_body("application/json", serde_json::to_vec(value)?.into()))
    }

    /// Sends `values` as a form.
    pub fn form(self, values: &(impl Serialize + ?Sized)) -> Self {
        self.change(|call| {
            call.set_body(
                "application/x-www-form-urlencoded",
                serde_html_form::to_string(values)?.into(),
            )
        })
    }

    fn set_body(&mut self, media_type: &'static str, body: Bytes) -> Result<()> {
        self.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(media_type));
        self.body = Some(body);
        Ok(())
    }

    /// Takes an answer with this status too. Otherwise only a success is no error.
    pub fn accept(mut self, status: StatusCode) -> Self {
        self.accepted.push(status);
        self
    }

    /// Gives the call this timeout in place of the upstream's. Its signal still ends it.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(crate::support::FOREVER), ..self }
    }

    /// Sends the call, and reads its whole answer.
    ///
    /// # Errors
    /// 502 if the upstream cannot be reached, gives a status that is not accepted, or gives more than `body_limit`. 504
    /// if it takes too long or gives 504 itself. 504 or 503 if the signal fires. 400 or 500 for a mistake in the call.
    ///
    /// # Cancel safety
    /// Dropping the future, like the signal, closes the call's connection or resets its stream. The upstream may still
    /// have acted on it.
    pub async fn send(self, cancellation: &ExecutionCancellation) -> Result<Answer<'a>> {
        let Self {
            label,
            path: (mut path, rest),
            query,
            mut headers,
            body,
            accepted,
            timeout,
            mistake,
        } = self;
        mistake.map_or(Ok(()), Err)?;
        if rest.contains('{')
            || label.path.contains(['?', '#'])
            || !(label.path.is_empty() || label.path.starts_with('/'))
        {
            return Err(Error::internal(format!(
                "{label} must begin with a slash, have a `param` for each name, and leave its query to `query`"
            )));
        }
        path.push_str(rest);
        let (upstream, mut url) = (label.upstream, label.upstream.base.clone());
        url.set_path(&path);
        if !query.is_empty() {
            url.set_query(Some(&query));
        }
        let span = span(&label, &mut headers);
        if upstream.config.propagate {
            lineage::pass_on(cancellation, &mut headers);
        }
        let own_deadline = Instant::now() + timeout;
        let deadline =
            cancellation.deadline().map_or(own_deadline, |deadline| deadline.min(own_deadline));
        let outgoing = Outgoing { method: label.method.clone(), url, headers, body };
        let ended = {
            // Pinned here, since each wrapper would otherwise copy the whole future.
            let attempts = pin!(attempts(&label, outgoing, &accepted, deadline));
            // A signal whose request has ended never fires, so the call has a timer of its own.
            let timed = pin!(timeout_at(deadline, attempts));
            cancellation.run(timed).instrument(span.clone()).await
        };
        let result = match ended {
            Ok(Ok(result)) => result,
            Ok(Err(_)) if deadline < own_deadline => {
                Err(Cancelled::new(CancelReason::DeadlineExceeded).into())
            }
            Ok(Err(_)) => {
                Err(label.error(format_args!("took more than {timeout:?}"), true, None, None))
            }
            Err(cancelled) => Err(cancelled.into()),
        };
        if !span.is_none() {
            record(&span, &result);
        }
        Ok(Answer { response: result?, label })
    }
}

async fn attempts(
    label: &Label<'_>,
    outgoing: Outgoing,
    accepted: &[StatusCode],
    deadline: Instant,
) -> Result<http::Response<Bytes>> {
    let Upstream { config, transport, places, budget, .. } = label.upstream;
    let _place = places.acquire().await?;
    let is_safe = retry::is_safe_to_repeat(&outgoing.method, &outgoing.headers);
    let is_taken = |status: StatusCode| status.is_success() || accepted.contains(&status);
    let (mut next, mut attempt) = (outgoing, 0);
    loop {
        let spare = (attempt < config.retries).then(|| next.clone());
        if config.propagate {
            let left = u64::try_from((deadline - Instant::now()).as_micros().div_ceil(1000));
            next.headers.insert(TIMEOUT_HEADER, left.unwrap_or(u64::MAX).into());
        }
        let (error, pause) = match transport.send(next, config.body_limit, is_taken).await {
            Ok(answer) => {
                let status = answer.status();
                if !status.is_server_error() {
                    budget.earn();
                }
                if is_taken(status) {
                    return Ok(answer);
                }
                let is_timeout = status == StatusCode::GATEWAY_TIMEOUT;
                let pause = retry::pause(attempt, Some(answer.headers()))
                    .filter(|_| is_safe && WORTH_A_RETRY.contains(&status));
                (
                    label.error(format_args!("answered {status}"), is_timeout, Some(status), None),
                    pause,
                )
            }
            Err(Failure::Connection { cause, is_timeout }) => {
                let pause =
                    retry::pause(attempt, None).filter(|_| is_safe || retry::was_refused(&*cause));
                (label.error("gave no answer", is_timeout, None, Some(cause)), pause)
            }
            Err(Failure::TooLarge) => {
                (label.error("gave more than its `body_limit`", false, None, None), None)
            }
        };
        // An attempt needs time of its own, so the pause may take at most half of what is left.
        match spare
            .zip(pause)
            .filter(|(_, pause)| *pause * 2 < deadline - Instant::now() && budget.spend())
        {
            Some((spare, pause)) => {
                tracing::debug!(error = error.to_string(), "a call is sent again");
                Box::pin(tokio::time::sleep(pause)).await;
                (next, attempt) = (spare, attempt + 1);
            }
            None => return Err(error),
        }
    }
}

fn record(span: &Span, result: &Result<http::Response<Bytes>>) {
    let status = match result {
        Ok(answer) => Some(answer.status()),
        Err(error) => {
            span.record("otel.status_code", "error").record("error.type", error.status().as_str());
            error.downcast_ref().and_then(UpstreamError::status)
        }
    };
    span.record("http.response.status_code", status.map(|status| i64::from(status.as_u16())));
}

/// If the caller's span is exported, this makes the call's own, and names it in `headers` as the upstream's parent.
#[cfg(feature = "otlp")]
fn span(label: &Label<'_>, headers: &mut HeaderMap) -> Span {
    use tracing::field::Empty;

    use crate::integrations::otlp::trace_headers;

    if trace_headers().is_empty() {
        return Span::none();
    }
    let Label { upstream, method, path } = label;
    let span = tracing::info_span!(
        "upstream",
        otel.name = format!("{method} {path}"),
        otel.kind = "client",
        otel.status_code = Empty,
        http.request.method = method.as_str(),
        http.response.status_code = Empty,
        url.template = path,
        server.address = upstream.base.host_str(),
        server.port = upstream.base.port_or_known_default().map(i64::from),
        "error.type" = Empty,
    );
    if upstream.config.propagate {
        headers.extend(span.in_scope(trace_headers));
    }
    span
}

#[cfg(not(feature = "otlp"))]
fn span(_: &Label<'_>, _: &mut HeaderMap) -> Span {
    Span::none()
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Call({})", self.label)
    }
}

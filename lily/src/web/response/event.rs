//! One server-sent event, and its encoding as `text/event-stream`.

use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;

use crate::error::Result;

/// One server-sent event.
///
/// Line breaks in the data reach the client as `\n`. A name or an id cannot contain a line break, so there it becomes a
/// space.
///
/// ```
/// use lily::prelude::*;
///
/// let event = Event::data("first line\nsecond line").event("note").id("17");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Event {
    data: String,
    name: Option<String>,
    id: Option<String>,
    retry: Option<Duration>,
}

impl Event {
    /// An event with this text.
    pub fn data(text: impl Into<String>) -> Self {
        Self { data: text.into(), name: None, id: None, retry: None }
    }

    /// An event with this value as JSON.
    ///
    /// # Errors
    ///
    /// Fails if `value` cannot be serialized, for example a map whose keys are structs. As a response, the error is a
    /// 500.
    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self::data(serde_json::to_string(value)?))
    }

    /// Sets the name that a browser's `addEventListener` listens for.
    pub fn event(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Sets the id that the client sends back as [`LastEventId`](crate::LastEventId).
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Sets how long the client waits before it reconnects.
    pub fn retry(mut self, delay: Duration) -> Self {
        self.retry = Some(delay);
        self
    }

    /// The event's text.
    pub fn text(&self) -> &str {
        &self.data
    }

    /// The event as it is sent, for [`Sse::encoded`](super::Sse::encoded).
    pub fn encode(&self) -> EncodedEvent {
        let mut text = String::with_capacity("data: \n\n".len() + self.data.len());
        let mut line = |field: &str, value: &str| text.extend([field, ": ", value, "\n"]);
        let mut single = |field, value: &str| line(field, &value.replace(['\r', '\n', '\0'], " "));
        self.name.as_deref().inspect(|name| single("event", name));
        self.id.as_deref().inspect(|id| single("id", id));
        self.retry.inspect(|delay| single("retry", &delay.as_millis().to_string()));
        let mut rest = self.data.as_str();
        while let Some(end) = memchr::memchr2(b'\r', b'\n', rest.as_bytes()) {
            line("data", &rest[..end]);
            rest = rest[end..].strip_prefix("\r\n").unwrap_or(&rest[end + 1..]);
        }
        line("data", rest);
        text.push('\n');
        EncodedEvent(text.into())
    }
}

/// An [`Event`] as it is sent. Its clones share their bytes, so one event for many clients is encoded once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncodedEvent(pub(super) Bytes);

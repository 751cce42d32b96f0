//! Publishes an event once to many event streams and WebSockets. Needs the `hub` feature.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};
use std::{error, fmt};

use bytes::Bytes;
use lily::integration::EncodedEvent;
use lily::{Event, Sse};
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;

use crate::support::sync::lock;

const DEFAULT_CAPACITY: usize = 1024;
const LARGEST_CAPACITY: usize = 1 << 20;
/// An event takes a place in its topic's backlog for each this many bytes of its text, which bounds the backlog's size.
const PLACE: usize = 8 << 10;

/// Topics of the type `K`, each with its subscribers in this process. Keep it in a service, as an `#[init]` field.
///
/// Publishing never waits. A subscriber gets each event from its subscription on, in order and with no gap, or its
/// subscription ends: that happens when it is behind by more than the hub's capacity.
///
/// ```
/// use lily::hub::Hub;
/// use lily::prelude::*;
///
/// #[service]
/// struct Scores {
///     #[init]
///     hub: Hub<u32>,
/// }
///
/// impl Scores {
///     fn follow(&self, game: u32) -> Sse {
///         self.hub.subscribe(game).into_sse()
///     }
///
///     fn goal(&self, game: u32) {
///         self.hub.publish(&game, &Event::data("1:0").event("goal"));
///     }
/// }
/// ```
pub struct Hub<K = ()> {
    topics: Topics<K>,
    capacity: usize,
}

/// A topic is there only while it has a subscriber. `None` fills a large event's other places.
type Topics<K> = Arc<Mutex<HashMap<K, broadcast::Sender<Option<Publication>>>>>;

impl<K> Hub<K> {
    /// A hub whose subscribers may be behind by `capacity` events, rounded up to a power of two of at most a million.
    /// The default is 1,024. Each topic sets aside about 32 bytes for each. An event counts once for each 8 KiB of
    /// its text, and as at most a quarter of the capacity.
    pub fn with_capacity(capacity: usize) -> Self {
        Self { topics: Arc::default(), capacity: capacity.clamp(1, LARGEST_CAPACITY) }
    }
}

impl<K> Default for Hub<K> {
    fn default() -> Self {
        Self::with_capacity(DEFAULT_CAPACITY)
    }
}

impl<K: Clone + Eq + Hash + Send + 'static> Hub<K> {
    /// Gives `event` to the topic's subscribers, and tells how many there are. A WebSocket gets only its text.
    pub fn publish<Q: Eq + Hash + ?Sized>(&self, topic: &Q, event: &Event) -> usize
    where
        K: Borrow<Q>,
    {
        let Some(sender) = lock(&self.topics).get(topic).cloned() else { return 0 };
        let text = Bytes::copy_from_slice(event.text().as_bytes());
        for _ in 1..text.len().div_ceil(PLACE).min(self.capacity / 4) {
            let _ = sender.send(None);
        }
        sender.send(Some(Publication(Arc::new((event.encode(), text))))).unwrap_or(0)
    }

    /// Subscribes to what is published on `topic` from now on.
    pub fn subscribe(&self, topic: K) -> Subscription {
        let mut topics = lock(&self.topics);
        let sender =
            topics.entry(topic.clone()).or_insert_with(|| broadcast::Sender::new(self.capacity));
        let all = Arc::downgrade(&self.topics);
        let forget_if_unused = move || {
            let Some(all) = all.upgrade() else { return };
            let mut topics = lock(&all);
            if topics.get(&topic).is_some_and(|sender| sender.receiver_count() == 0) {
                topics.remove(&topic);
            }
        };
        Subscription {
            receiver: Ok(sender.subscribe()),
            leave: Mutex::new(Some(Box::new(forget_if_unused))),
        }
    }

    /// How many topics have a subscriber.
    pub fn topics(&self) -> usize {
        lock(&self.topics).len()
    }
}

impl<K> fmt::Debug for Hub<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}

/// One event of a [`Hub`]. All its subscribers share it.
#[derive(Clone, Debug)]
pub struct Publication(Arc<(EncodedEvent, Bytes)>);

impl Publication {
    /// The event's text.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.0.1).expect("it was copied from text")
    }
}

/// The events of one topic of a [`Hub`].
pub struct Subscription {
    receiver: Result<broadcast::Receiver<Option<Publication>>, Ended>,
    /// The mutex is never locked. It makes the subscription `Sync` whatever its topic is.
    leave: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

/// Why a [`Subscription`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ended {
    /// It fell behind by more than the hub's capacity.
    TooSlow,
    /// The hub was dropped.
    Closed,
}

impl Subscription {
    /// The next event.
    ///
    /// # Errors
    /// If the subscription has ended. Every later call then fails too.
    ///
    /// # Cancel safety
    /// Cancel safe: dropping the future loses no event.
    pub async fn recv(&mut self) -> Result<Publication, Ended> {
        let ended = loop {
            match self.receiver.as_mut().map_err(|ended| *ended)?.recv().await {
                Ok(Some(publication)) => return Ok(publication),
                Ok(None) => {}
                Err(RecvError::Closed) => break Ended::Closed,
                Err(RecvError::Lagged(_)) => {
                    tracing::warn!("{}", Ended::TooSlow);
                    break Ended::TooSlow;
                }
            }
        };
        self.receiver = Err(ended);
        Err(ended)
    }

    /// A response that sends the events. If the subscription ends, so does the response, and a browser connects again
    /// with the last id that it has seen.
    pub fn into_sse(self) -> Sse {
        Sse::encoded(futures_util::stream::unfold(self, |mut subscription| async move {
            let event = subscription.recv().await.ok()?.0.0.clone();
            Some((event, subscription))
        }))
    }

    /// Sends each event's text to `socket`, until its client sends a message, which this gives. It gives `None` once the
    /// socket is done, or the subscription has ended; for one that was too slow the close code is 1013.
    ///
    /// # Cancel safety
    /// If the future is dropped, the event that it was sending may be lost.
    #[cfg(feature = "websocket")]
    pub async fn forward(
        &mut self,
        socket: &mut super::websocket::WebSocket,
    ) -> Option<super::websocket::Message> {
        const TRY_AGAIN_LATER: u16 = 1013;
        loop {
            let publication = tokio::select! {
                message = socket.recv() => return message,
                publication = self.recv() => publication,
            };
            if publication.as_ref().is_err_and(|ended| *ended == Ended::TooSlow) {
                socket.close_with(TRY_AGAIN_LATER, "too slow");
            }
            socket.send_shared_text(publication.ok()?.0.1.clone()).await.ok()?;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.receiver = Err(Ended::Closed);
        if let Ok(Some(leave)) = self.leave.get_mut().map(Option::take) {
            leave();
        }
    }
}

crate::support::opaque_debug!(Subscription);

impl fmt::Display for Ended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooSlow => "a subscriber fell too far behind its hub",
            Self::Closed => "a subscriber's hub is gone",
        })
    }
}

impl error::Error for Ended {}

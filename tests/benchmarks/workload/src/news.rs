//! What the event streams send.

use std::sync::LazyLock;

use futures_util::{Stream, stream};
use tokio::sync::broadcast;

pub const HEADLINE: &str = r#"{"sku":"TEA-ASSAM","cents":1250}"#;

static NEWS: LazyLock<broadcast::Sender<&str>> = LazyLock::new(|| broadcast::Sender::new(16));

pub fn publish() {
    let _ = NEWS.send(HEADLINE);
}

pub fn subscribe() -> impl Stream<Item = &'static str> {
    stream::unfold(NEWS.subscribe(), async |mut news| Some((news.recv().await.ok()?, news)))
}

//! Server-sent events that resume where they stopped. Try `curl -N localhost:8080/ticks`, and then
//! again with `-H 'Last-Event-ID: 41'`. Ctrl-C ends open streams cleanly and at once.

use std::time::Duration;

use futures_util::stream;
use lily::prelude::*;
use lily::tokio::time::interval;

#[controller]
struct Ticks;

#[controller("/ticks")]
impl Ticks {
    /// A connection lasts ten minutes. A browser then reconnects by itself, and loses nothing.
    #[get("/")]
    #[timeout("10min")]
    async fn ticks(&self, LastEventId(last): LastEventId) -> Result<Sse> {
        let last: u32 = last.map_or(Ok(0), |id| id.parse()).map_err(|_| {
            Error::bad_request("A header is wrong.").with_field("Last-Event-ID", "is not a number")
        })?;
        let start = (u64::from(last) + 1, interval(Duration::from_secs(1)));
        Ok(Sse::new(stream::unfold(start, async |(number, mut clock)| {
            clock.tick().await;
            let event = Event::data(format!("tick {number}")).id(number.to_string());
            Some((event, (number + 1, clock)))
        })))
    }
}

#[lily::main]
async fn main() -> Result<()> {
    AppBuilder::from_config().tls_disabled().build().await?.start().await?;
    Ok(())
}

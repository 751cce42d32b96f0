//! The clients of the fault test.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use futures_util::future::join_all;
use lily::{App, CancellationToken};
use tokio::time::{sleep, timeout};

use super::plan::{COOPERATION, ClientFault, Plan, SHORT_TIMEOUT, Way};
use super::record::{Event, Outcome, Recorder};
use super::{BATCH, app};
use crate::{Client, Protocol, ms, request};

const CLIENTS: usize = 64;

pub(super) fn protocols(has_tls: bool) -> [Protocol; 2] {
    if has_tls {
        [Protocol::Http1Tls, Protocol::Http2Tls]
    } else {
        [Protocol::Http1, Protocol::Http2]
    }
}

/// A running app.
pub(super) struct Target {
    pub(super) app: App,
    pub(super) recorder: Arc<Recorder>,
    address: SocketAddr,
    protocols: [Protocol; 2],
}

impl Target {
    pub(super) async fn start(has_tls: bool) -> Self {
        let protocols = protocols(has_tls);
        let recorder = Arc::<Recorder>::default();
        let builder = protocols[0].configure(app::builder(Arc::clone(&recorder))).settings(|s| {
            (s.request.timeout, s.request.cooperation, s.request.cleanup) =
                (SHORT_TIMEOUT, COOPERATION, ms(10));
            (s.shutdown.timeout, s.log.filter) = (ms(4000), "off".to_owned());
            // The largest body is one allocation for all, so no client need be cut for it.
            s.server.buffered_bodies = usize::MAX;
        });
        let app = builder.build().await.unwrap();
        tokio::spawn(app.start_with_cancellation(CancellationToken::new()));
        Self { address: app.listening().await.unwrap(), app, recorder, protocols }
    }

    /// Sends one batch. If it `shuts_down`, that begins at a random request after the batch, while the
    /// clients keep sending.
    pub(super) async fn load(&self, seed: u64, shuts_down: bool) -> Vec<Outcome> {
        let mut rng = Rng::with_seed(seed);
        let (first_seed, shutdown_at) = (rng.u64(..u64::MAX / 2), BATCH + rng.usize(..CLIENTS));
        // A long request that hangs makes the drain last its whole time, so only some rounds have them.
        let long_from =
            if shuts_down && seed % 16 < 2 { shutdown_at - CLIENTS / 2 } else { usize::MAX };
        let total = if shuts_down { shutdown_at + CLIENTS } else { BATCH };
        let next = AtomicUsize::new(0);
        let client = async |protocol| {
            let (mut outcomes, mut connection) = (Vec::new(), None);
            loop {
                let number = next.fetch_add(1, Ordering::Relaxed);
                if number >= total {
                    return outcomes;
                }
                if shuts_down && number == shutdown_at {
                    self.recorder.record(None, Event::ShutdownAsked);
                    drop(self.app.close());
                }
                let plan = Plan::draw(first_seed + number as u64, number >= long_from);
                let mut outcome =
                    Outcome { plan, protocol, status: None, body: None, has_left: false };
                let client = match connection.take() {
                    Some(client) => Ok(client),
                    None => {
                        Client::try_connect(
                            self.address,
                            protocol,
                            if number.is_multiple_of(2) { 65_535 } else { 1 << 30 },
                        )
                        .await
                    }
                };
                if let Ok(client) = client {
                    connection = exchange(client, &mut outcome).await;
                }
                outcomes.push(outcome);
            }
        };
        let clients = self.protocols.into_iter().cycle().take(CLIENTS).map(client);
        join_all(clients).await.into_iter().flatten().collect()
    }
}

/// Makes one request, with its fault. Returns the connection if it can be used again.
async fn exchange(mut client: Client, outcome: &mut Outcome) -> Option<Client> {
    let Outcome { plan, protocol, status, body, has_left } = outcome;
    let (method, route) =
        (if plan.is_post { "POST" } else { "GET" }, if plan.is_long { "long" } else { "short" });
    let reply = client.start(request(&format!("{method} /{route}/{}", plan.seed)), "").await;
    let stalls = plan.client == ClientFault::Stall;
    let mut receive = Box::pin(async {
        let reply = reply.await.ok()?;
        *status = Some(reply.status().as_u16());
        if stalls {
            return Some(reply);
        }
        let (bytes, is_complete) = reply.read().await;
        *body = Some((bytes.len(), is_complete));
        None
    });
    match plan.client {
        ClientFault::Leave { way, after } if timeout(after, &mut receive).await.is_err() => {
            *has_left = true;
            match way {
                Way::Close => {}
                Way::Reset => client.reset(),
                Way::DropRequest => return protocol.is_http2().then_some(client),
                Way::HalfClose => {
                    client.half_close();
                    receive.await;
                }
            }
            return None;
        }
        ClientFault::Leave { .. } => {}
        ClientFault::Stall => {
            let _unread = receive.await;
            client.freeze();
            sleep(SHORT_TIMEOUT + 3 * COOPERATION).await;
            *has_left = true;
            return None;
        }
        ClientFault::None => drop((&mut receive).await),
    }
    drop(receive);
    body.is_some_and(|(_, is_complete)| is_complete).then_some(client)
}

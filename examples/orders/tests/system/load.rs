//! Clients that place, read and follow orders, and remember what they were told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lily::CancellationToken;
use lily::http::request::Builder;
use lily::mongodb::bson::{Document, doc};
use lily::mongodb::mongodb;
use lily::redis::redis::{self, AsyncTypedCommands};
use lily_tests::{Client, ms, request, until};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::stack::{Stack, TENANTS, connect, sign_in};

const CLIENTS: usize = 8;

pub(crate) struct Load {
    port: u16,
    tokens: [String; 2],
    /// Clients hang up at random.
    is_rude: bool,
    stop: CancellationToken,
    buyers: Mutex<JoinSet<()>>,
    followers: Mutex<JoinSet<()>>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Each acknowledged order's key, by its id.
    acknowledged: BTreeMap<i64, String>,
    failures: BTreeMap<String, usize>,
    /// The orders in each tenant's event stream, in its order.
    followed: [Vec<i64>; 2],
    reads: usize,
}

/// Each line names its order, so that a stored or a shown one can be checked by itself.
fn lines(key: &str) -> Value {
    (1..=3).map(|quantity| json!({ "sku": key, "quantity": quantity })).collect()
}

impl Load {
    pub(crate) async fn start(port: u16, is_rude: bool) -> Arc<Self> {
        let load = Arc::new(Self {
            port,
            tokens: [sign_in(port, TENANTS[0]).await, sign_in(port, TENANTS[1]).await],
            is_rude,
            stop: CancellationToken::new(),
            buyers: Mutex::default(),
            followers: Mutex::default(),
            seen: Mutex::default(),
        });
        for number in 0..CLIENTS {
            load.buyers.lock().unwrap().spawn(Arc::clone(&load).buy(number));
        }
        for tenant in 0..TENANTS.len() {
            load.followers.lock().unwrap().spawn(Arc::clone(&load).follow(tenant));
        }
        load
    }

    /// Waits until this many more orders have been acknowledged.
    pub(crate) async fn progress(&self, orders: usize) {
        let count = || self.seen.lock().unwrap().acknowledged.len();
        let goal = count() + orders;
        until("more orders", async || count() >= goal).await;
    }

    pub(crate) async fn failures_with(&self, status: &str, more: usize) {
        let count = || self.seen.lock().unwrap().failures.get(status).copied().unwrap_or(0);
        let goal = count() + more;
        until(status, async || count() >= goal).await;
    }

    fn head(&self, tenant: usize, line: &str) -> Builder {
        request(line).header("authorization", format!("Bearer {}", self.tokens[tenant]))
    }

    /// The status and the body, or `None` after a failure or a hang-up.
    async fn attempt(
        &self,
        client: &mut Option<Client>,
        head: Builder,
        body: String,
    ) -> Option<(u16, Value)> {
        let exchange = async {
            if client.is_none() {
                *client = connect(self.port).await;
            }
            let reply = client.as_mut()?.start(head, body).await.await.ok()?;
            let (status, is_last) =
                (reply.status().as_u16(), reply.header("connection") == Some("close"));
            let (body, is_whole) = reply.read().await;
            client.take_if(|_| is_last);
            is_whole.then(|| (status, serde_json::from_slice(&body).unwrap_or(Value::Null)))
        };
        let hangs_up = self.is_rude && fastrand::u8(..5) == 0;
        let patience =
            if hangs_up { Duration::from_micros(fastrand::u64(..30_000)) } else { ms(15_000) };
        let failure = match timeout(patience, exchange).await {
            Ok(Some((status @ (200 | 201 | 404), body))) => return Some((status, body)),
            Ok(Some((status, _))) => Some(status.to_string()),
            Ok(None) => Some("broken".to_owned()),
            Err(_) => (!hangs_up).then(|| "unanswered".to_owned()),
        };
        *client = None;
        if let Some(failure) = failure {
            *self.seen.lock().unwrap().failures.entry(failure).or_default() += 1;
            sleep(ms(20)).await;
        }
        None
    }

    async fn buy(self: Arc<Self>, number: usize) {
        let (tenant, mut client) = (number % 2, None);
        let is_own =
            |order: &Value| order["lines"][2]["sku"].as_str().unwrap().starts_with(TENANTS[tenant]);
        for serial in (0..).take_while(|_| !self.stop.is_cancelled()) {
            let key = format!("{}-{number}-{serial}", TENANTS[tenant]);
            let id = loop {
                let head = self.head(tenant, "POST /orders").header("idempotency-key", &key);
                let (head, body) = (
                    head.header("content-type", "application/json"),
                    json!({ "lines": lines(&key) }),
                );
                if let Some((status, order)) =
                    self.attempt(&mut client, head, body.to_string()).await
                {
                    assert_eq!((status, &order["lines"]), (201, &lines(&key)));
                    break order["id"].as_i64().unwrap();
                }
            };
            assert_eq!(self.seen.lock().unwrap().acknowledged.insert(id, key), None);

            // Its own order, one that is as likely the other tenant's, and the list.
            for target in [format!("/{id}"), format!("/{}", id - 1), String::new()] {
                let head = self.head(tenant, &format!("GET /orders{target}"));
                match self.attempt(&mut client, head, String::new()).await {
                    Some((200, Value::Array(orders))) => assert!(orders.iter().all(is_own)),
                    Some((200, order)) => assert!(is_own(&order)),
                    Some(_) => {
                        assert_ne!(target, format!("/{id}"), "an acknowledged order is gone")
                    }
                    None => continue,
                }
                self.seen.lock().unwrap().reads += 1;
            }
        }
    }

    /// Follows a tenant's events from the first, and comes back as a browser does.
    async fn follow(self: Arc<Self>, tenant: usize) {
        loop {
            let last = self.seen.lock().unwrap().followed[tenant].len();
            let connection = async {
                let mut client = connect(self.port).await?;
                let head = self.head(tenant, "GET /events").header("last-event-id", last);
                let (mut reply, mut text) =
                    (client.start(head, "").await.await.ok()?, String::new());
                while reply.status() == 200 {
                    text.push_str(str::from_utf8(&reply.chunk().await.ok()??).unwrap());
                    let whole = text.drain(..text.rfind("\n\n").map_or(0, |end| end + 2));
                    let followed = &mut self.seen.lock().unwrap().followed[tenant];
                    for data in
                        whole.as_str().lines().filter_map(|line| line.strip_prefix("data: "))
                    {
                        let event: Value = serde_json::from_str(data).unwrap();
                        followed.extend(event["order"].as_i64());
                    }
                }
                Some(())
            };
            connection.await;
            sleep(ms(20)).await;
        }
    }

    /// Compares what the clients were told with what is stored, relayed, followed and audited. Gives the
    /// count of failed attempts, by kind.
    pub(crate) async fn stop_and_check(&self, stack: &Stack) -> BTreeMap<String, usize> {
        self.stop.cancel();
        let buyers = std::mem::take(&mut *self.buyers.lock().unwrap());
        buyers.join_all().await;
        let acknowledged = self.seen.lock().unwrap().acknowledged.clone();
        println!("{} orders, {} reads", acknowledged.len(), self.seen.lock().unwrap().reads);

        let postgres = stack.postgres.observer().await;
        let stored = "SELECT id, idempotency_key, idempotency_key LIKE tenant || '-%'
            AND (SELECT count(*) FROM order_lines WHERE order_id = id AND sku = idempotency_key) = 3
            AND (SELECT count(*) FROM events WHERE order_id = id) = 1 FROM orders";
        let stored = postgres.query(stored, &[]).await.unwrap();
        assert!(stored.iter().all(|row| row.get(2)), "an order is stored in part");
        assert_eq!(
            stored.iter().map(|row| (row.get(0), row.get(1))).collect::<BTreeMap<_, _>>(),
            acknowledged
        );

        for (index, tenant) in TENANTS.iter().enumerate() {
            let events = "SELECT order_id FROM events WHERE tenant = $1 ORDER BY number";
            let events: Vec<i64> = postgres
                .query(events, &[tenant])
                .await
                .unwrap()
                .iter()
                .map(|row| row.get(0))
                .collect();
            let followed = || self.seen.lock().unwrap().followed[index].clone();
            until("the event stream", async || followed().len() >= events.len()).await;
            assert_eq!(followed(), events);
        }
        self.followers.lock().unwrap().abort_all();

        let unrelayed = "SELECT FROM events WHERE NOT is_relayed";
        until("the outbox", async || postgres.execute(unrelayed, &[]).await.unwrap() == 0).await;
        let redis = redis::Client::open(&*stack.redis.url).unwrap();
        let messages =
            redis.get_multiplexed_async_connection().await.unwrap().xrange_all("warehouse").await;
        let order = |message: &redis::streams::StreamId| {
            let event: Value =
                serde_json::from_str(&message.get::<String>("event").unwrap()).unwrap();
            event["order"].as_i64().unwrap()
        };
        let relayed: BTreeSet<_> = messages.unwrap().ids.iter().map(order).collect();
        assert_eq!(relayed, acknowledged.keys().copied().collect());

        let mongo = mongodb::Client::with_uri_str(&stack.mongo.url).await.unwrap();
        let audit = mongo.default_database().unwrap().collection::<Document>("audit");
        let audited = audit.count_documents(doc! { "outcome": "201" }).await.unwrap();
        assert!(audited as usize >= acknowledged.len());
        self.seen.lock().unwrap().failures.clone()
    }
}

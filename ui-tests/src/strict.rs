//! One of everything, public, under the strictest lints.

use std::sync::atomic::{AtomicU64, Ordering};

use lily::prelude::*;

/// A table.
#[config("strict")]
#[derive(Debug, serde::Deserialize)]
pub struct Limits {
    /// A key.
    pub most: Option<u64>,
}

/// An interface.
pub trait Count: Send + Sync {
    /// The next number.
    fn next(&self) -> u64;
}

/// A singleton.
#[service(provides = dyn Count)]
#[derive(Debug)]
pub struct Counter {
    limits: Arc<Limits>,
    #[init]
    count: AtomicU64,
}

impl Count for Counter {
    fn next(&self) -> u64 {
        self.count.fetch_add(1, Ordering::Relaxed).min(self.limits.most.unwrap_or(u64::MAX))
    }
}

impl ServiceTrait for Counter {}

/// A scoped service with a constructor.
#[derive(Debug)]
pub struct Ticket(u64);

#[service(scoped)]
impl Ticket {
    fn new(count: Arc<dyn Count>) -> Self {
        Self(count.next())
    }
}

/// A guard.
#[guard(sets = u8)]
#[derive(Debug)]
pub struct Open;

impl Guard for Open {
    #[expect(clippy::unused_async_trait_impl, reason = "no macro sees this impl")]
    async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
        request.local_mut().insert(1_u8);
        Ok(())
    }
}

/// A middleware.
#[middleware]
#[derive(Debug)]
pub struct Through;

impl Middleware for Through {
    async fn handle(
        &self,
        exchange: &mut Exchange,
        next: Next<'_>,
        _: ExecutionCancellation,
    ) -> Result<Response> {
        Ok(next.run(exchange).await)
    }
}

/// A controller.
#[controller]
#[derive(Debug)]
pub struct Tickets;

#[controller("/strict/{desk}")]
#[guard(Open)]
#[timeout("1min")]
impl Tickets {
    /// An action.
    #[post("/{line}/{*_rest}")]
    #[middleware(Through, Through {})]
    #[body_limit("1MiB")]
    #[on_disconnect(cancel)]
    pub async fn draw(
        &self,
        line: u8,
        _rest: String,
        ticket: Service<Ticket>,
        open: Local<u8>,
        request: &Request,
        body: Bytes,
    ) -> String {
        format!("{line} {} {} {request:?} {}", ticket.0, *open, body.len())
    }

    #[get("/")]
    async fn nothing(&self) {}
}

/// A type with rules.
#[validated]
#[derive(Debug, serde::Deserialize)]
pub struct Holder<T> {
    /// A field with rules.
    #[garde(length(max = 3), inner(length(min = 1), ascii))]
    pub names: Vec<String>,
    /// One with none.
    pub extra: T,
}

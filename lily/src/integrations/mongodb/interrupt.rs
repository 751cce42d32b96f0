//! Stops an operation: its commands are killed on the server, and it sends no more.
//!
//! `maxTimeMS` would need the application to pass it on each call, and the driver's inserts, updates and deletes do not
//! take it. So Lily records the session of each command in flight, and sends `killSessions` for it. The operation's
//! future is dropped only once those commands are answered or a timeout passes, since the driver's futures must not be
//! dropped in mid-command.
//!
//! An operation's `Watch` and the map of transactions are never locked together, or across an `await`.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ::mongodb::Client;
use ::mongodb::bson::{Bson, doc};
use ::mongodb::error::ErrorKind;
use ::mongodb::event::EventHandler;
use ::mongodb::event::command::{CommandEvent, CommandStartedEvent};
use ::mongodb::options::{ClientOptions, SelectionCriteria, ServerAddress};
use lily::CancellationToken;
use lily::database::{Description, Monitor, OTHER, Operation, Wait};
use tokio::time::timeout;

use crate::support::sync::{BoxFuture, lock};

/// How often the kill is repeated. One that reaches the server before its command has no effect.
const KILL_INTERVAL: Duration = Duration::from_millis(100);

/// A command that was sent and is not yet answered.
struct Command {
    request: i32,
    server: ServerAddress,
    session: Option<Bson>,
    observed: Operation,
}

/// The state of one operation, which the driver's event handlers update.
struct Watch {
    unwanted: CancellationToken,
    in_flight: Vec<Command>,
    /// The operation's waits for a connection. Kept here so that they end with the operation, since the driver reports
    /// no end for a wait that is dropped.
    waits: Vec<Wait>,
    /// The operation was about to send a command after it had been cancelled.
    must_stop: bool,
}

tokio::task_local! {
    /// The current operation's state. The driver's event handlers can reach it, since they run in the sending task.
    static WATCH: Arc<Mutex<Watch>>;
}

/// The transactions whose commit or abort has not been sent, by session id, each with its operation, server and
/// session. Lily must kill these itself: the driver counts a transaction as ended as soon as its commit is asked for,
/// and then no longer aborts it on drop.
type Transactions = Mutex<HashMap<Vec<u8>, (Weak<Mutex<Watch>>, ServerAddress, Bson)>>;

pub(super) struct Interrupter {
    transactions: Arc<Transactions>,
    options: ClientOptions,
    /// How long the server has to stop a command.
    time_limit: Duration,
    /// A separate client for the kills, because the operations to kill may hold every connection of the main client.
    client: OnceLock<::mongodb::error::Result<Client>>,
}

impl Interrupter {
    /// Installs a command event handler in `options`, so that the client built from them can be interrupted.
    pub(super) fn watching(
        options: &mut ClientOptions,
        monitor: Arc<Monitor>,
        time_limit: Duration,
    ) -> Self {
        let mut own = options.clone();
        own.min_pool_size = None;
        let transactions = Arc::<Transactions>::default();
        let open = Arc::clone(&transactions);
        options.command_event_handler = Some(EventHandler::callback(move |event| {
            if let CommandEvent::Started(started) = &event {
                note_transaction(&open, started);
            }
            let _ = WATCH.try_with(|watch| lock(watch).note(event, &monitor));
        }));
        Self { transactions, options: own, time_limit, client: OnceLock::new() }
    }

    /// Runs `operation` until it completes, or until `unwanted` is cancelled and the operation has been stopped.
    pub(super) async fn run<T>(
        self: Arc<Self>,
        operation: BoxFuture<'static, T>,
        unwanted: CancellationToken,
    ) -> Option<T> {
        let watch = Watch {
            unwanted: unwanted.clone(),
            in_flight: Vec::new(),
            waits: Vec::new(),
            must_stop: false,
        };
        let watch = Arc::new(Mutex::new(watch));
        let mut operation = std::pin::pin!(WATCH.scope(Arc::clone(&watch), operation));
        tokio::select! {
            biased;
            () = unwanted.cancelled() => {}
            output = &mut operation => return Some(output),
        }
        let has_stopped = || {
            let watch = lock(&watch);
            watch.must_stop || watch.in_flight.is_empty()
        };
        let stop = async {
            loop {
                // The operation is not polled during the kill, so it cannot release its session for another to reuse.
                Box::pin(self.kill_all(&watch)).await;
                if has_stopped() {
                    return None;
                }
                let answers = poll_fn(|cx| match operation.as_mut().poll(cx) {
                    Poll::Pending if has_stopped() => Poll::Ready(None),
                    poll => poll.map(Some),
                });
                if let Ok(Some(output)) = timeout(KILL_INTERVAL, answers).await {
                    return Some(output);
                }
            }
        };
        // The driver closes a connection whose command is dropped, which frees its place in the pool.
        timeout(self.time_limit, stop).await.unwrap_or_else(|_| {
            tracing::warn!("MongoDB was not seen to stop a cancelled operation");
            None
        })
    }

    async fn kill_all(&self, watch: &Mutex<Watch>) {
        let session = |command: &Command| Some((command.server.clone(), command.session.clone()?));
        let mut sessions: Vec<_> = lock(watch).in_flight.iter().filter_map(session).collect();
        lock(&self.transactions).retain(|_, (operation, server, session)| {
            let is_ours = std::ptr::eq(operation.as_ptr(), watch);
            sessions.extend(is_ours.then(|| (server.clone(), session.clone())));
            !is_ours && operation.strong_count() > 0
        });
        for (server, session) in sessions {
            if let Err(error) = self.kill(server, session).await {
                let error = lily::Error::internal(error).to_string();
                tracing::warn!(error, "cannot kill a MongoDB operation");
            }
        }
    }

    async fn kill(&self, server: ServerAddress, session: Bson) -> ::mongodb::error::Result<()> {
        let client = self.client.get_or_init(|| Client::with_options(self.options.clone()));
        let same_server =
            SelectionCriteria::Predicate(Arc::new(move |other| *other.address() == server));
        let admin = client.clone()?.database("admin");
        let kill = admin.run_command(doc! { "killSessions": [session] });
        kill.selection_criteria(same_server).await.map(drop)
    }

    pub(super) async fn close(&self) {
        if let Some(Ok(client)) = self.client.get() {
            client.clone().shutdown().await;
        }
    }
}

/// Tracks the open transactions. This is called for every command, including the abort that the driver sends from a
/// task of its own before a session is reused.
fn note_transaction(transactions: &Transactions, started: &CommandStartedEvent) {
    let Ok(false) = started.command.get_bool("autocommit") else { return };
    let Some(session @ Bson::Document(fields)) = started.command.get("lsid") else { return };
    let Some(Bson::Binary(id)) = fields.get("id") else { return };
    let is_end = matches!(started.command_name.as_str(), "commitTransaction" | "abortTransaction");
    match WATCH.try_with(Arc::downgrade) {
        Ok(operation) if !is_end => {
            let open = (operation, started.connection.address.clone(), session.clone());
            lock(transactions).insert(id.bytes.clone(), open);
        }
        _ => drop(lock(transactions).remove(&id.bytes)),
    }
}

pub(super) fn begin_wait(monitor: &Arc<Monitor>) {
    let _ = WATCH.try_with(|watch| lock(watch).waits.push(monitor.wait()));
}

pub(super) fn take_wait() -> Option<Wait> {
    WATCH.try_with(|watch| lock(watch).waits.pop()).ok()?
}

impl Watch {
    fn note(&mut self, event: CommandEvent, monitor: &Arc<Monitor>) {
        let is_unwanted = self.unwanted.is_cancelled();
        if is_unwanted {
            yield_at_next_wait();
        }
        let (request, error) = match event {
            CommandEvent::Started(started) => {
                self.must_stop |= is_unwanted;
                return self.in_flight.push(Command::new(started, monitor));
            }
            CommandEvent::Succeeded(succeeded) => {
                let refused = succeeded.reply.get_array("writeErrors").ok();
                let first = refused.and_then(|errors| errors.first()?.as_document());
                let first = first.or(succeeded.reply.get_document("writeConcernError").ok());
                (succeeded.request_id, first.map(|error| error.get_i32("code").ok()))
            }
            CommandEvent::Failed(failed) => match *failed.failure.kind {
                ErrorKind::Command(error) => (failed.request_id, Some(Some(error.code))),
                _ => (failed.request_id, Some(None)),
            },
            _ => return,
        };
        for command in self.in_flight.extract_if(.., |command| command.request == request) {
            let name = |code: Option<i32>| code.map_or(OTHER.to_owned(), |code| code.to_string());
            command.observed.end(|| error.map(name));
        }
    }
}

impl Command {
    fn new(mut started: CommandStartedEvent, monitor: &Arc<Monitor>) -> Self {
        let (name, command) = (started.command_name, &mut started.command);
        let observed = monitor.operation(|| {
            let collection = command.get_str(&name).or(command.get_str("collection"));
            let (host, port) = super::host_and_port(&started.connection.address);
            Description {
                collection: collection.ok().map(str::to_owned),
                place: Some((host, port, started.db)),
                ..Description::named(name.clone())
            }
        });
        let (server, session) = (started.connection.address, command.remove("lsid"));
        Self { request: started.request_id, server, session, observed }
    }
}

/// Uses up the task's cooperative scheduling budget. Tokio then makes the task's next use of a socket or a channel
/// yield, so that the operation cannot go from one command's answer to sending the next within a single poll.
fn yield_at_next_wait() {
    let mut cx = Context::from_waker(Waker::noop());
    // A task has 128 units, unless it is unconstrained.
    for _ in 0..1024 {
        let Poll::Ready(unit) = tokio::task::coop::poll_proceed(&mut cx) else { return };
        unit.made_progress();
    }
}

//! MongoDB, through the [`mongodb`] driver. Needs the `mongodb` feature.

mod errors;
mod interrupt;

use std::collections::HashSet;
use std::fmt;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ::mongodb::Client;
use ::mongodb::action::Action;
use ::mongodb::event::EventHandler;
use ::mongodb::event::cmap::CmapEvent;
use ::mongodb::options::{ClientOptions, ServerAddress, Tls};
pub use ::mongodb::{self, Database, bson};
use lily::database::{Monitor, Wait};
use lily::{
    CancellationToken, Cancelled, CleanupCancellation, Error, ExecutionCancellation, Result,
    Secret, ServiceTrait, client, database,
};
use serde::Deserialize;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use self::interrupt::Interrupter;
use crate::support::sync::lock;

/// How long an operation waits for a replica set to have a primary, unless it is cancelled first.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often the driver asks each server for its state. Its default of 10 s is slow to notice a silent server.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// The `[mongodb]` table.
#[lily::config("mongodb", library)]
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct MongoConfig {
    /// `mongodb://user:password@host/database`, with any of the driver's options, such as `tls=true`.
    pub url: Secret,
    /// The timeout for connecting, unless the URL sets one, and for the server to stop a cancelled operation. The
    /// default is 5 s.
    #[serde(default = "client::connect_timeout", deserialize_with = "client::timeout")]
    pub connect_timeout: Duration,
    /// A PEM file with the certificate authorities to trust. Setting it turns TLS on.
    pub ca_file: Option<PathBuf>,
    /// Whether the app's readiness check includes this database. The default is false.
    #[serde(default)]
    pub readiness: bool,
}

impl MongoConfig {
    /// The default settings for the server at `url`.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            connect_timeout: client::connect_timeout(),
            ca_file: None,
            readiness: false,
        }
    }

    async fn options(&self) -> Result<ClientOptions> {
        let url = database::unambiguous("mongodb.url", &self.url)?;
        let mut options = ClientOptions::parse(url)
            .await
            .map_err(|error| Error::internal(format!("`mongodb.url` is wrong: {}", error.kind)))?;
        options.connect_timeout.get_or_insert(self.connect_timeout);
        options.heartbeat_freq.get_or_insert(HEARTBEAT);
        if let Some(ca_file) = &self.ca_file {
            // The driver opens the file itself, and would silently find no certificate after a byte-order mark.
            if std::fs::read_to_string(ca_file).is_ok_and(|text| text.starts_with('\u{feff}')) {
                return Err(Error::internal("save `mongodb.ca_file` without a byte-order mark"));
            }
            let mut tls = match options.tls.take() {
                Some(Tls::Enabled(tls)) => tls,
                _ => Default::default(),
            };
            tls.ca_file_path = Some(ca_file.clone());
            options.tls = Some(Tls::Enabled(tls));
        }
        Ok(options)
    }
}

/// The database that `[mongodb]` names. It starts when something injects it.
///
/// ```
/// use lily::mongodb::Mongo;
/// use lily::mongodb::bson::{Document, doc};
/// use lily::prelude::*;
///
/// #[service]
/// struct Visits {
///     mongo: Arc<Mongo>,
/// }
///
/// impl Visits {
///     async fn count(&self, page: String, cancellation: &ExecutionCancellation) -> Result<u64> {
///         self.mongo
///             .run(&cancellation.bridge(), |db| async move {
///                 Ok(db.collection::<Document>("visits").count_documents(doc! { "page": page }).await?)
///             })
///             .await
///     }
/// }
/// ```
pub struct Mongo {
    name: String,
    database: Database,
    interrupter: Arc<Interrupter>,
    operations: TaskTracker,
    is_checked: bool,
    probe: bson::Document,
}

#[lily::service(library)]
impl Mongo {
    /// Connects. Lily calls this; call it yourself only for a second server, and then `dispose` too.
    ///
    /// # Errors
    /// If the URL is invalid or names no database, `ca_file` is unusable, or the server cannot be reached or refuses
    /// the client.
    ///
    /// # Cancel safety
    /// Dropping the future drops the temporary client that probes the server. The probe writes nothing.
    pub async fn new(config: Arc<MongoConfig>) -> Result<Self> {
        let mut options = config.options().await?;
        let hosts: Vec<_> = options.hosts.iter().map(ToString::to_string).collect();
        let name = format!("MongoDB at {}", hosts.join(", "));
        let Some(database) = options.default_database.clone() else {
            return Err(Error::internal(
                "`mongodb.url` names no database: write mongodb://host/database",
            ));
        };
        let has_elections =
            probe_topology(options.clone(), &database, config.connect_timeout).await;
        let has_elections = has_elections.map_err(|error| unreachable(&name, &error))?;
        let time_limit = if has_elections { ELECTION_TIMEOUT } else { config.connect_timeout };
        options.server_selection_timeout.get_or_insert(time_limit);

        let monitor = monitor(&options, &database);
        let interrupter =
            Interrupter::watching(&mut options, Arc::clone(&monitor), config.connect_timeout);
        options.cmap_event_handler = Some(counter(monitor));
        let probe = probe(&options);
        let client = Client::with_options(options).map_err(|error| unreachable(&name, &error))?;
        let (database, interrupter) = (client.database(&database), Arc::new(interrupter));
        Ok(Self {
            name,
            database,
            interrupter,
            operations: TaskTracker::new(),
            is_checked: config.readiness,
            probe,
        })
    }

    /// Runs `operation` in a task of its own, since the driver's futures must not be dropped half-way.
    ///
    /// # Errors
    /// The operation's own error, or [`Cancelled`] if `token` is cancelled. For a token from `bridge`, that becomes 504
    /// at the request's deadline and otherwise 503.
    ///
    /// # Panics
    /// If the operation panics, the panic resumes in the caller.
    ///
    /// # Cancel safety
    /// When `token` is cancelled, or this future is dropped, the caller stops waiting, and the operation's command is
    /// killed on the server. A write may have been applied by then. The operation sends no further command: it is
    /// dropped at its next `await`, which aborts a transaction that it has open.
    pub async fn run<T, F>(
        &self,
        token: &CancellationToken,
        operation: impl FnOnce(Database) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        if token.is_cancelled() {
            return Err(Cancelled::BY_TOKEN.into());
        }
        let unwanted = token.child_token();
        let _if_dropped = unwanted.drop_guard_ref();
        let operation = Box::pin(operation(self.database.clone()));
        let operation = Arc::clone(&self.interrupter).run(operation, unwanted.clone());
        let task = self.operations.spawn(operation.in_current_span());
        match token.run_until_cancelled(task).await.ok_or(Cancelled::BY_TOKEN)? {
            // An error after cancellation is taken to come from the kill, so report the cancellation instead.
            Ok(None | Some(Err(_))) if token.is_cancelled() => Err(Cancelled::BY_TOKEN.into()),
            Ok(result) => result.ok_or(Cancelled::BY_TOKEN)?,
            Err(failure) => resume_unwind(failure.try_into_panic()?),
        }
    }
}

/// Probes the server with a temporary client that has a short timeout. Returns whether the server belongs to a replica
/// set or a sharded cluster.
async fn probe_topology(
    mut options: ClientOptions,
    database: &str,
    time_limit: Duration,
) -> ::mongodb::error::Result<bool> {
    let time_limit = *options.server_selection_timeout.get_or_insert(time_limit);
    options.min_pool_size = None;
    let probe = probe(&options);
    let client = Client::with_options(options)?;
    let database = client.database(database);
    let ask = async {
        run_probe(&database, probe).await?;
        database.run_command(bson::doc! { "hello": 1 }).await
    };
    let hello = tokio::time::timeout(time_limit * 2, ask).await;
    client.shutdown().immediate(true).await;
    let hello = hello.map_err(std::io::Error::from)??;
    Ok(hello.contains_key("setName") || hello.get_str("msg").is_ok_and(|it| it == "isdbgrid"))
}

/// A command that fails unless this client is authorized. With credentials `ping` is enough, since connecting
/// authenticates. Without them the command must be one that requires authentication, which `ping` does not.
fn probe(options: &ClientOptions) -> bson::Document {
    match options.credential {
        Some(_) => bson::doc! { "ping": 1 },
        None => bson::doc! { "listCollections": 1, "nameOnly": true, "filter": { "name": "lily" } },
    }
}

async fn run_probe(database: &Database, probe: bson::Document) -> ::mongodb::error::Result<()> {
    let criteria = database.selection_criteria().cloned();
    database
        .run_command(probe)
        .optional(criteria, |it, to| it.selection_criteria(to))
        .await
        .map(drop)
}

fn unreachable(name: &str, error: &::mongodb::error::Error) -> Error {
    let mut cause = error.kind.to_string();
    if cause.contains("CaUsedAsEndEntity") {
        cause += ". The driver takes a self-signed certificate only with basicConstraints=CA:FALSE";
    }
    database::unreachable(name, cause)
}

fn host_and_port(address: &ServerAddress) -> (String, u16) {
    match address {
        ServerAddress::Tcp { host, port } => (host.clone(), port.unwrap_or(27017)),
        other => (other.to_string(), 0),
    }
}

fn monitor(options: &ClientOptions, database: &str) -> Arc<Monitor> {
    let (host, port) = options.hosts.first().map(host_and_port).unwrap_or_default();
    // The driver has a pool for each server, of 10 by default, and 0 is no limit.
    let size = options.max_pool_size.unwrap_or(10) as usize * options.hosts.len();
    Monitor::new("mongodb", &host, port, database, Some(size).filter(|size| *size > 0))
}

/// A handler of the driver's pool events, which keeps the monitor's counts of connections and waits.
fn counter(monitor: Arc<Monitor>) -> EventHandler<CmapEvent> {
    // The checked-out connections. If a borrower is dropped, the driver can report a check-in with no check-out.
    let lent = Mutex::new(HashSet::new());
    EventHandler::callback(move |event| match event {
        CmapEvent::ConnectionCreated(_) => monitor.open.increment(),
        CmapEvent::ConnectionClosed(_) => monitor.open.decrement(),
        CmapEvent::ConnectionCheckoutStarted(_) => interrupt::begin_wait(&monitor),
        CmapEvent::ConnectionCheckoutFailed(_) => drop(interrupt::take_wait()),
        CmapEvent::ConnectionCheckedOut(event) => {
            interrupt::take_wait().into_iter().for_each(Wait::end);
            if lock(&lent).insert((event.address, event.connection_id)) {
                monitor.used.increment();
            }
        }
        CmapEvent::ConnectionCheckedIn(event) => {
            lock(&lent)
                .remove(&(event.address, event.connection_id))
                .then(|| monitor.used.decrement());
        }
        _ => {}
    })
}

impl ServiceTrait for Mongo {
    async fn check(&self, cancellation: ExecutionCancellation) -> Result<()> {
        if !self.is_checked {
            return Ok(());
        }
        let (name, probe) = (self.name.clone(), self.probe.clone());
        let ask = |database: Database| async move {
            run_probe(&database, probe).await.map_err(|error| unreachable(&name, &error))
        };
        self.run(&cancellation.bridge(), ask).await
    }

    async fn dispose(&self, cleanup: CleanupCancellation) -> Result<()> {
        self.operations.close();
        let close = async {
            self.operations.wait().await;
            let shutdown = self.database.client().clone().shutdown().into_future();
            // Shutdown only ends the server's sessions, which also expire by themselves, so a timeout is harmless.
            let goodbye = async { tokio::join!(self.interrupter.close(), shutdown) };
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, goodbye).await;
        };
        Ok(cleanup.run(close).await?)
    }
}

impl fmt::Debug for Mongo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mongo").field(&self.name).finish()
    }
}

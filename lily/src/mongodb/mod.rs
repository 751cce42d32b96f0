//! MongoDB, through the [`mongodb`] driver. Needs the `mongodb` feature.

mod interrupt;

use std::fmt;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ::mongodb::Client;
use ::mongodb::options::{ClientOptions, Tls};
pub use ::mongodb::{self, Database, bson};
use serde::Deserialize;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use self::interrupt::Interrupter;
use crate::outbound::{limits, store};
use crate::{
    CancellationToken, Cancelled, CleanupCancellation, Error, ExecutionCancellation, Result,
    Secret, ServiceTrait,
};

/// The `[mongodb]` table.
#[crate::config("mongodb", crate = crate)]
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct MongoConfig {
    /// `mongodb://user:password@host/database`, with any of the driver's options, such as `tls=true`.
    pub url: Secret,
    /// For finding a server and connecting, unless the URL says otherwise. The default is 5 s.
    #[serde(default = "limits::connect_timeout", deserialize_with = "limits::timeout")]
    pub connect_timeout: Duration,
    /// The authorities to trust, as PEM. It turns TLS on.
    pub ca_file: Option<PathBuf>,
    /// Whether the app is ready only while the server answers. The default is true.
    #[serde(default = "store::readiness")]
    pub readiness: bool,
}

impl MongoConfig {
    /// The defaults, for this server.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            connect_timeout: limits::connect_timeout(),
            ca_file: None,
            readiness: store::readiness(),
        }
    }

    async fn options(&self) -> Result<ClientOptions> {
        let url = store::unambiguous("mongodb.url", &self.url)?;
        let mut options = ClientOptions::parse(url)
            .await
            .map_err(|error| Error::internal(format!("`mongodb.url` is wrong: {}", error.kind)))?;
        options.connect_timeout.get_or_insert(self.connect_timeout);
        options.server_selection_timeout.get_or_insert(self.connect_timeout);
        if let Some(ca_file) = &self.ca_file {
            // The driver opens the file itself, and would silently find nothing in it.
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
}

#[crate::service(on_demand, crate = crate)]
impl Mongo {
    /// Connects. Lily calls this; call it yourself only for a second server, and then `dispose` too.
    pub async fn new(config: Arc<MongoConfig>) -> Result<Self> {
        let mut options = config.options().await?;
        let hosts: Vec<_> = options.hosts.iter().map(ToString::to_string).collect();
        let name = format!("MongoDB at {}", hosts.join(", "));
        let interrupter = Arc::new(Interrupter::watching(&mut options));
        let client =
            Client::with_options(options).map_err(|error| store::unreachable(&name, error))?;
        let database = client.default_database().ok_or_else(|| {
            Error::internal("`mongodb.url` names no database: write mongodb://host/database")
        })?;
        Ok(Self {
            name,
            database,
            interrupter,
            operations: TaskTracker::new(),
            is_checked: config.readiness,
        })
    }

    /// Runs `operation` in a task of its own, since the driver's futures must not be dropped half-way.
    ///
    /// When `token` is cancelled, or this future is dropped, the caller stops waiting, and the
    /// operation's command is killed on the server. A write may have been applied by then, and a
    /// quick one can still be afterwards, so a loop in `operation` should look at a clone of the token.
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
            // Its error is that of the kill.
            Ok(Err(_)) if token.is_cancelled() => Err(Cancelled::BY_TOKEN.into()),
            Ok(result) => result,
            Err(failure) => resume_unwind(failure.try_into_panic()?),
        }
    }

    async fn ping(&self, token: &CancellationToken) -> Result<()> {
        let name = self.name.clone();
        let ping = |db: Database| async move {
            let answer = db.run_command(bson::doc! { "ping": 1 }).await;
            answer.map(drop).map_err(|error| store::unreachable(&name, error.kind.to_string()))
        };
        self.run(token, ping).await
    }
}

impl ServiceTrait for Mongo {
    async fn initialize(&self) -> Result<()> {
        self.ping(&CancellationToken::new()).await
    }

    async fn check(&self, cancellation: ExecutionCancellation) -> Result<()> {
        if self.is_checked { self.ping(&cancellation.bridge()).await } else { Ok(()) }
    }

    async fn dispose(&self, cleanup: CleanupCancellation) -> Result<()> {
        self.operations.close();
        let close = async {
            self.operations.wait().await;
            self.interrupter.close().await;
            self.database.client().clone().shutdown().await;
        };
        Ok(cleanup.run(close).await?)
    }
}

impl fmt::Debug for Mongo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mongo").field(&self.name).finish()
    }
}

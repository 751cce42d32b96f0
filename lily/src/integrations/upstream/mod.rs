//! Calls to other HTTP services, on reqwest, under the request's deadline. Needs the `upstream` feature.

mod answer;
mod call;
mod config;
mod lineage;
mod retry;
mod transport;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http::{HeaderMap, Method};
use lily::{Response, Result};
use tokio::sync::Semaphore;
use url::Url;

pub use self::answer::{Answer, UpstreamError};
pub use self::call::Call;
pub use self::config::UpstreamConfig;
use self::retry::Budget;
use self::transport::Transport;

/// The client of one other service. Give each a name and a table, which is an [`UpstreamConfig`].
///
/// ```
/// use lily::prelude::*;
/// use lily::upstream::Upstream;
///
/// #[service(table = "billing")]
/// struct Billing(Arc<Upstream>);
///
/// impl Billing {
///     async fn balance(&self, account: &str, cancellation: &ExecutionCancellation) -> Result<i64> {
///         self.get("/accounts/{account}/balance").param(account).send(cancellation).await?.json()
///     }
/// }
/// ```
pub struct Upstream {
    /// It has no user and no password.
    base: Url,
    /// The host and the port, for messages.
    name: String,
    headers: HeaderMap,
    config: Arc<UpstreamConfig>,
    transport: Transport,
    places: Semaphore,
    budget: Budget,
}

macro_rules! methods {
    ($($name:ident => $method:ident,)*) => {$(
        #[doc = concat!("Begins a `", stringify!($method), "`. See [`request`](Self::request).")]
        pub fn $name(&self, path: &'static str) -> Call<'_> {
            self.request(Method::$method, path)
        }
    )*};
}

#[lily::service(library)]
impl Upstream {
    fn new(config: Arc<UpstreamConfig>) -> Result<Self> {
        Self::with_transport(config, Transport::network)
    }

    /// An upstream that `answer` stands in for, with no socket. It gets each request as it would be sent, and an error
    /// from it counts as a connection that has failed.
    ///
    /// # Errors
    /// If `config` is wrong.
    pub fn from_fn<F: Future<Output = Result<Response>> + Send + 'static>(
        config: UpstreamConfig,
        answer: impl Fn(http::Request<Bytes>) -> F + Send + Sync + 'static,
    ) -> Result<Self> {
        let function = Transport::Function(Box::new(move |request| Box::pin(answer(request))));
        Self::with_transport(Arc::new(config), |_, _| Ok(function))
    }

    fn with_transport(
        config: Arc<UpstreamConfig>,
        transport: impl FnOnce(&UpstreamConfig, &Url) -> Result<Transport>,
    ) -> Result<Self> {
        lineage::IS_WANTED.store(true, Ordering::Relaxed);
        let (base, headers) = config.base_and_headers()?;
        let port = base.port_or_known_default().unwrap_or_default();
        Ok(Self {
            name: format!("{}:{port}", base.host_str().unwrap_or_default()),
            transport: transport(&config, &base)?,
            places: Semaphore::new(config.max_in_flight.get().min(Semaphore::MAX_PERMITS)),
            budget: Budget::default(),
            base,
            headers,
            config,
        })
    }

    /// Begins a call to `path`, below the upstream's URL. Each `{name}` in it is filled by a [`Call::param`], so that no
    /// value can lead to another path. A query goes in [`Call::query`].
    pub fn request(&self, method: Method, path: &'static str) -> Call<'_> {
        Call::new(self, method, path)
    }

    methods! {
        get => GET,
        post => POST,
        put => PUT,
        patch => PATCH,
        delete => DELETE,
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Upstream").field(&self.name).finish()
    }
}

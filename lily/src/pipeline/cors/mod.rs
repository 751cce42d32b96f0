//! Cross-origin resource sharing: how a policy is written and checked.

mod policy;

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue};

use self::policy::{ANY, Ask};
pub(crate) use self::policy::{CorsPolicy, asked_method};
use crate::container::{Binding, Dependency, Graph, Instance, Want};
use crate::error::{Location, Mistakes, Result};
use crate::support::address::Origin;

/// A service that decides which origins may call the app, for [`Cors::allow_origins_from`].
///
/// ```
/// use lily::prelude::*;
///
/// #[service]
/// struct Shops;
///
/// impl lily::AllowOrigin for Shops {
///     async fn allows(&self, origin: &str) -> Result<bool> {
///         Ok(origin.starts_with("https://") && origin.ends_with(".shop.example"))
///     }
/// }
///
/// let cors = Cors::new().allow_origins_from::<Shops>();
/// ```
pub trait AllowOrigin: Send + Sync + 'static {
    /// Whether pages of `origin`, such as `https://shop.example`, may call the app. It runs inside the request's
    /// deadline, for each request whose origin is not in the policy's own list.
    ///
    /// # Errors
    ///
    /// An error becomes the response, and no guard, middleware or action runs.
    fn allows(&self, origin: &str) -> impl Future<Output = Result<bool>> + Send;
}

/// Which other sites' pages may call the app from a browser.
///
/// An allowed origin may use any method and any request header unless those are listed. Its CORS
/// headers are on every response, Lily's own errors included. A preflight is answered before any
/// middleware or guard. A policy that is unsafe or could never match fails the build.
///
/// ```
/// use lily::prelude::*;
///
/// let cors = Cors::new().allow_origins(["https://shop.example"]).allow_credentials();
/// let builder = AppBuilder::new("0.0.0.0:8443").cors(cors);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Cors {
    origins: Vec<String>,
    service: Option<(Dependency, Ask)>,
    methods: Option<Vec<String>>,
    headers: Option<Vec<String>>,
    exposed: Vec<String>,
    credentials: bool,
    max_age: Duration,
    location: Location,
}

fn strings(items: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    items.into_iter().map(|item| item.as_ref().trim().to_owned()).collect()
}

impl Cors {
    /// A policy that allows no origin yet.
    #[track_caller]
    pub fn new() -> Self {
        Self {
            origins: Vec::new(),
            service: None,
            methods: None,
            headers: None,
            exposed: Vec::new(),
            credentials: false,
            max_age: Duration::from_secs(600),
            location: Location::here(),
        }
    }

    /// Allows these origins, each a scheme, a host and perhaps a port. `"*"` allows every origin.
    pub fn allow_origins(mut self, origins: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.origins.extend(strings(origins));
        self
    }

    /// Also allows the origins that the singleton `S` allows.
    #[track_caller]
    pub fn allow_origins_from<S: AllowOrigin>(mut self) -> Self {
        let ask: Ask = |binding: &Binding, service: Instance, origin| {
            let service: Arc<S> = binding.cast(service);
            Box::pin(async move { service.allows(origin).await })
        };
        self.service = Some((Dependency::on::<S>(Want::One, Location::here()), ask));
        self
    }

    /// Allows every origin. Combined with `allow_credentials`, this fails the build.
    pub fn allow_any_origin(self) -> Self {
        self.allow_origins(["*"])
    }

    /// Allows only these methods, besides those that a browser sends without a preflight.
    pub fn allow_methods(mut self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.methods.get_or_insert_default().extend(strings(methods));
        self
    }

    /// Allows only these request headers, besides those that a browser sends without a preflight.
    pub fn allow_headers(mut self, headers: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.headers.get_or_insert_default().extend(strings(headers));
        self
    }

    /// Lets pages read these response headers.
    pub fn expose_headers(mut self, headers: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.exposed.extend(strings(headers));
        self
    }

    /// Lets pages send cookies and read the answers.
    pub fn allow_credentials(mut self) -> Self {
        self.credentials = true;
        self
    }

    /// Sets how long a browser may keep a preflight's answer. The default is ten minutes.
    pub fn max_age(mut self, max_age: Duration) -> Self {
        self.max_age = max_age;
        self
    }

    pub(crate) fn compile(self, graph: &Graph, mistakes: &mut Mistakes) -> CorsPolicy {
        let mut wrong =
            |why: String| mistakes.add_at(self.location, format!("the CORS policy {why}"));
        let is_open = self.origins.iter().any(|origin| origin == "*");
        if self.origins.is_empty() && self.service.is_none() {
            wrong(
                "allows no origin\nadd `.allow_origins([..])`, or leave `.cors(..)` out".to_owned(),
            );
        }
        if self.credentials && is_open {
            wrong("lets every site act as a signed-in user\nlist the origins, or leave out `.allow_credentials()`".to_owned());
        }
        let listed = self.origins.iter().filter(|origin| *origin != "*");
        let origins: Vec<_> =
            listed.filter_map(|origin| parse_origin(origin).map_err(&mut wrong).ok()).collect();

        let mut list = |names: &[String]| {
            // Methods and header names share one grammar. Browsers ignore a `*` with credentials.
            let is_wrong = |name: &&String| {
                name.parse::<HeaderName>().is_err() || (self.credentials && *name == "*")
            };
            if let Some(name) = names.iter().find(is_wrong) {
                wrong(format!("lists {name:?}, which is not the name of a method or a header"));
            }
            HeaderValue::try_from(names.join(", ")).unwrap_or(ANY)
        };
        let methods = self
            .methods
            .map(|methods| methods.iter().map(|m| m.to_uppercase()).collect::<Vec<_>>());
        CorsPolicy {
            origins: (!is_open).then_some(origins),
            service: self.service.map(|(dependency, ask)| ([graph.link(dependency)], ask)),
            methods: methods.as_deref().map(&mut list),
            headers: self.headers.as_deref().map(&mut list),
            exposed: (!self.exposed.is_empty()).then(|| list(&self.exposed)),
            credentials: self.credentials,
            max_age: self.max_age.as_secs().into(),
        }
    }
}

impl Default for Cors {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

/// The origin as a browser writes it: in lower case, with no default port and no slash.
fn parse_origin(origin: &str) -> Result<String, String> {
    if origin == "null" {
        return Err(
            "allows the origin \"null\", which any site can take on through a sandboxed frame"
                .to_owned(),
        );
    }
    Origin::parse(origin).map(|origin| origin.to_string()).ok_or_else(|| {
        format!("allows {origin:?}, which no browser would send\nwrite an origin as \"https://shop.example\", with no path or wildcard")
    })
}

//! The macros of Lily. Use them through the `lily` crate.
//!
//! Each macro parses its item, reports every mistake that it can see, and expands to a description that the runtime
//! reads. The item is emitted even after a mistake, so that one mistake causes no follow-up errors.

mod component;
mod config;
mod constructor;
mod controller;
mod entry;
mod errors;
mod factory;
mod garde_version;
mod misplaced;
mod options;
mod problem;
#[cfg(test)]
mod properties;
mod tokens;
mod validated;

use proc_macro::TokenStream;

use crate::options::Macro;

/// Marks a controller: its constructor, and the impl that holds its actions.
///
/// On a **struct** it injects the fields. On an **impl** it takes one or more path prefixes, turns each method with a route
/// attribute into an action, and injects the arguments of `new` if there is one. Policy attributes such as `#[timeout]`
/// that apply to all actions go on the impl, below `#[controller]`.
///
/// Options: `group = "name"`, `crate = path`.
///
/// ```standalone_crate
/// use lily::prelude::*;
/// # #[service] struct Catalog;
/// # impl Catalog { fn title(&self, _: u64) -> Option<String> { None } }
///
/// #[controller]
/// struct Books {
///     catalog: Arc<Catalog>,
/// }
///
/// #[controller("/books")]
/// #[timeout("5s")]
/// impl Books {
///     #[get("/{id}")]
///     async fn title(&self, id: u64) -> Option<String> {
///         self.catalog.title(id)
///     }
/// }
/// ```
#[proc_macro_attribute]
pub fn controller(options: TokenStream, item: TokenStream) -> TokenStream {
    controller::expand(options.into(), item.into()).into()
}

/// Makes the path of an action from its parameters, as a `lily::Result<String>`.
///
/// The first argument is the `Request` or the `App`, which knows the app's prefix. The second names the action, with
/// the parameters of its whole path from left to right. The compiler checks the name, their number and their types,
/// which must implement `Display`. An action with several routes gives its first.
///
/// Each value is escaped. One that no request could carry, such as an empty text or `..`, gives an error.
///
/// ```standalone_crate
/// use lily::prelude::*;
///
/// #[controller]
/// struct Orders;
///
/// #[controller("/tenants/{tenant}/orders")]
/// impl Orders {
///     #[get("/{id}")]
///     async fn find(&self, id: u64) {}
///
///     #[get("/latest")]
///     async fn latest(&self, tenant: String, request: &Request) -> Result<Redirect> {
///         Ok(Redirect::to(path_to!(request, Self::find(tenant, 7))?))
///     }
/// }
/// ```
#[proc_macro]
pub fn path_to(tokens: TokenStream) -> TokenStream {
    controller::path_to::expand(tokens.into()).into()
}

/// Marks a service, which other types can then have injected as `Arc<T>`.
///
/// On a **struct** it injects the fields, except those marked `#[init]` (the default value) or `#[init(value)]`. On an
/// **impl** it injects the arguments of `new`, which may be async and fallible. On a **function** it does the same, and
/// the service is what the function returns, which may be another crate's type. A generic struct or impl gives one
/// service for each list of type arguments that something asks for.
///
/// | Option | Meaning |
/// |---|---|
/// | none | a singleton |
/// | `scoped` | one for each request or job |
/// | `transient` | one for each use |
/// | `background` | a singleton whose `BackgroundService::run` runs beside the server |
/// | `provides = dyn Trait` | also injectable as `Arc<dyn Trait>`; takes a `[list]` too |
/// | `on_demand` | built only if something needs it |
/// | `library` | `on_demand`, and a failure to start points at the application's code that asks for it |
/// | `dispose = function` | on a function: an `async fn(&T, CleanupCancellation) -> Result<()>` that closes the service |
/// | `check = function` | on a function: an `async fn(&T, ExecutionCancellation) -> Result<()>` for readiness |
/// | `table = "name"` | on `struct Name(Arc<S>);`: a second `S`, configured by that table; `Name` dereferences to it |
/// | `group = "name"` | built only by `.group("name")` |
/// | `crate = path` | where `lily` is, if the dependency was renamed |
///
/// ```
/// use std::sync::Mutex;
/// use lily::prelude::*;
///
/// #[service]
/// struct Prices;
///
/// #[service(scoped)]
/// struct Basket {
///     prices: Arc<Prices>,
///     #[init]
///     lines: Mutex<Vec<String>>,
/// }
/// ```
#[proc_macro_attribute]
pub fn service(options: TokenStream, item: TokenStream) -> TokenStream {
    component::expand(Macro::Service, options.into(), item.into()).into()
}

/// Defines a middleware, or puts middleware on routes.
///
/// On a struct or an impl with a `new`, it injects as [`macro@service`] does. `sets = T` declares a `Local<T>` that the
/// middleware inserts. `library` turns off the warning that no route uses it. `group` and `crate` mean the same as for
/// a service. The type may be generic, and is then constructed once for each list of type arguments that routes use.
///
/// Below `#[controller]` or on an action it takes a list of middleware, outermost first. A path names a type to inject,
/// and any other expression gives a value.
///
/// ```standalone_crate
/// use lily::prelude::*;
///
/// #[middleware]
/// struct Timing;
///
/// impl Middleware for Timing {
///     async fn handle(&self, exchange: &mut Exchange, next: Next<'_>, _: ExecutionCancellation) -> Result<Response> {
///         let start = std::time::Instant::now();
///         let response = next.run(exchange).await;
///         println!("{} in {:?}", response.status(), start.elapsed());
///         Ok(response)
///     }
/// }
///
/// # #[controller] struct Reports;
/// #[controller("/reports")]
/// #[middleware(Timing)]
/// impl Reports {
///     #[get("/")]
///     async fn list(&self) {}
/// }
/// ```
#[proc_macro_attribute]
pub fn middleware(options: TokenStream, item: TokenStream) -> TokenStream {
    component::expand(Macro::Middleware, options.into(), item.into()).into()
}

/// Defines a guard, or puts guards on routes, in the same two ways as [`macro@middleware`].
///
/// ```standalone_crate
/// use lily::prelude::*;
///
/// struct RequireHeader(&'static str);
///
/// impl Guard for RequireHeader {
///     async fn can_activate(&self, request: &mut Request, _: ExecutionCancellation) -> Result<()> {
///         match request.headers().contains_key(self.0) {
///             true => Ok(()),
///             false => Err(Error::bad_request("A header is missing.").with_field(self.0, "is required")),
///         }
///     }
/// }
///
/// # #[controller] struct Payments;
/// #[controller("/payments")]
/// impl Payments {
///     #[post("/")]
///     #[guard(RequireHeader("idempotency-key"))]
///     async fn pay(&self) {}
/// }
/// ```
#[proc_macro_attribute]
pub fn guard(options: TokenStream, item: TokenStream) -> TokenStream {
    component::expand(Macro::Guard, options.into(), item.into()).into()
}

/// Reads a table of the configuration into a type, which is then injected as `Arc<T>`.
///
/// The table is read only if something needs the type, and before any constructor runs. With the option `library`, as
/// in `#[config("mail", library)]`, an error in the table points at the application's code that needs the type.
///
/// ```
/// use lily::prelude::*;
///
/// /// The `[mail]` table of `lily.toml`, or `LILY__MAIL__RELAY`.
/// #[config("mail")]
/// #[derive(serde::Deserialize)]
/// struct MailConfig {
///     relay: String,
/// }
/// ```
#[proc_macro_attribute]
pub fn config(options: TokenStream, item: TokenStream) -> TokenStream {
    config::expand(options.into(), item.into()).into()
}

/// Gives a type rules that run whenever a request's data is parsed into it, at any depth.
///
/// Put it above `#[derive(Deserialize)]`. The rules are [garde's](https://docs.rs/garde), except that `length` counts
/// text in characters, a field without rules needs no `skip`, and a nested type needs no `dive`. A request that breaks
/// rules gets one 422, which names each field as the client did. The rules also run when Lily reads settings, and
/// inside `parse_validated`. Anywhere else the type deserializes without running them.
///
/// Option: `crate = path`.
///
/// ```
/// use lily::prelude::*;
///
/// #[validated]
/// #[derive(serde::Deserialize)]
/// #[serde(rename_all = "camelCase")]
/// struct NewUser {
///     #[garde(length(min = 8))]
///     pass_word: String,
///     nick: String,
/// }
///
/// // A short password here is a 422 that names `[0].passWord`.
/// async fn import(Json(users): Json<Vec<NewUser>>) {}
/// ```
#[proc_macro_attribute]
pub fn validated(options: TokenStream, item: TokenStream) -> TokenStream {
    validated::expand(options.into(), item.into()).into()
}

/// The derive that [`macro@validated`] substitutes for `Deserialize`.
#[doc(hidden)]
#[proc_macro_derive(Validated, attributes(garde, lily_validated, serde))]
pub fn derive_validated(item: TokenStream) -> TokenStream {
    validated::derive(item.into()).into()
}

/// Assigns HTTP statuses to an application's error type. `?` keeps the status when it converts to `lily::Error`.
///
/// `#[problem(status = 404)]` goes on a variant, or on the type as the default for all variants. For a 4xx status the
/// client receives the error's `Display` text. For a 5xx, or a variant with no status, the text is only logged.
///
/// ```
/// use lily::prelude::*;
///
/// #[derive(Debug, thiserror::Error, Problem)]
/// enum OrderError {
///     #[error("There is no order {0}.")]
///     #[problem(status = 404)]
///     Missing(u64),
///     #[error(transparent)]
///     Storage(#[from] std::io::Error),
/// }
///
/// assert_eq!(Error::from(OrderError::Missing(7)).status(), 404);
/// ```
#[proc_macro_derive(Problem, attributes(problem))]
pub fn problem(item: TokenStream) -> TokenStream {
    problem::expand(item.into()).into()
}

/// Runs an async `main` on tokio's multi-thread runtime.
///
/// If `main` returns an error, it is printed as text and the exit status is 1. A shutdown that was not clean also gives
/// status 1. After a signal the process ends within `shutdown.timeout`, even if every worker is stuck. Apps that are
/// still open when `main` returns are shut down.
///
/// ```standalone_crate
/// #[lily::main]
/// async fn main() -> lily::Result<()> {
///     Ok(())
/// }
/// ```
#[proc_macro_attribute]
pub fn main(options: TokenStream, item: TokenStream) -> TokenStream {
    entry::expand(Macro::Main, options.into(), item.into()).into()
}

/// Runs an async test on a runtime of its own with a paused clock, for `lily::testing`.
///
/// The paused clock also skips ahead while the test waits for a real server. Use `#[lily::test(real_time)]` to keep the
/// clock running normally.
///
/// ```
/// #[lily::test]
/// async fn a_day_passes_at_once() {
///     lily::tokio::time::sleep(std::time::Duration::from_secs(86_400)).await;
/// }
/// ```
#[allow(clippy::test_attr_in_doctest)]
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    entry::expand(Macro::Test, options.into(), item.into()).into()
}

/// Defines the route and policy attributes. `#[controller]` removes them before they expand, so an attribute that does
/// expand is misplaced, and reports an error.
macro_rules! inside_controllers {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[proc_macro_attribute]
        pub fn $name(_: TokenStream, item: TokenStream) -> TokenStream {
            misplaced::expand(stringify!($name), item.into()).into()
        }
    )*};
}

inside_controllers! {
    /// Routes GET, and HEAD unless it has its own route: `#[get("/{id}")]`.
    ///
    /// A path has literal segments, parameters written `{name}`, and perhaps a final `{*rest}`. Each
    /// parameter goes to the argument of the same name.
    ///
    /// ```standalone_crate
    /// use lily::prelude::*;
    /// # #[controller] struct Files;
    ///
    /// #[controller("/files")]
    /// impl Files {
    ///     #[get("/{version}/{*path}")]
    ///     async fn find(&self, version: u32, path: String) -> String {
    ///         format!("{path}, in version {version}")
    ///     }
    /// }
    /// ```
    get
    /// Routes POST: `#[post("/")]`. See [`macro@get`] for paths.
    post
    /// Routes PUT: `#[put("/{id}")]`. See [`macro@get`] for paths.
    put
    /// Routes PATCH: `#[patch("/{id}")]`. See [`macro@get`] for paths.
    patch
    /// Routes DELETE: `#[delete("/{id}")]`. See [`macro@get`] for paths.
    delete
    /// Routes HEAD, in place of the GET action: `#[head("/{id}")]`.
    head
    /// Routes OPTIONS, in place of Lily's own answer: `#[options("/")]`.
    options
    /// Routes any method: `#[route("PURGE", "/{id}")]`.
    route
    /// Gives a controller or an action its own CORS policy: `#[cors(Cors::new().allow_any_origin())]`.
    cors
    /// Exempts a controller or an action from guards that it inherits from the app or the controller. Name the guards
    /// by type: `#[skip_guard(SignedIn)]`.
    skip_guard
    /// Gives a controller's or an action's requests their own deadline: `#[timeout("5min")]`.
    ///
    /// ```standalone_crate
    /// use lily::prelude::*;
    /// # #[controller] struct Imports;
    ///
    /// #[controller("/imports")]
    /// impl Imports {
    ///     #[post("/")]
    ///     #[timeout("5min")]
    ///     #[body_limit("64MiB")]
    ///     #[on_disconnect(cancel)]
    ///     async fn import(&self, _table: Bytes) {}
    /// }
    /// ```
    timeout
    /// Sets the size limit for request bodies of a controller or an action: `#[body_limit("64MiB")]`.
    body_limit
    /// Sets whether a client's disconnect cancels the request: `#[on_disconnect(cancel)]` or
    /// `#[on_disconnect(finish)]`. By default only GET, HEAD and OPTIONS requests are cancelled.
    on_disconnect
}
